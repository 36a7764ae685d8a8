"""Loading a class or a function that the command line names, as `file.py:Name` or `module:Name`."""

import functools
import hashlib
import importlib
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from noisyjax import InputError
from noisyjax.errors import listing


def names_code(word: str) -> bool:
    """Whether a flag's value names code, and not something built in or a data file."""
    source, _, name = word.rpartition(":")
    return bool(source) and name.isidentifier()


def load(word: str) -> Any:
    """What the word names. Any other word is returned as it is."""
    if word.endswith(".py"):
        raise InputError(f"Name a class of that file too, as in {word}:MyClass.")
    if not names_code(word):
        return word
    source, _, name = word.rpartition(":")
    try:
        if source.endswith(".py"):
            path = Path(source).expanduser().resolve()
            module = _run_file(path, path.read_bytes())
        else:
            module = importlib.import_module(source)
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {f.lineno}" for f in frames if Path(f.filename).name == Path(source).name]
        raise InputError(
            f"Cannot import {name} from {source}{lines[-1] if lines else ''}. "
            f"{type(error).__name__}: {error}"
        ) from error
    if not hasattr(module, name):
        own = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        raise InputError(f"{source} has no {name}. It defines: {listing(own) or 'nothing'}.")
    return getattr(module, name)


@functools.cache
def _run_file(path: Path, text: bytes) -> types.ModuleType:
    """From its text, since cached bytecode can miss a quick edit."""
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # It may import its neighbours.
    exec(compile(text, path, "exec"), vars(module))
    return module
