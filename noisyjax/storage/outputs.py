"""The files that a job writes for its user. They appear together, and never replace an edit.

An *output* is a file in the result folder, or an entry of one of its sub-folders. Its *name* is
its usual path within the folder, such as `labels.csv` or `corrected/mine.csv`. The folder records
a hash of each output as it was written. An output with another hash has been edited by the user,
so it stays, and the new one gets a numbered name such as `labels-2.csv`.
"""

import contextlib
import hashlib
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from noisyjax.errors import InputError
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_json, write_json
from noisyjax.storage.atomic import PARTIAL

WRITTEN = ".written.json"  # The record of hashes.


class _Move(NamedTuple):
    source: Path
    target: Path


class Outputs:
    """The outputs of one folder, which the caller has locked.

    Attributes:
        places: For each name that this job has written, where the output now is.
        warnings: One for each output that had to take another name.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.places: dict[str, Path] = {}
        self.warnings: list[str] = []
        # For each name, the hashes that count as unedited, with the latest last.
        self._hashes: dict[str, list[str]] = {}
        with contextlib.suppress(InputError):  # Without the record, every file counts as edited.
            self._hashes = read_json(folder / WRITTEN, schemas.WRITTEN)["hashes"]

    @contextlib.contextmanager
    def together(self, outdating: Collection[str] = ()) -> Iterator[Path]:
        """Yields an empty folder to write outputs in. They all move into place, or none does.

        Args:
            outdating: Names of outputs to remove, unless they are written again or were edited.
        """
        workspace = self._folder / PARTIAL
        stage = workspace / "new"
        trash = workspace / "old"
        try:
            stage.mkdir(parents=True)
            trash.mkdir()
            yield stage
            self._move_in(_outputs_in(stage), outdating, trash)
        except OSError as error:
            # For a failed move, `filename2` is its target.
            where = error.filename2 or error.filename or self._folder
            raise InputError(
                f"Cannot write {where}: {error.strerror}. Earlier work is kept, so mend that and "
                "repeat the job."
            ) from error
        finally:
            shutil.rmtree(workspace, ignore_errors=True)

    def adopt(self, names: Collection[str], backup: Path) -> None:
        """Copies these outputs to `backup`, and lets them be replaced even if they hold edits."""
        for name in names:
            source = self._folder / name
            present_hash = _hash(source)
            if present_hash is None:
                continue
            copy = backup / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, dirs_exist_ok=True)
            else:
                shutil.copy2(source, copy)
            self._hashes[name] = [present_hash]
        self._save_hashes()

    def protect(self, path: Path) -> None:
        """Forgets any output at this path, which is now an input, so that it is never replaced."""
        for name in list(self._hashes):
            if (self._folder / name).resolve() == path.resolve():
                del self._hashes[name]

    def _move_in(self, staged: dict[str, Path], outdating: Collection[str], trash: Path) -> None:
        """Moves the staged outputs into the folder, and those that they replace into `trash`."""
        moves = []
        for number, name in enumerate(outdating):
            path = self._folder / name
            if name in staged:
                continue
            is_unedited = _hash(path) in self._hashes.get(name, ())
            if is_unedited:
                moves.append(_Move(path, trash / f"outdated-{number}"))

        for number, (name, source) in enumerate(staged.items()):
            claimed_name, needs_writing = self._claim_name(name, _hash(source))
            target = self._folder / claimed_name
            self.places[name] = target
            if needs_writing:
                target.parent.mkdir(exist_ok=True)
                if target.exists():
                    moves.append(_Move(target, trash / str(number)))
                moves.append(_Move(source, target))
            if claimed_name != name:
                self.warnings.append(
                    f"You have edited {self._folder / name}, so it stays as it is. The new one is "
                    f"{target}."
                )
        self._save_hashes()
        _move_all_or_none(moves)

    def _claim_name(self, name: str, new_hash: str | None) -> tuple[str, bool]:
        """Returns the name under which a new output goes, and whether it has to be written.

        That is the first of `a.csv`, `a-2.csv` and so on that holds no edit. But if this very
        content was written under one of them and then edited, the user needs no second copy.
        """
        candidate = name
        number = 1
        while True:
            present_hash = _hash(self._folder / candidate)
            recorded = self._hashes.get(candidate, [])
            holds_no_edit = present_hash in (None, new_hash, *recorded)
            if holds_no_edit:
                # The present hash stays on record, in case the job is killed before the new output
                # has replaced the present one.
                unedited_hashes = (present_hash, new_hash)
                self._hashes[candidate] = [digest for digest in unedited_hashes if digest]
                return candidate, True
            is_edit_of_same_content = recorded and recorded[-1] == new_hash
            if is_edit_of_same_content:
                return candidate, False
            number += 1
            candidate = _numbered(name, number)

    def _save_hashes(self) -> None:
        write_json(self._folder / WRITTEN, schemas.WRITTEN, {"hashes": self._hashes})


def _outputs_in(folder: Path) -> dict[str, Path]:
    """Returns the folder's files and the entries of its sub-folders, by their names."""
    paths = [path for path in folder.iterdir() if path.is_file()]
    paths.extend(folder.glob("*/*"))
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _numbered(name: str, number: int) -> str:
    """Puts a number before all of a name's suffixes.

    >>> _numbered("corrected/mine.csv.gz", 2)
    'corrected/mine-2.csv.gz'
    """
    folder, slash, file_name = name.rpartition("/")
    stem, dot, suffixes = file_name.partition(".")
    return f"{folder}{slash}{stem}-{number}{dot}{suffixes}"


def _move_all_or_none(moves: list[_Move]) -> None:
    """Makes the moves in order. If one fails, it takes back those before it."""
    with contextlib.ExitStack() as undo:
        for move in moves:
            move.source.rename(move.target)
            undo.callback(move.target.rename, move.source)
        undo.pop_all()


def _hash(path: Path) -> str | None:
    """Returns the SHA-256 of a file or of a whole folder, or None if nothing is there."""
    if path.is_dir():
        entries = [(entry.name, _hash(entry)) for entry in sorted(path.iterdir())]
        return hashlib.sha256(repr(entries).encode()).hexdigest()
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
