"""Any Flax module, Linen or NNX, behind the two pure functions that training needs."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.errors import InputError, check_choice
from noisyjax.models.architectures import ARCHITECTURES
from noisyjax.models.switches import switches

Model = str | Callable[..., Any]  # A name, a Linen or NNX module, or a function that builds one.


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

    def init(self, key: Array, x: Array) -> Variables:
        buffers = dict(self.module.init(key, x, **switches(self.module, False)))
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
class _Bfloat16:
    inner: Network

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        params, x = optax.tree.cast((variables.params, x), jnp.bfloat16)
        logits, buffers = self.inner.apply(Variables(params, variables.buffers), x, key)
        return logits.astype(jnp.float32), buffers


def in_precision(network: Network, precision: str) -> Network:
    """The network with its passes in this type, and its weights and logits in float32."""
    return _Bfloat16(network) if precision == "bfloat16" else network


@functools.cache
def _built_in(name: str, classes: int) -> _Linen:
    """Always the same object, so that later sweeps reuse the compiled programs."""
    return _Linen(ARCHITECTURES[name].build(classes))


def as_network(model: Model, shape: tuple[int, ...], classes: int) -> Network:
    """Wraps a built-in name or a user's module, having checked it against the data's shape."""
    if isinstance(model, str):
        check_choice("model", model, ARCHITECTURES)
        built_in = _built_in(model, classes)
        if built_in.module.channels and len(shape) != 3:
            raise InputError(
                f"{model} needs images, but each row has shape {shape}. Use the model mlp."
            )
        return built_in
    network: Network
    if isinstance(model, nn.Module):
        network = _Linen(model)
    else:
        from noisyjax.models.nnx_network import nnx_network

        network = nnx_network(model)
    try:
        found = _trace(network, shape).out_info[0].shape
    except Exception as error:
        raise InputError(f"The model fails on a batch of shape {(2, *shape)}: {error}") from error
    if found != (2, classes):
        raise InputError(
            f"The model must return logits of shape {(2, classes)} for a batch of 2 rows and "
            f"{classes} classes, but returned {found}."
        )
    return network


def needs_pixels(model: Model | None) -> bool:
    """Whether it is a built-in CNN, which cannot read embeddings."""
    return (
        isinstance(model, str)
        and model in ARCHITECTURES
        and bool(ARCHITECTURES[model].build(2).channels)
    )


def model_name(model: Model, network: Network, shape: tuple[int, ...]) -> str:
    """A built-in name or, for a user's module, a hash that changes with what it computes."""
    if isinstance(model, str):
        return model
    program = _trace(network, shape).lower().as_text()
    return f"own module {hashlib.sha256(program.encode()).hexdigest()[:16]}"


def _trace(network: Network, shape: tuple[int, ...]) -> jax.stages.Traced:
    def forward(key: Array, x: Array) -> tuple[Array, Any]:
        return network.apply(network.init(key, x), x, key)

    return jax.jit(forward).trace(jax.random.key(0), jnp.zeros((2, *shape)))
