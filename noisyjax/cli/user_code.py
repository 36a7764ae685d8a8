"""Loading a class or a function that the command line names, as `file.py:Name` or `module:Name`."""

import functools
import hashlib
import importlib
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from noisyjax.errors import InputError, listing


def load_if_code(word: str) -> Any:
    """Returns the object that a flag's value names, or the word itself if it names no code.

    Raises:
        InputError: If the code cannot be imported, or does not define the name.
    """
    if word.endswith(".py"):
        raise InputError(f"Name a class of that file too, as in {word}:MyClass.")
    source, _, name = word.rpartition(":")  # As in mine.py:MyClass, or my.module:MyClass.
    if not source or not name.isidentifier():
        return word
    try:
        module = _import(source)
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        raise InputError(
            f"Cannot import {name} from {_place_of(error, source)}. {type(error).__name__}: {error}"
        ) from error
    if not hasattr(module, name):
        defined = listing(_names_defined_in(module)) or "nothing"
        raise InputError(f"{source} has no {name}. It defines: {defined}.")
    return getattr(module, name)


def _import(source: str) -> types.ModuleType:
    """Imports a file by its path, or a module by its name."""
    _search_current_folder()
    if source.endswith(".py"):
        path = Path(source).expanduser().resolve()
        return _run_file(path, path.read_bytes())
    return importlib.import_module(source)


def _search_current_folder() -> None:
    """Puts the current folder first on the path, as `python -m` does and a script does not."""
    folder = str(Path.cwd())
    if sys.flags.safe_path:  # `python -P` asks to keep the current folder off the path.
        return
    is_already_first = sys.path[:1] == [folder]
    if not is_already_first:
        sys.path.insert(0, folder)


@functools.cache
def _run_file(path: Path, text: bytes) -> types.ModuleType:
    """Runs a file's text as a new module, once for each version of that text.

    The file is not simply imported, since `import` might use stale bytecode after a quick edit.
    """
    # The digest keeps apart two files that have the same name in different folders.
    path_digest = hashlib.sha256(bytes(path)).hexdigest()[:8]
    module = types.ModuleType(f"{path.stem}_{path_digest}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))  # The file may import its neighbours.
    exec(compile(text, path, "exec"), vars(module))
    return module


def _place_of(error: BaseException, source: str) -> str:
    """Returns `source`, with the number of the line in it that raised, if there is one."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).name == Path(source).name:
            return f"{source}, line {frame.lineno}"
    return source


def _names_defined_in(module: types.ModuleType) -> list[str]:
    """Returns the names of a module's classes and functions, without those that it imports."""
    return [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", "") == module.__name__
    ]
