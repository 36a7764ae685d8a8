"""The files that a job writes for its user. They appear together, and never replace an edit."""

import contextlib
import hashlib
import itertools
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from noisyjax.errors import InputError
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_json, write_json
from noisyjax.storage.atomic import PARTIAL

WRITTEN = ".written.json"  # The hashes of what was written, by which an edit is noticed.


class Outputs:
    """Those of one folder, which the caller has locked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hashes: dict[str, list[str]] = {}  # For each place, the latest last.
        self.places: dict[str, Path] = {}  # Where this job's files are, by their usual names.
        self.warnings: list[str] = []
        with contextlib.suppress(InputError):  # Without the record, every file counts as edited.
            self._hashes = read_json(folder / WRITTEN, schemas.WRITTEN)["hashes"]

    @contextlib.contextmanager
    def together(self, outdating: Collection[str] = ()) -> Iterator[Path]:
        """Yields an empty folder to write in. All that it gets moves into place, or none does.

        Each file is one output, as is each entry of a sub-folder. Those named in `outdating` are
        removed if they are neither written again nor edited.
        """
        stage = self._folder / PARTIAL
        new, old = stage / "new", stage / "old"
        try:
            new.mkdir(parents=True)
            old.mkdir()
            yield new
            entries = [*filter(Path.is_file, new.iterdir()), *new.glob("*/*")]
            self._move_in({x.relative_to(new).as_posix(): x for x in entries}, outdating, old)
        except OSError as error:
            where = error.filename2 or error.filename or self._folder
            raise InputError(
                f"Cannot write {where}: {error.strerror}. Earlier work is kept, so mend that and "
                "repeat the job."
            ) from error
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def adopt(self, names: Collection[str], backup: Path) -> None:
        """Lets these files be replaced, although they may hold edits, by keeping a copy of each."""
        for name in names:
            if found := _hash(source := self._folder / name):
                (backup / name).parent.mkdir(parents=True, exist_ok=True)
                if source.is_dir():
                    shutil.copytree(source, backup / name, dirs_exist_ok=True)
                else:
                    shutil.copy2(source, backup / name)
                self._hashes[name] = [found]
        write_json(self._folder / WRITTEN, schemas.WRITTEN, {"hashes": self._hashes})

    def _move_in(self, staged: dict[str, Path], outdating: Collection[str], old: Path) -> None:
        moves = [
            (self._folder / name, old / f"outdated-{number}")
            for number, name in enumerate(outdating)
            if name not in staged and _hash(self._folder / name) in self._hashes.get(name, ())
        ]
        for number, (name, source) in enumerate(staged.items()):
            place, is_there = self._place(name, _hash(source))
            self.places[name] = target = self._folder / place
            if not is_there:
                target.parent.mkdir(exist_ok=True)
                moves += [(target, old / str(number))] * target.exists() + [(source, target)]
            if place != name:
                self.warnings.append(
                    f"You have edited {self._folder / name}, so it stays as it is. The new one is "
                    f"{target}."
                )
        write_json(self._folder / WRITTEN, schemas.WRITTEN, {"hashes": self._hashes})
        with contextlib.ExitStack() as undo:
            for source, target in moves:
                source.rename(target)
                undo.callback(target.rename, source)
            undo.pop_all()

    def _place(self, name: str, new: str | None) -> tuple[str, bool]:
        """The first of `a.csv`, `a-2.csv` and so on that holds no edit, and notes the new hash.

        The second value says that this very content was written there before, and edited since.
        """
        folder, slash, file = name.rpartition("/")
        stem, dot, suffixes = file.partition(".")
        others = (f"{folder}{slash}{stem}-{n}{dot}{suffixes}" for n in itertools.count(2))
        for place in itertools.chain([name], others):
            present, ours = _hash(self._folder / place), self._hashes.get(place, [])
            if present in (None, new, *ours):
                self._hashes[place] = [*filter(None, (present, new))]
                return place, False
            if ours[-1:] == [new]:
                break
        return place, True


def _hash(path: Path) -> str | None:
    if path.is_dir():
        entries = [(entry.name, _hash(entry)) for entry in sorted(path.iterdir())]
        return hashlib.sha256(repr(entries).encode()).hexdigest()
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
