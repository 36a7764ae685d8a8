"""Keeping traced programs between processes.

JAX's own cache spares a program's compilation, but the program must still be traced and lowered
before it can be looked up there. This spares those two steps as well.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax

from noisyjax.compiling import jit_without_search


class Cache(Protocol):
    """Bytes that outlast a process, for as long as the code and the machine stay the same."""

    def __hash__(self) -> int:
        """A cache must be hashable, since it is an argument of functions under `lru_cache`."""

    def read(self, section: str, key: str) -> bytes | None:
        """Returns what was written under this key, or None."""

    def write(self, section: str, key: str, content: bytes) -> None:
        """Stores the content if it can. It never fails."""


def with_cached_trace(
    function: Callable[..., Any], cache: Cache, signature: str, results_like: Callable[..., Any]
) -> Callable[..., Any]:
    """Returns the same function, whose trace comes from the cache if JAX's own cache is on.

    Args:
        function: A function of arrays.
        cache: Where the traces are kept.
        signature: The function's name in the cache. No other function may have the same one.
        results_like: Takes the function's arguments, and returns a tree like its results.
    """

    @functools.wraps(function)
    def cached(*arguments: Any) -> Any:
        options = _jax_options()
        if not (options["jax_compilation_cache_dir"] and options["jax_enable_compilation_cache"]):
            return function(*arguments)

        # An exported program cannot hold our named tuples, so it takes and returns their leaves.
        leaves, structure = jax.tree.flatten(arguments)

        def on_leaves(*leaves: Any) -> list[Any]:
            whole_arguments = jax.tree.unflatten(structure, leaves)
            return jax.tree.leaves(function(*whole_arguments))

        types = [jax.typeof(leaf) for leaf in leaves]
        key = repr((signature, structure, types, options))
        program = cache.read("lowered", key)
        if program is None:
            shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
            exported = jax.export.export(jax.jit(on_leaves))(*shapes)
            program = bytes(exported.serialize())
            cache.write("lowered", key, program)
        results = jax.export.deserialize(bytearray(program)).call(*leaves)
        result_structure = jax.tree.structure(results_like(*arguments))
        return jax.tree.unflatten(result_structure, results)

    return cached


def cached_jit(
    function: Callable[..., Any], cache: Cache, signature: str = ""
) -> Callable[..., Any]:
    """`jit_without_search` with a cached trace, for what is quick to trace but slow to lower."""
    # `eval_shape` still traces the function, to find its results' tree. Only lowering is spared.
    results_like = functools.partial(jax.eval_shape, function)
    signature = f"{function.__qualname__} {signature}"
    return jit_without_search(with_cached_trace(function, cache, signature, results_like))


def _jax_options() -> dict[str, Any]:
    """Returns JAX's options, several of which change what is traced."""
    return jax.config.values
