"""Flax NNX modules as networks. Only a user's NNX model imports this, and with it `flax.nnx`."""

import dataclasses
from collections.abc import Callable
from typing import Any

from flax import nnx
from jax import Array

from noisyjax.models.network import Network, Variables
from noisyjax.models.switches import switches

Builder = Callable[[nnx.Rngs], nnx.Module]


def nnx_network(model: nnx.Module | Callable[..., Any]) -> Network:
    """A function gives each seed its own weights. A module starts every run from its own."""
    return _Nnx(_copies_of(model) if isinstance(model, nnx.Module) else model)


@dataclasses.dataclass(frozen=True)
class _Nnx:
    build: Builder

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
        logits = module(x, **switches(module, key is not None))
        return logits, self._split(module)[3]

    @staticmethod
    def _split(module: nnx.Module) -> tuple[Any, ...]:
        return nnx.split(module, nnx.Param, nnx.RngState, ...)


def _copies_of(module: nnx.Module) -> Builder:
    """Builds modules that start from these weights, with new random streams."""
    graph, state = nnx.split(module)

    def build(rngs: nnx.Rngs) -> nnx.Module:
        copy = nnx.merge(graph, state, copy=True)
        for _, node in nnx.iter_graph(copy):
            if isinstance(node, nnx.RngKey):
                node.set_value(rngs())
        return copy

    return build
