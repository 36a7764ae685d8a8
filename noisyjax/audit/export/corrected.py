"""The way back: the user's table or arrays under corrected labels."""

from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset
from noisyjax.data.formats.copies import write_relabelled
from noisyjax.data.tables.cells import as_text


def corrected_table(data: Dataset, corrected: pd.DataFrame) -> pd.DataFrame:
    """The whole table that the data came from, with new labels. For arrays, `corrected` itself."""
    if data.source.table is None:
        return corrected
    table, key = data.source.table(), data.source.label_column
    labels = table[key].to_numpy(object, copy=True) if key else np.full(len(table), None)
    labels[data.origin] = corrected["label"].to_numpy(object)
    key = key or ("consensus_label" if "label" in table and not data.source.has_files else "label")
    return table.assign(**{key: labels})


def write_copy(folder: Path, data: Dataset, corrected: pd.DataFrame) -> None:
    """Copies the file that the data came from, if one did, and changes nothing but its labels."""
    if (source := data.source.path) is None or (label := data.source.label_column) is None:
        return
    names = corrected["label"].astype(object)
    new = np.where(names.isna(), -1, pd.Index(data.classes).get_indexer(names.map(str)))
    donor: dict[int, int | None] = dict(
        zip(data.y[::-1].tolist(), data.origin[::-1].tolist(), strict=True)
    )
    donor |= dict(zip(*_usual_spellings(data), strict=True)) | {-1: None}
    donors = {int(data.origin[row]): donor[new[row]] for row in np.flatnonzero(new != data.y)}
    write_relabelled(source, folder / source.name, label, donors, data.source.sheet)


def _usual_spellings(data: Dataset) -> tuple[list[int], list[int]]:
    """The classes of a table, and for each a row that spells it as the class is named."""
    if data.source.table is None:
        return [], []
    cells = as_text(data.source.table()[data.source.label_column]).drop_duplicates()
    places = pd.Index(data.classes).get_indexer(cells)
    return places[places >= 0].tolist(), cells.index[places >= 0].tolist()
