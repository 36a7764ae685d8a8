"""Flax Linen modules as networks, with any weights that a user has bound to them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import unfreeze
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from noisyjax.errors import InputError
from noisyjax.models.network import Variables
from noisyjax.models.switches import switches

Path = tuple[str, ...]
Bound = dict[Path, dict[str, Any]]  # For each bound module, its place and its collections.


@dataclasses.dataclass(frozen=True, eq=False)  # A module's attributes may not hash or compare.
class Linen:
    """A module as a `Network`."""

    module: nn.Module
    bound: Bound = dataclasses.field(default_factory=dict)  # Each run starts from these.

    def init(self, key: Array, x: Array) -> Variables:
        buffers = dict(self.module.init(key, x, **switches(self.module, False)))
        buffers = _started_from(self.bound, buffers) if self.bound else buffers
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


def bound_variables(module: nn.Module) -> Bound:
    """`init` and `apply` unbind every module that they are given, and so would lose these."""
    return dict(_walk(module, module.bind({}))) if _any_bound(module) else {}


def _started_from(bound: Bound, fresh: dict[str, Any]) -> dict[str, Any]:
    """The fresh collections, with the bound arrays in place of theirs."""
    flat = flatten_dict(fresh)
    for place, collections in bound.items():
        given = flatten_dict(collections)
        for key in [key for key in flat if key[1 : 1 + len(place)] == place]:
            if (own := (key[0], *key[1 + len(place) :])) in given:
                flat[key] = jax.tree.map(_like, flat[key], given[own])
            elif key[0] == "params":
                raise InputError(f"its bound variables lack {'/'.join(own)}.")
    return unflatten_dict(flat)


def _like(fresh: jax.Array, given: Any) -> jax.Array:
    return jnp.asarray(given, fresh.dtype)


def _any_bound(module: nn.Module) -> bool:
    return module.scope is not None or any(map(_any_bound, _children(module)))


def _walk(module: nn.Module, placed: nn.Module) -> Iterator[tuple[Path, dict[str, Any]]]:
    """`placed` is the module's copy in the whole network, where it has a path."""
    if module.scope is not None:
        yield placed.path, unfreeze(dict(module.variables))
    for pair in zip(_children(module), _children(placed), strict=True):
        yield from _walk(*pair)


def _children(module: nn.Module) -> list[nn.Module]:
    names = {field.name for field in dataclasses.fields(module) if field.init} - {"parent"}
    values = [getattr(module, name) for name in sorted(names)]
    return [leaf for leaf in jax.tree.leaves(values) if isinstance(leaf, nn.Module)]
