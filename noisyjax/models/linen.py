"""Flax Linen modules as networks, with any weights that a user has bound to them.

Linen keeps its arrays in collections, such as `params` and `batch_stats`. Flattened, an array's key
is its collection's name, then the path of its module, and then its own name.
"""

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
from noisyjax.models.switches import mode_keywords

ModulePath = tuple[str, ...]
Collections = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)  # A module's attributes may not hash or compare.
class LinenNetwork:
    """A Linen module as a `Network`.

    Attributes:
        module: The module.
        bound: The collections of each bound module in it, by its path. Each run starts from these.
    """

    module: nn.Module
    bound: dict[ModulePath, Collections] = dataclasses.field(default_factory=dict)

    def init(self, key: Array, x: Array) -> Variables:
        inference_mode = mode_keywords(self.module, train=False)
        collections = dict(self.module.init(key, x, **inference_mode))
        if self.bound:
            collections = _with_bound_arrays(collections, self.bound)
        params = collections.pop("params")
        return Variables(params=params, buffers=collections)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        train = key is not None
        # Given any list of collections that may change, even an empty one, Flax returns a pair:
        # the logits, and those collections.
        changing_collections = list(variables.buffers) if train else []
        # Flax draws every random stream that it is not given from the one named "params".
        return self.module.apply(
            {"params": variables.params, **variables.buffers},
            x,
            rngs={"params": key} if key is not None else None,
            mutable=changing_collections,
            **mode_keywords(self.module, train),
        )


def bound_variables(module: nn.Module) -> dict[ModulePath, Collections]:
    """Returns the collections of each bound module within this one, by its path.

    Linen's `init` and `apply` unbind every module that they are given, and so would lose these.
    """
    if not _has_bound_part(module):
        return {}
    copy_with_paths = module.bind({})  # Only a bound module knows its path.
    return dict(_bound_parts(module, copy_with_paths))


def _has_bound_part(module: nn.Module) -> bool:
    """Returns whether the module or any within it is bound, which Linen marks by a scope."""
    if module.scope is not None:
        return True
    return any(_has_bound_part(child) for child in _submodules(module))


def _bound_parts(module: nn.Module, copy: nn.Module) -> Iterator[tuple[ModulePath, Collections]]:
    """Yields the path and the collections of each bound module within this one.

    `copy` is the same module within a bound copy of the whole network, where it knows its path.
    """
    if module.scope is not None:
        yield copy.path, unfreeze(dict(module.variables))
    for child, child_copy in zip(_submodules(module), _submodules(copy), strict=True):
        yield from _bound_parts(child, child_copy)


def _submodules(module: nn.Module) -> list[nn.Module]:
    """Returns the modules in this one's fields, also those within lists and dictionaries."""
    # Linen gives every module the field `parent`, which holds the module around it.
    names = [
        field.name for field in dataclasses.fields(module) if field.init and field.name != "parent"
    ]
    values = [getattr(module, name) for name in sorted(names)]
    return [leaf for leaf in jax.tree.leaves(values) if isinstance(leaf, nn.Module)]


def _with_bound_arrays(fresh: Collections, bound: dict[ModulePath, Collections]) -> Collections:
    """Returns the fresh collections, with an array replaced wherever a bound module has its own."""
    arrays = flatten_dict(fresh)
    for module_path, collections in bound.items():
        bound_arrays = flatten_dict(collections)
        depth = len(module_path)
        for key in list(arrays):
            # A key is like ("params", "encoder", "Dense_0", "kernel").
            collection = key[0]
            path = key[1:]
            is_within_module = path[:depth] == module_path
            if not is_within_module:
                continue
            key_in_module = (collection, *path[depth:])
            if key_in_module in bound_arrays:
                # An entry may be a small tree, such as an array that is boxed with metadata.
                arrays[key] = jax.tree.map(_in_type_of, arrays[key], bound_arrays[key_in_module])
            elif collection == "params":
                # This continues the sentence "The model ... fails on a batch:".
                raise InputError(f"its bound variables lack {'/'.join(key_in_module)}.")
    return unflatten_dict(arrays)


def _in_type_of(fresh: Array, bound: Any) -> Array:
    """Returns the bound array, in the type of the fresh one that it replaces."""
    return jnp.asarray(bound, fresh.dtype)
