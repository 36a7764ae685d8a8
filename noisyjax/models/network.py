"""The two pure functions that training needs of a model, and networks that wrap another."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.models.fast.rewrite import Options, rewritten

# The ways to compute convolutions. Checkpoints store a position in this list, so keep its order.
CONVOLUTIONS = ("xla", "patches", "winograd")
_ROWS_PER_CALL = 4096
_LOGITS_PER_CALL = 2**18


class Variables(NamedTuple):
    """A network's arrays.

    Attributes:
        params: The tree of weights that the optimiser moves.
        buffers: The tree of arrays that the forward pass updates, such as batch statistics.
        frozen: Any pretrained weights that never change. They are no part of a run's state, and
            join its variables from `Inputs.frozen` for each pass.
    """

    params: Any
    buffers: Any
    frozen: Any = None


class Network(Protocol):
    """All that training knows of a model."""

    def __hash__(self) -> int:
        """Networks are hashable, so that equal ones share their compiled programs."""

    def init(self, key: Array, x: Array) -> Variables:
        """Returns fresh variables for batches like `x` [B, ...]."""

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        """Returns the logits [B, K] and the new buffers.

        With a key it runs in training mode, and without one in inference mode.
        """


def predict(
    network: Network, inputs: Inputs, batch_count: Array | int, rows: Array, variables: Variables
) -> Array:
    """Returns the logits [S * B, K] of many rows, which are predicted a batch at a time.

    Args:
        network: The model, which runs in inference mode.
        inputs: The data.
        batch_count: How many of the batches to predict. The others get logits of zero. This
            number may be data, so that one compiled program serves any number up to S.
        rows: [S, B], the numbers of each batch's rows in `inputs`.
        variables: The network's arrays.
    """
    variables = variables._replace(frozen=inputs.frozen)

    @jax.jit  # It is then traced once, for its shape and for the loop.
    def logits_of(batch_rows: Array) -> Array:
        logits, _ = network.apply(variables, inputs.take(batch_rows), None)
        return logits

    def add_batch(number: Array, by_batch: Array) -> Array:
        batch_rows = jnp.asarray(rows)[number]
        return by_batch.at[number].set(logits_of(batch_rows))

    one_batch = logits_of.eval_shape(rows[0])
    by_batch = jnp.zeros((len(rows), *one_batch.shape), one_batch.dtype)
    by_batch = jax.lax.fori_loop(0, batch_count, add_batch, by_batch)
    return by_batch.reshape(rows.size, -1)


def batches_per_call(batch_size: int, classes: int) -> int:
    """Returns S for `predict`: enough batches to be worth a call, and few enough logits to hold."""
    rows = min(_ROWS_PER_CALL, _LOGITS_PER_CALL // classes)
    return max(rows // batch_size, 1)


@dataclasses.dataclass(frozen=True)
class _Bfloat16:
    """A network that trains in bfloat16. Its stored weights and its logits stay float32."""

    inner: Network
    takes_ids: bool

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        is_training = key is not None
        if not is_training:  # Inference stays in float32.
            return self.inner.apply(variables, x, None)
        params, frozen = optax.tree.cast((variables.params, variables.frozen), jnp.bfloat16)
        if not self.takes_ids:  # bfloat16 holds the whole numbers only up to 256.
            x = optax.tree.cast(x, jnp.bfloat16)
        logits, buffers = self.inner.apply(Variables(params, variables.buffers, frozen), x, key)
        return logits.astype(jnp.float32), buffers


@dataclasses.dataclass(frozen=True)
class RoundsDenseLayers:
    """A float32 network whose dense layers train in bfloat16, once it has the fast layers.

    It changes nothing itself. It is a mark, which `with_convolutions` looks for.
    """

    inner: Network

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        return self.inner.apply(variables, x, key)


@dataclasses.dataclass(frozen=True, eq=False)
class StartsFrom:
    """A network whose every run begins with the same given variables, whatever its seed."""

    inner: Network
    initial_variables: Variables

    def init(self, key: Array, x: Array) -> Variables:
        return jax.tree.map(jnp.asarray, self.initial_variables)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        return self.inner.apply(variables, x, key)


@dataclasses.dataclass(frozen=True)
class Rewritten:
    """A network whose layers are replaced by those of `fast/`."""

    inner: Network
    options: Options

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        is_training = key is not None
        dense_in_bfloat16 = self.options.dense_in_bfloat16 and is_training
        options = self.options._replace(dense_in_bfloat16=dense_in_bfloat16)
        fast_apply = _fast_apply(self.inner, options)
        return fast_apply(variables, x, key)


@functools.lru_cache(maxsize=8)
def _fast_apply(network: Network, options: Options) -> Callable[..., Any]:
    """Returns the network's rewritten `apply`. JAX reuses traces only of the very same function."""
    return rewritten(network.apply, options)


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Several networks of one kind. Its params and buffers are tuples, with an entry for each."""

    member: Network
    count: int

    def init(self, key: Array, x: Array) -> Variables:
        """Returns fresh variables for each member.

        The first member starts as a lone network would. At one seed, a method with several networks
        and a method with one then share that start, which makes their comparison fairer.
        """
        keys = [key, *jax.random.split(key, self.count - 1)]
        members = [self.member.init(member_key, x) for member_key in keys]
        return Variables(
            params=tuple(member.params for member in members),
            buffers=tuple(member.buffers for member in members),
        )

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        """Returns the members' mean logits, in inference mode whatever the key.

        A method trains each member by itself, and not through this function.
        """
        logits_by_member = []
        for member_variables in variables_of_members(self, variables):
            logits, _ = self.member.apply(member_variables, x, None)
            logits_by_member.append(logits)
        return jnp.stack(logits_by_member).mean(axis=0), variables.buffers


def variable_shapes(network: Network, x: Any) -> Variables:
    """Returns the shapes and types of the network's variables, for batches like `x` [B, ...]."""
    return _jitted_init(network).eval_shape(jax.random.key(0), x)


@functools.lru_cache(maxsize=8)
def _jitted_init(network: Network) -> Any:
    """Returns the network's jitted `init`. JAX reuses traces only of the very same function."""
    return jax.jit(network.init)


def member_of(network: Network) -> Network:
    """Returns one member of an `Ensemble`, and any other network as it is."""
    return network.member if isinstance(network, Ensemble) else network


def variables_of_members(network: Network, variables: Variables) -> list[Variables]:
    """Returns the variables of each member of an `Ensemble`. Any other network is one member."""
    if not isinstance(network, Ensemble):
        return [variables]
    pairs = zip(variables.params, variables.buffers, strict=True)
    return [Variables(params, buffers, variables.frozen) for params, buffers in pairs]


def ensemble(network: Network, count: int) -> Network:
    """Returns so many of these networks as one."""
    if count == 1:
        return network
    return Ensemble(network, count)


def in_precision(network: Network, precision: str, takes_ids: bool = False) -> Network:
    """Returns the network with its training mode in float32 or bfloat16. Ids are never rounded.

    Inference mode stays in float32, so that a run's scores are those of the model that it keeps.
    """
    if precision == "float32":
        return network
    if jax.default_backend() == "cpu":  # There, only dense layers are faster in bfloat16.
        return RoundsDenseLayers(network)
    return _Bfloat16(network, takes_ids)


def with_convolutions(network: Network, algorithm: str) -> Network:
    """Returns the network with the fast layers, and with one of `CONVOLUTIONS`.

    "xla" leaves the network as it is. "auto" means "winograd" on a CPU, and "xla" elsewhere.
    """
    if isinstance(network, Ensemble):
        return Ensemble(with_convolutions(network.member, algorithm), network.count)
    if algorithm == "auto":
        algorithm = "winograd" if jax.default_backend() == "cpu" else "xla"
    if algorithm == "xla":
        return network
    options = Options(
        with_winograd=algorithm != "patches",
        dense_in_bfloat16=isinstance(network, RoundsDenseLayers),
    )
    return Rewritten(network, options)
