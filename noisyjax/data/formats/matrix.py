"""A user's noise matrix, from a CSV file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from noisyjax.data.formats.delimited import separator_of, split_lines
from noisyjax.data.formats.text_files import BOM, encoding_of, open_text, reading, text_bytes
from noisyjax.errors import InputError, listing

MAX_MATRIX_BYTES = 128 * 2**20
_TOLERANCE = 0.005  # Of a column's sum, for entries that were rounded when typed.


def read_matrix(path: Path, classes: Sequence[str]) -> np.ndarray:
    """[K, K] in the order of `classes`, with m[noisy, true] and columns that sum to 1.

    The file may name the classes in a header, a first column or both, in any order.
    """
    separator, cells = _read_cells(path, classes)
    size = len(classes)
    header = cells.pop(0) if len(cells) == size + 1 else None
    widths = {len(row) for row in cells}
    if len(cells) != size or widths not in ({size}, {size + 1}):
        raise InputError(
            f"{path} has {len(cells) + bool(header)} rows of {listing(sorted(widths)) or 0} cells, "
            f"but the data has {size} classes and needs a {size} x {size} matrix."
        )
    index = [row.pop(0) for row in cells] if widths == {size + 1} else None
    header = header and header[-size:]
    matrix = np.array([[_share(path, cell, separator) for cell in row] for row in cells])
    if names := index or header:
        matrix = matrix[np.ix_(*(_order(path, n or names, classes) for n in (index, header)))]
    return as_matrix(str(path), matrix, classes)


def as_matrix(name: str, matrix: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Checks a matrix m[noisy, true], and returns it as float32."""
    if matrix.shape != (len(classes),) * 2 or not ((matrix >= 0) & (matrix <= 1)).all():
        raise InputError(
            f"With {len(classes)} classes, {name} must be {len(classes)} x {len(classes)}, with "
            f"entries from 0 to 1. It has shape {matrix.shape}."
        )
    sums = matrix.sum(0)
    if (off := abs(sums - 1) > _TOLERANCE).any():
        hint = "A column is a true class, and holds the probability of each noisy label."
        if np.allclose(matrix.sum(1), 1, rtol=0, atol=_TOLERANCE):
            hint = "Its rows do sum to 1, so transpose it: a column is a true class."
        k = off.argmax()
        raise InputError(
            f"The columns of {name} must sum to 1, but that of class {classes[k]!r} sums to "
            f"{sums[k]:.4g}. {hint}"
        )
    return (matrix / sums).astype(np.float32)


def _read_cells(path: Path, classes: Sequence[str]) -> tuple[str, list[list[str]]]:
    """The separator and the filled cells, without empty rows or title lines."""
    with reading(path):
        if text_bytes(path) > MAX_MATRIX_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_MATRIX_BYTES // 2**20} MiB.")
        with open_text(path, encoding_of(path)) as file:
            lines = file.read().removeprefix(BOM).splitlines()
    # NumPy writes a header as a comment. One that names the classes sets their order.
    lines = [
        line.removeprefix("# ")
        for line in lines
        if not line.startswith("# ") or all(name in line for name in classes)
    ]
    last = next((line for line in reversed(lines) if "0" in line or "1" in line), "")
    separator = separator_of(last)
    cells = [[cell for cell in row if cell] for _, row in split_lines(lines, separator)]
    cells = [row for row in cells if row]
    while cells and len(cells[0]) == 1:
        del cells[0]
    return separator, cells


def _share(path: Path, cell: str, separator: str) -> float:
    try:
        value = float(cell if separator == "," else cell.replace(",", "."))
    except ValueError:
        value = np.nan
    if not 0 <= value <= 1:
        raise InputError(f"{path} has the entry {cell!r}. Each must be a number from 0 to 1.")
    return value


def _order(path: Path, names: list[str], classes: Sequence[str]) -> list[int]:
    """Where each class stands among the file's names, which may also be pandas's 0 to K - 1."""
    for spell in (str, str.casefold):
        found, wanted = list(map(spell, names)), list(map(spell, classes))
        if sorted(found) == sorted(set(wanted)):
            return [found.index(name) for name in wanted]
    if names == [str(place) for place in range(len(classes))]:
        return list(range(len(classes)))
    raise InputError(
        f"{path} is not {len(classes)} x {len(classes)}, and its extra row or column "
        f"({listing(names, 5)}) does not name the classes ({listing(classes, 5)})."
    )
