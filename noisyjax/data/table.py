"""A table, from a file or a data frame, as a data set."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from noisyjax.data.columns import Cells, Column, as_text, describe, encode_columns
from noisyjax.data.dataset import Dataset, relabel, with_ids, with_source
from noisyjax.data.delimited import read_csv
from noisyjax.data.labels import check_discrete
from noisyjax.data.names import LABEL_NAMES, find
from noisyjax.data.numbers import to_numbers
from noisyjax.data.spreadsheet import unguarded
from noisyjax.data.strays import find_strays, repeated_headers, stray_note
from noisyjax.errors import InputError, listing
from noisyjax.memory import check_size

MAX_COLUMNS = 10_000
LABEL_ROLE, ID_ROLE = "it is the label", "it holds the ids"
_FEWEST_FOR_COPY = 20  # In fewer rows, a feature may match the label by chance.


def read_parquet(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """A Parquet file's columns, in their own types."""
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(str(path), 8 * file.metadata.num_rows * file.metadata.num_columns, 2.5)
            table = file.read()
        # NumPy has no missing integer, so pandas would make floats of these and lose digits.
        gapped = {
            key: pd.arrays.ArrowExtensionArray(column)
            for key, column in zip(table.column_names, table.columns, strict=True)
            if pa.types.is_integer(column.type) and column.null_count
        }
        frame = table.to_pandas(self_destruct=True, split_blocks=True)
        if frame.index.name in gapped:
            frame = frame.reset_index()
        return frame.assign(**{key: cells for key, cells in gapped.items() if key in frame})
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a Parquet file: {error}") from error


# Each takes a path and some names, one of which the header is expected to have.
TABLE_READERS: dict[str, Callable[[Path, Collection[str]], pd.DataFrame]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_csv),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
}


def read_table(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """A table by its file's suffix. An unknown one is taken for CSV."""
    return tidy(str(path), TABLE_READERS.get(path.suffix.lower(), read_csv)(path, expected))


def read_list(
    source: str | os.PathLike[str] | pd.DataFrame, name: str, expected: Collection[str]
) -> pd.DataFrame:
    """A table about the data, such as its verified rows. It may be several exports, joined."""
    if isinstance(source, pd.DataFrame):
        frame = tidy(name, source)
    else:
        frame = read_table(Path(source).expanduser(), expected)
    return frame.drop(index=repeated_headers(frame))


def without_guards(frame: pd.DataFrame) -> pd.DataFrame:
    """Takes off the apostrophes that our own CSV files put before formulas."""
    text = (key for key in frame if pd.api.types.is_string_dtype(frame[key]))
    marked = [key for key in text if frame[key].str.startswith("'").any()]
    cells = {key: frame[key].astype("str").map(unguarded, "ignore") for key in marked}
    return frame.assign(**cells).rename(columns=unguarded)


def tidy(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with distinct column names as text, and a named index as a column."""
    if frame.shape[1] > MAX_COLUMNS:
        raise InputError(
            f"{name} has {frame.shape[1]:,} columns, past the limit of {MAX_COLUMNS:,}. "
            "Give so many features as an array."
        )
    frame = frame.reset_index(drop=frame.index.name in (None, *frame.columns))
    names = pd.Index([str(n).strip() or f"Unnamed: {i}" for i, n in enumerate(frame.columns)])
    if names.has_duplicates:
        raise InputError(f"{name} has two columns called {names[names.duplicated()][0]!r}.")
    if frame.empty:
        raise InputError(f"{name} has no rows.")
    return _spread_lists(_without_arrow_types(frame.set_axis(names, axis=1)))


def _without_arrow_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Text and integers may stay in Arrow's types. Pandas lacks operations on the others."""
    plain = {
        key: pa.array(frame[key]).to_pandas().set_axis(frame.index)
        for key, kind in frame.dtypes.items()
        if isinstance(kind, pd.ArrowDtype)
        and not (pa.types.is_string(kind.pyarrow_dtype) or kind.kind in "iu")
    }
    return frame.assign(**plain) if plain else frame


def _spread_lists(frame: pd.DataFrame) -> pd.DataFrame:
    """A column of equally long lists of numbers, such as embeddings, becomes a column for each."""
    for key in frame.columns[frame.dtypes == np.dtype(object)]:
        filled = frame[key].dropna()
        if len(filled) and isinstance(filled.iloc[0], list | np.ndarray):
            with contextlib.suppress(TypeError, ValueError):
                spread = pd.DataFrame(np.stack(filled).astype(np.float32), filled.index)
                frame = frame.drop(columns=key).join(spread.add_prefix(f"{key} "))
    return frame


def from_table(
    name: str,
    frame: pd.DataFrame,
    label_column: str | None,
    clean_column: str | None,
    id_column: str | None,
    *,
    features: bool = True,
) -> Dataset:
    """Every column but the labels and the ids may become features. `frame` must be tidy."""

    def column(*names: str) -> str:
        if found := find(name, frame.columns, *names):
            return found
        raise InputError(
            f"{name} has no column {' or '.join(names)}. Its columns: "
            f"{listing(frame.columns, 20, last=3)}."
            + (" Name the labels with label_column." if names == LABEL_NAMES else "")
        )

    clean = column(clean_column) if clean_column else None
    own = next(filter(None, (find(name, frame.columns, key) for key in LABEL_NAMES)), None)
    label = column(label_column) if label_column else own or clean or column(*LABEL_NAMES)
    ids = column(id_column) if id_column else find(name, frame.columns, "id")
    strays, origin = find_strays(name, frame, label), np.arange(len(frame))
    if strays:
        frame, origin = frame.drop(index=list(strays)), np.delete(origin, list(strays))
    roles = {ids: ID_ROLE, clean: "it holds the true labels", label: LABEL_ROLE}
    if own and own not in roles and own.casefold() != "y":  # A y may well be a coordinate.
        roles[own] = "it is another label"

    for key in frame.columns.difference(list(filter(None, roles))):
        if not features:
            roles[key] = "the images are the features"
        elif _is_copy(frame[key], frame[label]):
            roles[key] = "it is a copy of the label"

    y, order = _labels(f"Column {label!r} of {name}", frame[label])
    cells = Cells(name, frame[[key for key in frame if key not in roles]])
    columns = tuple(
        Column(key, "unused", roles[key]) if key in roles else describe(cells, key) for key in frame
    )
    check_size(f"{name}, as features,", 4 * len(frame) * sum(c.width for c in columns), 2)
    x = encode_columns(name, frame, columns)
    data = Dataset.from_arrays(
        x if x.size else np.zeros(len(x)),
        y,
        noisy=bool(label_column),
        y_clean=_labels(f"Column {clean!r} of {name}", frame[clean])[0] if clean else None,
        name=name,
    )
    if order.keys() >= set(data.classes):
        data = relabel(data, sorted(data.classes, key=order.__getitem__))
    notes = [stray_note(name, strays)] * bool(strays) + [*data.source.notes]
    data = dataclasses.replace(data, columns=columns, origin=origin)
    data = with_source(data, label_column=label, notes=notes)
    return with_ids(data, f"Column {ids!r} of {name}", frame[ids]) if ids else data


def _is_copy(cells: pd.Series, labels: pd.Series) -> bool:
    """Whether a column sorts the rows exactly as the labels do, under whatever names."""
    return len(labels) >= _FEWEST_FOR_COPY and all(
        np.array_equal(*(pd.factorize(as_text(side.iloc[:rows]))[0] for side in (cells, labels)))
        for rows in (200, None)  # The top rules out most columns.
    )


def _labels(what: str, cells: pd.Series) -> tuple[np.ndarray, dict[str, float]]:
    """The labels as they are spelled and, if all are numbers, the value of each."""
    if pd.api.types.infer_dtype(cells) not in ("string", "categorical"):
        return cells.to_numpy(object), {}
    text = as_text(cells)
    spelled = pd.Series(text.dropna().unique())
    values = to_numbers(what, spelled, {","} if spelled.str.contains(",").any() else {"."})
    no_number = spelled.str.lower() == "nan"
    if (np.isnan(values) & ~no_number).any() or no_number.all():
        return text.to_numpy(object), {}
    fractional = bool((values[~no_number] % 1).any())
    check_discrete(what, spelled.tolist(), len(text), fractional)
    text = text.mask(text.isin(spelled[no_number]))
    if spelled[~no_number].str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
        return text.astype("Int64").to_numpy(object), {}
    return text.to_numpy(object), dict(zip(spelled, values, strict=True))
