"""A table as a data set: which column plays which role.

Throughout, `name` is what messages call the table.
"""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.dataset import (
    Dataset,
    GivenLabels,
    checked_ids,
    labelled_dataset,
    with_label_source,
    with_source,
)
from noisyjax.data.input_arrays import as_inputs
from noisyjax.data.labels.columns import cells_of_table
from noisyjax.data.labels.labellers import read_labellers
from noisyjax.data.labels.unsupported import check_supported
from noisyjax.data.names import LABEL_NAMES, find
from noisyjax.data.provenance import RowNames
from noisyjax.data.streamed import Stored
from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.columns import describe, is_id_name, is_prose
from noisyjax.data.tables.features import encode_columns
from noisyjax.data.tables.non_data_rows import find_non_data_rows, non_data_note
from noisyjax.data.tables.roles import FEATURES, Column, Role
from noisyjax.errors import InputError, listing
from noisyjax.memory import check_size

_FEWEST_ROWS = 20  # In fewer rows, a column may match the label, or be unique, by chance.
_FIRST_LOOK = 200  # So many rows at the top of a column answer most questions about it.
_LONG_TEXT = 25  # Characters. Shorter phrases are more often names.


class NamedColumns(NamedTuple):
    """What the user has said of a table's columns."""

    label: str | None = None  # One name, or several between commas.
    clean: str | None = None
    id: str | None = None
    text: Sequence[str] = ()
    ignored: Sequence[str] = ()
    annotators: Sequence[str] = ()
    group: str | None = None
    source: str | None = None
    has_votes: bool = False  # Then the table needs no labels.
    task: str | None = None


class _SpecialColumns(NamedTuple):
    """The columns that the user has named or that go by their name, as the table spells them."""

    labels: list[str]  # It is empty if there are only votes.
    usual_label: str | None  # The one called label or y, whether or not it is used.
    clean: str | None
    id: str | None
    group: str | None
    source: str | None
    voters: list[str]
    texts: list[str]
    ignored: list[str]


def find_column(name: str, frame: pd.DataFrame, *names: str) -> str:
    """Returns the column that has one of these names. Refuses a table that has none."""
    column = find(name, frame.columns, *names)
    if column:
        return column
    message = (
        f"{name} has no column {' or '.join(names)}. Its columns: "
        f"{listing(frame.columns, 20, last=3)}."
    )
    if names == LABEL_NAMES:
        message += " Name the labels with label_column."
    raise InputError(message)


def from_table(
    name: str, frame: pd.DataFrame, named: NamedColumns, *, features: bool = True
) -> Dataset:
    """Makes a data set of a tidy frame. Every column but the labels and the ids may be a feature.

    Without `features` none is, because the rows stand for images.
    """
    special = _find_special_columns(name, frame, named)
    # Groups and labellers go by a row's place in the source, so they are read before any row goes.
    groups = None
    if special.group is not None:
        groups, _ = pd.factorize(as_text(frame[special.group]))
    labellers = None
    if special.source is not None:
        labellers = read_labellers(frame[special.source])
    frame, notes = _without_non_data_rows(name, frame, special)

    id_column = special.id
    if id_column is None:
        id_column = _guess_id_column(frame, special)
    ids = np.arange(len(frame))
    if id_column is not None:
        ids = checked_ids(f"Column {id_column!r} of {name}", frame[id_column], len(frame))

    roles = _roles(name, frame, special._replace(id=id_column), features=features)
    labels = _given_labels(name, frame, special, named, ids)
    columns = _describe_columns(name, frame, roles, special.texts)
    x = _features(name, frame.drop(columns=[*roles, *special.texts]), columns)
    if labels is None:
        data = Dataset.from_arrays(x, np.zeros(len(frame), int), name=name)  # Votes replace them.
    else:
        data = labelled_dataset(name, x, labels)

    data = dataclasses.replace(data, ids=ids, origin=frame.index.to_numpy(), columns=columns)
    label_column = ",".join(special.labels) if special.labels else None
    data = with_label_source(data, column=label_column, voters=special.voters)
    guessed_ids = id_column != special.id
    rows = RowNames(groups=groups, labellers=labellers, guessed_ids=guessed_ids)
    return with_source(data, rows=rows, notes=[*notes, *data.source.notes])


def _find_special_columns(name: str, frame: pd.DataFrame, named: NamedColumns) -> _SpecialColumns:
    """Returns how the table spells the columns that the user named, and its labels and ids."""

    def optional(column: str | None) -> str | None:
        return find_column(name, frame, column) if column else None

    def several(columns: Sequence[str]) -> list[str]:
        return [find_column(name, frame, column) for column in columns]

    clean = optional(named.clean)
    usual_label = _usual_label_column(name, frame)
    if named.label:
        # Commas part the names of several columns, unless one column has that whole name.
        is_one_name = find(name, frame.columns, named.label) is not None
        label_names = [named.label] if is_one_name else named.label.split(",")
        labels = several(label_names)
    elif named.has_votes:
        labels = []
    else:
        labels = [_default_label_column(name, frame, usual_label, clean)]
    labels = list(dict.fromkeys(labels))
    if labels:
        check_supported(_columns_in_words(name, labels), frame[labels[0]], frame)

    group = optional(named.group)
    if group in labels:
        raise InputError(f"Column {group!r} of {name} holds the labels, and cannot name groups.")
    source = optional(named.source)
    if source in labels:
        raise InputError(f"Column {source!r} of {name} holds the labels, and cannot name sources.")
    id_column = optional(named.id)
    if id_column is None:
        other_columns = [column for column in frame if column not in (group, source)]
        id_column = find(name, other_columns, "id")
    return _SpecialColumns(
        labels=labels,
        usual_label=usual_label,
        clean=clean,
        id=id_column,
        group=group,
        source=source,
        voters=list(dict.fromkeys(several(named.annotators))),
        texts=several(named.text),
        ignored=several(named.ignored),
    )


def _columns_in_words(name: str, columns: Sequence[str]) -> str:
    """Returns what messages call these columns."""
    return f"Column {','.join(columns)!r} of {name}"


def _usual_label_column(name: str, frame: pd.DataFrame) -> str | None:
    for label_name in LABEL_NAMES:
        column = find(name, frame.columns, label_name)
        if column is not None:
            return column
    return None


def _default_label_column(
    name: str, frame: pd.DataFrame, usual_label: str | None, clean: str | None
) -> str:
    """Returns the labels of a table for which the user has named none, or refuses it."""
    if usual_label is not None:
        return usual_label
    if clean is not None:
        return clean

    # The table has no labels, and is refused. Naming a column would not help if it held token
    # labels, so that is said first.
    for column in frame.select_dtypes(object):
        text = as_text(frame[column].head(100))
        if text.str.contains(r"^\[.*'B-").any():  # Such as ['O', 'B-PER'].
            check_supported(_columns_in_words(name, [column]), frame[column], frame)
    return find_column(name, frame, *LABEL_NAMES)  # It raises, with the list of columns.


def _without_non_data_rows(
    name: str, frame: pd.DataFrame, special: _SpecialColumns
) -> tuple[pd.DataFrame, list[str]]:
    """Drops totals, remarks and the like. The other rows keep their index. Also returns notes."""
    has_column_for_each_tag = len(special.labels) > 1
    if has_column_for_each_tag:  # A row of totals would sum their ticks, as it would sum votes.
        non_data = find_non_data_rows(name, frame, label=None, answer_columns=special.labels)
    else:
        label = special.labels[0] if special.labels else None
        non_data = find_non_data_rows(name, frame, label, answer_columns=special.voters)
    if not non_data:
        return frame, []
    return frame.drop(index=list(non_data)), [non_data_note(name, non_data)]


def _guess_id_column(frame: pd.DataFrame, special: _SpecialColumns) -> str | None:
    """Returns the first column that is named like an id, and has a different value in each row."""
    if len(frame) < _FEWEST_ROWS:
        return None
    taken = {special.clean, special.group, special.source}
    taken.update(special.labels, special.voters, special.texts, special.ignored)
    for column in frame:
        if column in taken or not is_id_name(column):
            continue
        text = as_text(frame[column])
        has_fractions = text.str.fullmatch(r"-?\d*\.\d+").any()  # Such as 0.5 or -.25.
        if text.is_unique and not text.hasnans and not has_fractions:
            return column
    return None


def _roles(
    name: str, frame: pd.DataFrame, special: _SpecialColumns, *, features: bool
) -> dict[str, Role]:
    """Returns the role of each column that is no feature. Of two roles, the later one holds."""
    roles = dict.fromkeys(special.ignored, Role.IGNORED)
    roles.update(dict.fromkeys(special.voters, Role.VOTES))
    single_columns = {
        Role.GROUP: special.group,
        Role.SOURCE: special.source,
        Role.ID: special.id,
        Role.TRUE_LABEL: special.clean,
    }
    for role, named_column in single_columns.items():
        if named_column is not None:
            roles[named_column] = role
    roles.update(dict.fromkeys(special.labels, Role.LABEL))
    # If the user names other labels, a column called label could give them away, and is no feature.
    # One called y stays a feature, since it may well be a coordinate.
    if special.usual_label is not None and special.usual_label.casefold() != "y":
        roles.setdefault(special.usual_label, Role.OTHER_LABEL)

    for column in special.texts:
        if column in roles:
            raise InputError(
                f"{_columns_in_words(name, [column])} cannot be text: its role is {roles[column]}."
            )
    for column in _other_columns(frame, [*roles, *special.texts]):
        if not features:
            roles[column] = Role.BESIDE_IMAGES
        elif len(special.labels) == 1 and _is_copy(frame[column], frame[special.labels[0]]):
            roles[column] = Role.LABEL_COPY
    return roles


def _other_columns(frame: pd.DataFrame, taken: Collection[str]) -> list[str]:
    taken = set(taken)
    return [column for column in frame if column not in taken]


def _is_copy(cells: pd.Series, labels: pd.Series) -> bool:
    """Tests whether a column groups the rows exactly as the labels do, under whatever names."""

    def agree_in_top(rows: int) -> bool:
        cell_codes, _ = pd.factorize(as_text(cells.iloc[:rows]))
        label_codes, _ = pd.factorize(as_text(labels.iloc[:rows]))
        return np.array_equal(cell_codes, label_codes)

    if len(labels) < _FEWEST_ROWS:
        return False
    # Most columns already differ in their first rows, which spares reading the rest.
    return agree_in_top(_FIRST_LOOK) and agree_in_top(len(labels))


def _given_labels(
    name: str, frame: pd.DataFrame, special: _SpecialColumns, named: NamedColumns, ids: np.ndarray
) -> GivenLabels | None:
    """Returns the columns of labels for a task to read, or None if there are only votes."""
    if not special.labels:
        return None
    what = _columns_in_words(name, special.labels)
    if all(_is_empty(frame[column]) for column in special.labels):
        raise InputError(f"{what} is empty in every row. Name another with label_column.")

    originals = {"y": frame[special.labels[0]]}
    other_cells = {}
    if special.clean is not None:
        originals["y_clean"] = frame[special.clean]
        clean = [special.clean]
        other_cells["y_clean"] = cells_of_table(_columns_in_words(name, clean), frame, clean, ids)
    return GivenLabels(
        frame=frame[special.labels],
        cells=cells_of_table(what, frame, special.labels, ids),
        other_cells=other_cells,
        originals=originals,
        task_name=named.task,
        are_noisy=bool(named.label),  # Labels count as noisy only if the user names their column.
    )


def _is_empty(cells: pd.Series) -> bool:
    if as_text(cells.iloc[:_FIRST_LOOK]).notna().any():  # That spares reading the whole column.
        return False
    return bool(as_text(cells).isna().all())


def _describe_columns(
    name: str, frame: pd.DataFrame, roles: dict[str, Role], texts: Sequence[str]
) -> tuple[Column, ...]:
    """Returns how each column is used. Free text is used if it is named, or if nothing else is."""
    candidates = _other_columns(frame, [*roles, *texts])
    cells = Cells(name, frame[candidates])
    described = {column: describe(cells, column) for column in candidates}

    prose = []
    for column in candidates:
        role = described[column].role
        may_be_text = role == Role.CATEGORY or role not in FEATURES
        if may_be_text and is_prose(frame[column]):
            prose.append(column)
    feature_counts = [described[column].width for column in candidates if column not in prose]
    has_other_features = any(feature_counts)
    if not texts and not has_other_features:
        texts = prose

    # Long prose gets a hint. Where it is used as text after all, its description is replaced below.
    for column in prose:
        first_cells = as_text(frame[column].head(1000))
        if first_cells.str.len().mean() >= _LONG_TEXT:
            hint = (
                f"Column {column!r} looks like free text. To use it as such, give it as "
                "text_column."
            )
            described[column] = dataclasses.replace(described[column], warning=hint)
    described.update({column: Column(column, Role.TEXT) for column in texts})
    described.update({column: Column(column, role) for column, role in roles.items()})
    return tuple(described[column] for column in frame)


def _features(name: str, frame: pd.DataFrame, columns: tuple[Column, ...]) -> Stored:
    """Returns the inputs [N, features]. A table that has no feature gets a single one of zeros."""
    width = sum(column.width for column in columns)
    float32_bytes = 4 * len(frame) * width
    check_size(f"{name}, as features,", float32_bytes, copies=2)
    x = encode_columns(name, frame, columns).x
    if x.size == 0:
        x = np.zeros(len(x))
    return as_inputs(f"x of {name}", x)
