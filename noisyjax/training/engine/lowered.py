"""Keeping lowered programs between processes. JAX's own cache spares only their compilation."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from noisyjax.devices import environment
from noisyjax.errors import InputError
from noisyjax.storage.atomic import cache_folder, replacing

_MOST_FILES = 200
_DIGEST_BYTES = hashlib.sha256().digest_size
# Taken at import, so that it is the hash of the code that runs, even if a clone is edited later.
_SOURCE = hashlib.sha256(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[2].rglob("*.py"))))
).hexdigest()


def with_kept_trace(
    function: Callable[..., Any], signature: str, like: Callable[..., Any]
) -> Callable[..., Any]:
    """The same function, read from the cache when it is traced, if JAX's own cache is on.

    `signature` must tell it from every other function of this package, and `like(*arguments)` is a
    tree with the structure of its results.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        settings = _settings()
        if not (settings["jax_compilation_cache_dir"] and settings["jax_enable_compilation_cache"]):
            return function(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        facts = signature, structure, [*map(jax.typeof, leaves)], settings, environment(), _SOURCE
        path = cache_folder("lowered") / hashlib.sha256(repr(facts).encode()).hexdigest()

        def flat(*leaves: Any) -> list[Any]:
            return jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

        if (program := _read(path)) is None:
            shapes = (jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
            _write(path, program := jax.export.export(jax.jit(flat))(*shapes).serialize())
        results = jax.export.deserialize(program).call(*leaves)
        return jax.tree.unflatten(jax.tree.structure(like(*arguments)), results)

    return call


def kept_jit(function: Callable[..., Any], signature: str = "") -> Callable[..., Any]:
    """`jax.jit` with a kept trace, for a function that is quick to trace but slow to lower."""
    like = functools.partial(jax.eval_shape, function)
    return jax.jit(with_kept_trace(function, f"{function.__qualname__} {signature}", like))


def _settings() -> dict[str, Any]:
    """JAX's options, several of which change what is traced."""
    return jax.config.values


def _read(path: Path) -> bytearray | None:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        digest, program = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if hashlib.sha256(program).digest() == digest:
            return bytearray(program)
    return None


def _write(path: Path, program: bytearray) -> None:
    """A cache that cannot be written only costs time."""
    with contextlib.suppress(OSError, InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        for old in sorted(path.parent.iterdir(), key=lambda p: p.stat().st_mtime)[:-_MOST_FILES]:
            old.unlink()
        with replacing(path) as file:
            file.write_bytes(hashlib.sha256(program).digest() + program)
