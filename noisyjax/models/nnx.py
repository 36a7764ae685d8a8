"""Flax NNX modules as networks. Only a user's NNX model imports this, and with it `flax.nnx`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from flax import nnx
from jax import Array

from noisyjax.models.network import Network, Variables
from noisyjax.models.switches import mode_keywords

Builder = Callable[[nnx.Rngs], nnx.Module]


class _Parts(NamedTuple):
    """A module, taken apart. The graph is its structure, without any arrays."""

    graph: Any
    params: Any
    random_streams: Any
    buffers: Any


def nnx_network(model: nnx.Module | Callable[..., Any]) -> Network:
    """Returns an NNX module, or a function that builds one, as a network.

    With a function, each seed gets different first weights. With a module, every run starts from
    the weights that the module holds.
    """
    if isinstance(model, nnx.Module):
        return _NnxNetwork(_builder_of_copies(model))
    return _NnxNetwork(model)


@dataclasses.dataclass(frozen=True)
class _NnxNetwork:
    build: Builder

    def init(self, key: Array, x: Array) -> Variables:
        parts = _take_apart(self.build(nnx.Rngs(key)))
        return Variables(parts.params, parts.buffers)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        train = key is not None
        # A new module is built only for its graph and this step's random streams. Its weights are
        # never used, so the compiler drops their initialisation.
        rngs = nnx.Rngs(0 if key is None else key)  # Inference has no key, and takes a fixed seed.
        fresh = _take_apart(self.build(rngs))
        module = nnx.merge(
            fresh.graph, variables.params, fresh.random_streams, variables.buffers, copy=True
        )
        if train:
            module.train()
        else:
            module.eval()
        logits = module(x, **mode_keywords(module, train))
        return logits, _take_apart(module).buffers


def _take_apart(module: nnx.Module) -> _Parts:
    parts: Any = nnx.split(module, nnx.Param, nnx.RngState, ...)  # `...` takes all other state.
    graph, params, random_streams, buffers = parts
    return _Parts(graph, params, random_streams, buffers)


def _builder_of_copies(module: nnx.Module) -> Builder:
    """Returns a function that builds modules with this one's weights, and new random streams."""
    graph, state = nnx.split(module)

    def build(rngs: nnx.Rngs) -> nnx.Module:
        copy = nnx.merge(graph, state, copy=True)
        for _, node in nnx.iter_graph(copy):
            if isinstance(node, nnx.RngKey):
                node.set_value(rngs())
        return copy

    return build
