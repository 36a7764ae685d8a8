"""A copy of a user's file in which only some labels differ.

Each new label is copied from a row that already has that class, its donor. So it keeps the
file's own spelling, type and encoding.
"""

import copy
import gzip
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from noisyjax.data.delimited import find_layout
from noisyjax.data.idx import has_idx_files, label_file
from noisyjax.data.npz import Archive, read_npy
from noisyjax.data.spreadsheet import unguarded
from noisyjax.data.table import TABLE_READERS, read_parquet
from noisyjax.storage.files import replacing

Donors = Mapping[int, int]  # For each row that changes, the row whose label it takes.


def write_relabelled(source: Path, target: Path, label: str, donors: Donors) -> None:
    """`label` names the column or array, and rows count as the file's reader counts them."""
    if source.is_dir():
        _arrays_folder(source, target, label, donors)
        return
    reader = TABLE_READERS.get(source.suffix.lower())
    write = _archive if reader is None else _parquet if reader is read_parquet else _delimited
    target.parent.mkdir(exist_ok=True)
    with replacing(target) as partial:
        write(source, partial, label, donors)


def _taken(count: int, donors: Donors) -> np.ndarray:
    rows = np.arange(count)
    rows[list(donors)] = list(donors.values())
    return rows


def _place(names: list[str], label: str) -> int:
    return [unguarded(name.strip()) or f"Unnamed: {i}" for i, name in enumerate(names)].index(label)


def _delimited(source: Path, target: Path, label: str, donors: Donors) -> None:
    separator, skipped, names = find_layout(source, [label])
    with source.open(encoding="utf-8", newline="") as file:
        head = "".join(file.readline() for _ in range(skipped))
        text = file.read()
    wanted = {*donors, *donors.values()}
    spans = enumerate(_cell_spans(text, separator, _place(names, label)))
    cells = {row: span for row, span in spans if row in wanted}
    with target.open("w", encoding="utf-8", newline="") as file:
        file.write(head)
        done = 0
        for row in sorted(donors):
            start, end = cells[row]
            file.write(text[done:start] + _like(text[start:end], text[slice(*cells[donors[row]])]))
            done = end
        file.write(text[done:])


def _cell_spans(text: str, separator: str, place: int) -> Iterator[tuple[int, int]]:
    """Where one column's cell lies in each row that is not empty, by pyarrow's rules of quoting."""
    mark = re.escape(separator)
    cell = rf'(?:"(?:[^"]|"")*+"?)?+[^{mark}\r\n]*+'
    row = re.compile(rf"(?:(?:{cell}{mark}){{{place}}}({cell}))?(?:{mark}?{cell})*+(?:\r\n?|\n|\Z)")
    blank = re.compile(rf'(?:[\s{mark}]|"\s*"(?!"))*+')
    return (found.span(1) for found in row.finditer(text) if not blank.fullmatch(found[0]))


def _like(old: str, new: str) -> str:
    """The new cell, quoted and padded as the old one is."""
    new = new.strip()
    if new.startswith('"'):
        return new + old[len(old.rstrip()) :] * bool(old.strip())
    if old.startswith('"'):
        new = '"' + new.replace('"', '""') + '"'
    return old.replace(old.strip(), new, 1) if old.strip() else old + new


def _parquet(source: Path, target: Path, label: str, donors: Donors) -> None:
    with pyarrow.parquet.ParquetFile(source) as file:
        table, group = file.read(), file.metadata.row_group(0)
        codec, version = group.column(0).compression, file.metadata.format_version
    place = _place(table.column_names, label)
    labels = table.column(place).take(pa.array(_taken(len(table), donors)))
    pyarrow.parquet.write_table(
        table.set_column(place, table.field(place), labels),
        target,
        row_group_size=group.num_rows or None,
        compression=codec.replace("UNCOMPRESSED", "NONE"),
        version=version,
    )


def _archive(source: Path, target: Path, label: str, donors: Donors) -> None:
    labels = Archive(source)[label]
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.infolist():
            with (
                old.open(member) as original,
                new.open(copy.copy(member), "w", force_zip64=True) as file,
            ):
                if member.filename.removesuffix(".npy") == label:
                    np.save(file, labels[_taken(len(labels), donors)], allow_pickle=False)
                else:
                    shutil.copyfileobj(original, file)


def _arrays_folder(source: Path, target: Path, label: str, donors: Donors) -> None:
    labels = label_file(source) if has_idx_files(source) else source / f"{label}.npy"
    target.mkdir(parents=True, exist_ok=True)
    for path in filter(Path.is_file, source.iterdir()):
        with replacing(target / path.name) as partial:
            if path.name.removesuffix(".gz") != labels.name.removesuffix(".gz"):
                shutil.copyfile(path, partial)
            elif path.suffix == ".npy":
                with partial.open("wb") as file:
                    np.save(file, (old := read_npy(path))[_taken(len(old), donors)])
            else:
                partial.write_bytes(_idx(path, donors))


def _idx(path: Path, donors: Donors) -> bytes:
    zipped = path.suffix.lower() == ".gz"
    content = gzip.decompress(path.read_bytes()) if zipped else path.read_bytes()
    count, start = int.from_bytes(content[4:8]), 4 + 4 * content[3]
    labels = np.frombuffer(content, np.uint8, offset=start).reshape(count, -1)
    content = content[:start] + labels[_taken(count, donors)].tobytes()
    return gzip.compress(content) if zipped else content
