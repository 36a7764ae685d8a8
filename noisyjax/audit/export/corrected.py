"""Putting corrected labels into the user's table, and into a copy of the user's file.

`corrected` and `changes` are always the tables that `AuditResult` gives under those names. A *row*
is one of the N audited rows, and its *place* is where it stands in the source, `data.origin[row]`.
"""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.data.formats.added_column import write_with_column
from noisyjax.data.formats.copies import write_relabelled
from noisyjax.data.formats.label_changes import NewCell
from noisyjax.data.labels.vote_table import HEADER, read_votes
from noisyjax.data.labels.written import WrittenLabels
from noisyjax.data.provenance import SourceFile
from noisyjax.data.tables.cells import as_text
from noisyjax.tasks.base import UNLABELLED
from noisyjax.tasks.cells import is_list

_CONSENSUS = "consensus_label"  # The column that a table of votes gets.


def corrected_table(data: Dataset, corrected: pd.DataFrame) -> pd.DataFrame:
    """Returns the data's whole table with the new labels. For arrays, it returns `corrected`."""
    if data.source.table is None:
        return corrected
    table = data.source.table.read()
    written = data.source.labels.written
    if written is not None:  # The labels have a form of their own, such as lists or tag columns.
        for name, new_cells in _label_columns(written, corrected).items():
            cells = table[name].to_numpy(object, copy=True)
            cells[data.origin] = new_cells.to_numpy(object)  # Only the audited rows change.
            new_column = pd.Series(cells, dtype=object).map(_as_python)
            table = table.assign(**{name: new_column})
        return table

    column = data.source.labels.column
    if column:
        labels = table[column].to_numpy(object, copy=True)
    else:  # The table has no column of labels, so it gets one.
        labels = np.full(len(table), None)
        column = _free_column_name(table.columns) if "label" in table else "label"
    labels[data.origin] = corrected["label"].to_numpy(object)
    return table.assign(**{column: labels})


def write_copy(
    folder: Path, data: Dataset, corrected: pd.DataFrame, changes: pd.DataFrame, votes: object
) -> None:
    """Copies the data's file, if it has one, into `folder`, and changes nothing but its labels.

    `votes` is the audit's argument of that name.
    """
    file = data.source.file
    source = file.path
    label_column = data.source.labels.column
    if label_column is None and data.source.labels.votes is not None:
        _copy_with_consensus(folder, data, corrected, votes)
    elif source is None or label_column is None:
        return
    elif data.source.labels.written is not None:
        # The labels have a form of their own, such as lists, so each new cell is spelled out.
        rows = changes.index
        new_cells = _new_cells(data, changed=corrected.iloc[rows], places=data.origin[rows])
        _copy_column_by_column(source, folder / source.name, new_cells, file)
    else:
        # Each changed row gets the cell of an exemplar: a row that already has the new class.
        exemplars = _exemplars(data, corrected["label"])
        write_relabelled(
            source, folder / source.name, label_column, exemplars, file.sheet, file.encoding
        )


def _exemplars(data: Dataset, labels: pd.Series) -> dict[int, int | None]:
    """Returns, for each row whose class changes, a row whose label cell it should copy.

    Both are given by their place in the user's file. Copying a cell keeps the file's own spelling
    and type. None stands for an empty cell.
    """
    labels = labels.astype(object)
    names = labels.map(str).to_numpy()
    new_codes = np.where(labels.isna(), UNLABELLED, data.codes(names))

    # A class is copied from its first row or, better, from a row that spells it as it is named.
    codes, first_rows = np.unique(data.y, return_index=True)
    first_places = data.origin[first_rows]
    place_of_class: dict[int, int | None] = {}
    place_of_class.update(zip(codes.tolist(), first_places.tolist(), strict=True))
    place_of_class.update(_places_with_usual_spelling(data))
    place_of_class[UNLABELLED] = None

    changed_rows = np.flatnonzero(new_codes != data.y)
    return {int(data.origin[row]): place_of_class[new_codes[row]] for row in changed_rows}


def _places_with_usual_spelling(data: Dataset) -> dict[int, int]:
    """Returns, for each class, a row of the user's table that spells it as the class is named.

    The keys are the classes' numbers, and the values are places in that table.
    """
    if data.source.table is None:
        return {}
    table = data.source.table.read()
    cells = as_text(table[data.source.labels.column]).drop_duplicates()
    codes = pd.Index(data.classes).get_indexer(cells)  # It is -1 for any other spelling.
    is_class = codes >= 0
    places = cells.index[is_class]
    return dict(zip(codes[is_class].tolist(), places.tolist(), strict=True))


def _label_columns(written: WrittenLabels, corrected: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns the corrected cells of each column of labels, by the column's name in the source."""
    label_cells = corrected.iloc[:, 1:]  # The first column holds the ids.
    source_names = written.cells.columns
    return {name: label_cells.iloc[:, number] for number, name in enumerate(source_names)}


def _as_python(cell: object) -> object:
    """Turns a NumPy array into a list, and a NumPy scalar into a Python one."""
    return cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell


def _new_cells(
    data: Dataset, changed: pd.DataFrame, places: np.ndarray
) -> dict[str, dict[int, NewCell | None]]:
    """Returns the cells to write, by column and by place. None stands for an empty cell.

    `changed` holds the corrected rows that change, and `places` where they lie in the user's file.
    """
    written = data.source.labels.written
    assert written is not None and data.source.labels.column is not None
    if data.source.table is None:  # An array's row changes as a whole.
        label_cells = changed.iloc[:, 1:]  # The first column holds the ids.
        label_cells = label_cells.astype(object).fillna(np.nan)  # Each missing value becomes NaN.
        whole_rows = [NewCell(row) for row in label_cells.to_numpy().tolist()]
        return {data.source.labels.column: dict(zip(places.tolist(), whole_rows, strict=True))}

    by_column: dict[str, dict[int, NewCell | None]] = {}
    for name, cells in _label_columns(written, changed).items():
        old_values = map(_as_python, written.cells[name].loc[places])
        new_values = map(_as_python, cells)
        by_column[name] = {}
        for place, old, new in zip(places.tolist(), old_values, new_values, strict=True):
            if repr(old) != repr(new):  # Unlike ==, this takes NaN as equal to NaN.
                is_empty = not is_list(new) and pd.isna(new)
                by_column[name][place] = None if is_empty else NewCell(new)
    return by_column


def _copy_column_by_column(
    source: Path, target: Path, new_cells: dict[str, dict[int, NewCell | None]], file: SourceFile
) -> None:
    """Writes one copy for each column that holds labels, each from the copy before it."""
    target.parent.mkdir(exist_ok=True)
    # All that lies in the target's folder counts as an output, so the steps are kept outside it.
    beside_the_copies = target.parent.parent
    with tempfile.TemporaryDirectory(dir=beside_the_copies) as workspace:
        for step, (column, cells) in enumerate(new_cells.items(), start=1):
            is_last = step == len(new_cells)
            copy = target if is_last else Path(workspace, f"{step}-{source.name}")
            write_relabelled(source, copy, column, cells, file.sheet, file.encoding)
            source = copy


def _copy_with_consensus(
    folder: Path, data: Dataset, corrected: pd.DataFrame, votes: object
) -> None:
    """Writes a copy with an added column of consensus labels, for data that has only votes.

    It copies the data's own table if that is a file, and otherwise the file of `votes`.
    """
    labels = corrected["label"].astype(object).to_numpy()
    if data.source.file.path and data.source.table:
        source = data.source.file.path
        table = data.source.table.read()
        # The writer finds the table again by these names. In an export of Label Studio, the option
        # `label_column` names the question that was voted on.
        header = [*table.columns, str(data.options.get("label_column"))]
        places = data.origin
    elif isinstance(votes, str | os.PathLike) and not data.source.has_files:
        source = Path(votes).expanduser()
        header = list(HEADER)
        vote_ids = read_votes(votes).votes["id"]
        row_ids = pd.Index(data.ids.astype(str))
        rows = row_ids.get_indexer(vote_ids)  # The row of each vote, or -1 if it was not audited.
        is_audited = rows >= 0
        places = vote_ids.index[is_audited].to_numpy()
        labels = labels[rows[is_audited]]
    else:
        return
    label_type = int if data.integer_classes else str
    cells = {}  # By their place in the copied file.
    for place, label in zip(places.tolist(), labels, strict=True):
        if pd.notna(label):
            cells[place] = label_type(label)
    column = _free_column_name(header)
    file = data.source.file
    target = folder / source.name
    write_with_column(source, target, column, cells, header, file.sheet, encoding=file.encoding)


def _free_column_name(header: Collection[str]) -> str:
    """Returns the first of consensus_label, consensus_label_2 and so on that is not taken."""
    name = _CONSENSUS
    number = 1
    while name in header:
        number += 1
        name = f"{_CONSENSUS}_{number}"
    return name
