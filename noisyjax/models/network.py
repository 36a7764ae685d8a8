"""Any Flax module, Linen or NNX, behind the two pure functions that training needs."""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from noisyjax.core.run import Network, Variables
from noisyjax.core.training import Training
from noisyjax.errors import InputError, check_choice
from noisyjax.models.architectures import ARCHITECTURES

Model = str | nn.Module | nnx.Module | Callable[[nnx.Rngs], nnx.Module]

_OWN_LEARNING_RATE = 1e-3

# The usual names for a module's training switch, and the value of each while training.
_SWITCHES = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def _switches(module: Any, train: bool) -> dict[str, Any]:
    accepted = inspect.signature(module.__call__).parameters
    return {name: value == train for name, value in _SWITCHES.items() if name in accepted}


@dataclasses.dataclass(frozen=True, eq=False)  # A module's attributes may not hash or compare.
class _Linen:
    module: nn.Module

    def init(self, key: Array, x: Array) -> Variables:
        buffers = dict(self.module.init(key, x, **_switches(self.module, False)))
        return Variables(buffers.pop("params"), buffers)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        train = key is not None
        # Flax draws every random stream that it is not given from the one named "params".
        return self.module.apply(
            {"params": variables.params, **variables.buffers},
            x,
            rngs={"params": key} if key is not None else None,
            mutable=list(variables.buffers) if train else [],
            **_switches(self.module, train),
        )


@dataclasses.dataclass(frozen=True)
class _Nnx:
    build: Callable[[nnx.Rngs], nnx.Module]

    def init(self, key: Array, x: Array) -> Variables:
        _, params, _, buffers = self._split(self.build(nnx.Rngs(key)))
        return Variables(params, buffers)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        # A new module carries this step's random streams. Its own weights compile to nothing.
        graph, _, streams, _ = self._split(self.build(nnx.Rngs(0 if key is None else key)))
        module = nnx.merge(graph, variables.params, streams, variables.buffers, copy=True)
        if key is None:
            module.eval()
        else:
            module.train()
        logits = module(x, **_switches(module, key is not None))
        return logits, self._split(module)[3]

    @staticmethod
    def _split(module: nnx.Module) -> tuple[Any, ...]:
        return nnx.split(module, nnx.Param, nnx.RngState, ...)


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


def _copies_of(module: nnx.Module) -> Callable[[nnx.Rngs], nnx.Module]:
    """Builds modules that start from these weights, with new random streams."""
    graph, state = nnx.split(module)

    def build(rngs: nnx.Rngs) -> nnx.Module:
        copy = nnx.merge(graph, state, copy=True)
        for _, node in nnx.iter_graph(copy):
            if isinstance(node, nnx.RngKey):
                node.set_value(rngs())
        return copy

    return build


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
        network = _Nnx(_copies_of(model) if isinstance(model, nnx.Module) else model)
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


def complete_training(training: Training, model: Model, shape: tuple[int, ...]) -> Training:
    """Checks the recipe against the data's shape, and fills in the model's learning rate."""
    if (training.crop or training.flip) and len(shape) != 3:
        raise InputError(
            f"crop and flip need images, but each row has shape {shape}. For photos, "
            "set encoder to none."
        )
    rate = ARCHITECTURES[model].learning_rate if isinstance(model, str) else _OWN_LEARNING_RATE
    return dataclasses.replace(training, learning_rate=training.learning_rate or rate)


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
