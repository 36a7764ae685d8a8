"""Any Flax module, Linen or NNX, behind the two pure functions that training needs."""

import dataclasses
import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.errors import InputError, check_choice
from noisyjax.models.architectures import ARCHITECTURES
from noisyjax.models.bound import Bound, bound_variables, started_from
from noisyjax.models.outputs import Output, as_logits, kind_of_output
from noisyjax.models.rewrite import rewritten
from noisyjax.models.switches import switches

Model = str | Callable[..., Any]  # A name, a Linen or NNX module, or a function that builds one.
CONVOLUTIONS = ("xla", "patches", "winograd")  # Checkpoints store a place in this list.


class Variables(NamedTuple):
    """A network's arrays."""

    params: Any  # What the optimiser moves.
    buffers: Any  # What the forward pass updates, such as batch statistics.


class Network(Protocol):
    """All that training knows of a model."""

    def __hash__(self) -> int:
        """Equal networks share their compiled programs."""

    def init(self, key: Array, x: Array) -> Variables:
        """Fresh variables for batches like `x`."""

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        """Logits [B, K] and the new buffers: in training mode with a key, else for inference."""


def predict(
    network: Network,
    summary: Callable[..., Any],
    inputs: Inputs,
    places: Array,
    variables: Variables,
    *extra: Any,
) -> Any:
    """`summary(logits, *extra)` for the rows at `places` [S, B], a batch at a time.

    A small summary spares holding the logits of all rows.
    """

    def one_batch(batch: Array) -> Any:
        return summary(network.apply(variables, inputs.take(batch), None)[0], *extra)

    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), jax.lax.map(one_batch, places))


@dataclasses.dataclass(frozen=True, eq=False)  # A module's attributes may not hash or compare.
class _Linen:
    module: nn.Module
    bound: Bound = dataclasses.field(default_factory=dict)  # Each run starts from these.

    def init(self, key: Array, x: Array) -> Variables:
        buffers = dict(self.module.init(key, x, **switches(self.module, False)))
        buffers = started_from(self.bound, buffers) if self.bound else buffers
        return Variables(buffers.pop("params"), buffers)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        train = key is not None
        # Flax draws every random stream that it is not given from the one named "params".
        return self.module.apply(
            {"params": variables.params, **variables.buffers},
            x,
            rngs={"params": key} if key is not None else None,
            mutable=list(variables.buffers) if train else [],
            **switches(self.module, train),
        )


@dataclasses.dataclass(frozen=True)
class _EndsInSoftmax:
    inner: Network
    modes: tuple[bool, ...]  # In which it does: True for training, and False for inference.

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        found, buffers = self.inner.apply(variables, x, key)
        return as_logits(found) if (key is not None) in self.modes else found, buffers


@dataclasses.dataclass(frozen=True)
class _Bfloat16:
    inner: Network

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        params, x = optax.tree.cast((variables.params, x), jnp.bfloat16)
        logits, buffers = self.inner.apply(Variables(params, variables.buffers), x, key)
        return logits.astype(jnp.float32), buffers


@dataclasses.dataclass(frozen=True)
class _Rewritten:
    inner: Network
    with_winograd: bool

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        return rewritten(self.inner.apply, self.with_winograd)(variables, x, key)


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Several networks of one kind. Each field of its variables is a tuple, with one for each."""

    member: Network
    count: int

    def init(self, key: Array, x: Array) -> Variables:
        """The first member starts as a lone network would, so that methods compare pair by pair."""
        keys = [key, *jax.random.split(key, self.count - 1)]
        return Variables(*zip(*(self.member.init(own, x) for own in keys), strict=True))

    def each(self, variables: Variables, x: Array) -> Array:
        """[E, B, K]: the members' logits, for inference."""
        members = map(Variables, *variables)
        return jnp.stack([self.member.apply(own, x, None)[0] for own in members])

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        """The mean of the members' logits. Only a method's objective trains them."""
        return self.each(variables, x).mean(0), variables.buffers


def ensemble(network: Network, count: int) -> Network:
    """So many of these networks as one."""
    return network if count == 1 else Ensemble(network, count)


def in_precision(network: Network, precision: str) -> Network:
    """The network with its passes in this type, and its weights and logits in float32."""
    return _Bfloat16(network) if precision == "bfloat16" else network


def with_convolutions(network: Network, way: str) -> Network:
    """The network on one of `CONVOLUTIONS`, or on auto, which rewrites it only on a CPU."""
    if isinstance(network, Ensemble):
        return Ensemble(with_convolutions(network.member, way), network.count)
    if way == "xla" or (way == "auto" and jax.default_backend() != "cpu"):
        return network
    return _Rewritten(network, with_winograd=way != "patches")


@functools.cache
def _built_in(name: str, classes: int) -> _Linen:
    """Always the same object, so that later sweeps reuse the compiled programs."""
    return _Linen(ARCHITECTURES[name].build(classes))


def as_network(
    model: Model, shape: tuple[int, ...], classes: int, to_train: bool = False
) -> Network:
    """Wraps a built-in name or a user's module, having checked it against the data's shape."""
    if isinstance(model, str):
        check_choice("model", model, ARCHITECTURES)
        if needs_pixels(model) and len(shape) != 3:
            raise InputError(
                f"{model} needs images, but each row has shape {shape}. Use the model mlp."
            )
        return _built_in(model, classes)
    network: Network
    if isinstance(model, type) and issubclass(model, nn.Module):
        model = _from_class(model, classes)
    if isinstance(model, nn.Module):
        network = _Linen(model, bound_variables(model))
    else:
        from noisyjax.models.nnx_network import nnx_network

        network = nnx_network(model)
    try:
        found = _trace(network, shape).out_info[0].shape
        jax.eval_shape(
            lambda key, x: network.apply(network.init(key, x), x, None), *_example(shape)
        )
    except Exception as error:
        is_mode = re.search("PRNG|deterministic|use_running_average|immutable", str(error))
        hint = " Let __call__ take an argument named train, which is then set." if is_mode else ""
        raise InputError(
            f"The model {_called(model)} fails on a batch of shape {(2, *shape)}: {error}{hint}"
        ) from error
    if found != (2, classes):
        raise InputError(
            f"The model {_called(model)} must return logits of shape {(2, classes)} "
            f"for a batch of 2 rows and {classes} classes, but returned {found}."
        )
    outputs = {train: _output(network, shape, train) for train in (True, False)}
    if to_train and "sigmoid" in outputs.values():
        raise InputError(
            f"The model {_called(model)} returns values from 0 to 1, as a final sigmoid does, and "
            "they are no distribution over the classes. Return the logits instead."
        )
    modes = tuple(train for train, kind in outputs.items() if kind == "softmax")
    return _EndsInSoftmax(network, modes) if modes else network


def _output(network: Network, shape: tuple[int, ...], train: bool) -> Output:
    def forward(params: Any, buffers: Any, x: Array) -> Array:
        return network.apply(Variables(params, buffers), x, key if train else None)[0]

    key, x = _example(shape)
    params, buffers = jax.eval_shape(network.init, key, x)
    return kind_of_output(forward, params, buffers, x)


def _from_class(cls: type[nn.Module], classes: int) -> nn.Module:
    """A Linen class, told the number of classes if it has a field for that."""
    names = {"classes", "num_classes", "n_classes"} & set(inspect.signature(cls).parameters)
    try:
        return cls(**dict.fromkeys(names, classes))
    except TypeError as error:
        raise InputError(
            f"Cannot build {cls.__name__}: {error}. Give its fields defaults."
        ) from error


def needs_pixels(model: Model | None) -> bool:
    """Whether it is a built-in CNN, which cannot read embeddings."""
    return isinstance(model, str) and model in ARCHITECTURES and ARCHITECTURES[model].needs_images


def model_name(model: Model, network: Network, shape: tuple[int, ...]) -> str:
    """A built-in name or, for a user's module, a hash of its code and any starting weights."""
    if isinstance(model, str):
        return model
    program = _trace(network, shape).lower().as_text()
    return f"own module {hashlib.sha256(program.encode()).hexdigest()[:16]}"


def module_code(model: Model, network: Network, shape: tuple[int, ...]) -> dict[str, str]:
    """Hashes of a user's module, without any starting weights, under what they depend on."""
    if isinstance(model, str):
        return {}
    versions, (key, x) = f"jax {jax.__version__}, flax {flax.__version__}", _example(shape)
    variables = jax.eval_shape(network.init, key, x)
    program = jax.jit(lambda *given: network.apply(*given)).lower(variables, x, key).as_text()
    return {f"{versions}, apply": hashlib.sha256(program.encode()).hexdigest()[:16]}


def _called(model: Model) -> str:
    return getattr(model, "__name__", type(model).__name__)


def _trace(network: Network, shape: tuple[int, ...]) -> jax.stages.Traced:
    def forward(key: Array, x: Array) -> tuple[Array, Any]:
        return network.apply(network.init(key, x), x, key)

    return jax.jit(forward).trace(*_example(shape))


def _example(shape: tuple[int, ...]) -> tuple[Array, Array]:
    return jax.random.key(0), jnp.zeros((2, *shape))
