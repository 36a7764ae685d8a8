"""Reading a user's noise matrix from a CSV file, and checking one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from noisyjax.data.formats.delimited import separator_of, split_lines
from noisyjax.data.formats.text_files import BOM, encoding_of, open_text, reading, text_bytes
from noisyjax.errors import InputError, listing

MAX_MATRIX_BYTES = 128 * 2**20
_TOLERANCE = 0.005  # Of a column's sum, for entries that were rounded when typed.


def read_matrix(path: Path, classes: Sequence[str]) -> np.ndarray:
    """Returns m[noisy, true], [K, K] in the order of `classes`, with columns that sum to 1.

    The file may name the classes in a header, a first column or both, in any order.
    """
    separator, rows = _read_rows(path, classes)
    size = len(classes)
    row_count = len(rows)
    column_names = None
    if row_count == size + 1:
        column_names = rows[0][-size:]  # The header may have a name for the first column too.
        rows = rows[1:]
    widths = {len(row) for row in rows}
    has_usable_width = widths in ({size}, {size + 1})  # The extra cell names the row.
    if len(rows) != size or not has_usable_width:
        shown_widths = listing(sorted(widths)) if widths else "0"
        raise InputError(
            f"{path} has {row_count} rows of {shown_widths} cells, "
            f"but the data has {size} classes and needs a {size} x {size} matrix."
        )
    row_names = [row[0] for row in rows] if widths == {size + 1} else None

    matrix = np.zeros((size, size))
    for place, row in enumerate(rows):
        matrix[place] = [_probability(path, cell, separator) for cell in row[-size:]]
    # If only one axis is named, the other has the same order.
    row_names = row_names or column_names
    column_names = column_names or row_names
    if row_names and column_names:
        row_order = _class_places(path, row_names, classes)
        column_order = _class_places(path, column_names, classes)
        matrix = matrix[np.ix_(row_order, column_order)]
    return as_matrix(str(path), matrix, classes)


def as_matrix(name: str, matrix: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Checks a matrix m[noisy, true], and returns it as float32."""
    size = len(classes)
    if matrix.shape != (size, size) or not ((matrix >= 0) & (matrix <= 1)).all():
        raise InputError(
            f"With {size} classes, {name} must be {size} x {size}, with "
            f"entries from 0 to 1. It has shape {matrix.shape}."
        )
    sums = matrix.sum(axis=0)
    is_off = abs(sums - 1) > _TOLERANCE
    if is_off.any():
        hint = "A column is a true class, and holds the probability of each noisy label."
        if np.allclose(matrix.sum(axis=1), 1, rtol=0, atol=_TOLERANCE):
            hint = "Its rows do sum to 1, so transpose it: a column is a true class."
        first = is_off.argmax()
        raise InputError(
            f"The columns of {name} must sum to 1, but that of class {classes[first]!r} sums to "
            f"{sums[first]:.4g}. {hint}"
        )
    return (matrix / sums).astype(np.float32)


def _read_rows(path: Path, classes: Sequence[str]) -> tuple[str, list[list[str]]]:
    """Returns the separator, and each row's filled cells. It leaves out empty rows and titles."""
    with reading(path):
        if text_bytes(path) > MAX_MATRIX_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_MATRIX_BYTES // 2**20} MiB.")
        with open_text(path, encoding_of(path)) as file:
            all_lines = file.read().removeprefix(BOM).splitlines()
    lines = []
    for line in all_lines:
        is_comment = line.startswith("# ")
        if not is_comment:
            lines.append(line)
        elif all(name in line for name in classes):  # NumPy writes the header as a comment.
            lines.append(line.removeprefix("# "))

    # Nearly any line of probabilities has a 0 or a 1. The last such line shows the separator.
    number_lines = [line for line in lines if "0" in line or "1" in line]
    separator = separator_of(number_lines[-1] if number_lines else "")
    rows: list[list[str]] = []
    for row in split_lines(lines, separator):
        cells = [cell for cell in row.cells if cell]
        is_title = len(cells) == 1 and not rows
        if cells and not is_title:
            rows.append(cells)
    return separator, rows


def _probability(path: Path, cell: str, separator: str) -> float:
    try:
        value = float(cell if separator == "," else cell.replace(",", "."))
    except ValueError:
        value = np.nan
    if not 0 <= value <= 1:
        raise InputError(f"{path} has the entry {cell!r}. Each must be a number from 0 to 1.")
    return value


def _class_places(path: Path, names: list[str], classes: Sequence[str]) -> list[int]:
    """Returns each class's place among the file's names. Those may also just count 0 to K - 1."""
    for normalise in (str, str.casefold):  # First as they are, and then in any letter case.
        file_names = [normalise(name) for name in names]
        class_names = [normalise(name) for name in classes]
        # Classes such as a and A become one name, and then the set is too short to match.
        if sorted(file_names) == sorted(set(class_names)):
            return [file_names.index(name) for name in class_names]
    if names == [str(place) for place in range(len(classes))]:
        return list(range(len(classes)))
    raise InputError(
        f"{path} is not {len(classes)} x {len(classes)}, and its extra row or column "
        f"({listing(names, 5)}) does not name the classes ({listing(classes, 5)})."
    )
