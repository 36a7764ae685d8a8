"""Cards: what the page shows of each row that a person checks.

A card has the row's content, its label, and the likeliest other label. It has nothing that would
tell a suspect from a row that was drawn at random.
"""

import functools
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.data.dataset import Dataset, originals
from noisyjax.data.images.thumbnails import pictures
from noisyjax.data.provenance import Votes
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.roles import UNSHOWN, Role
from noisyjax.review.column_order import ColumnOrder
from noisyjax.review.label_summary import ReviewedData
from noisyjax.scoring.evidence import Evidence

_MAX_COLUMNS = 60
_MAX_CELL_LENGTH = 300
_MAX_TEXT_LENGTH = 2000  # In a spreadsheet. A card has the whole text.
_MAX_VOTES = 100
_COMPARED_ROWS = 1000  # An array whose first rows are all alike is not shown.
_COUNTED_ROWS = 10_000  # The frequencies of a column's values are counted on this many rows.


class Cards:
    """Makes the cards of one data set's rows."""

    def __init__(self, reviewed: ReviewedData, is_new: np.ndarray) -> None:
        """`is_new` [N] marks the rows that have been added since the folder's earlier audit."""
        self._data = reviewed.data
        self._fingerprints = reviewed.fingerprints
        self._is_new = is_new

    @property
    def columns(self) -> list[str]:
        """The names of the columns whose cells a card has."""
        no_rows = np.zeros(0, int)
        return list(_cells(self._data, no_rows).columns)

    def of(self, rows: np.ndarray, evidence: Evidence) -> list[dict[str, Any]]:
        """Returns the cards of these rows, with the suggestions of this evidence."""
        if len(rows) == 0:
            return []
        data = self._data
        suggestions = data.task.names_of(evidence.suggestion[rows])
        fields: dict[str, list[Any]] = {
            "key": self._fingerprints.as_text(rows),
            "id": [str(row_id) for row_id in data.ids[rows]],
            "given": data.names(data.y[rows]).tolist(),
            "suggested": suggestions.tolist(),
            "isNew": self._is_new[rows].tolist(),
        }
        if self._column_order is not None:
            pairs = zip(data.y[rows], evidence.suggestion[rows], strict=True)
            fields["order"] = [
                self._column_order.between(given, suggested) for given, suggested in pairs
            ]
        if data.labels.unknown is not None:
            tags = np.array(data.task.output_names)
            unknown_masks = data.labels.unknown[rows]  # [rows, tags] bool
            fields["unknown"] = [tags[is_unknown].tolist() for is_unknown in unknown_masks]
        cards = row_views(data, rows)
        _add_fields(cards, fields)
        return cards

    @functools.cached_property
    def _column_order(self) -> ColumnOrder | None:
        """Which columns tell two classes apart, or None if there are no classes or no columns."""
        data = self._data
        classes = data.task.class_numbers(data.y)
        if classes is None or not self.columns:
            return None
        evenly_spaced = np.linspace(0, len(data.y) - 1, _COUNTED_ROWS).astype(int)
        counted_rows = np.unique(evenly_spaced)  # In a small table, `evenly_spaced` repeats rows.
        return ColumnOrder(
            table=_cells(data, counted_rows),
            labels=classes[counted_rows],
            class_count=len(data.classes),
        )


def row_views(data: Dataset, rows: np.ndarray) -> list[dict[str, Any]]:
    """Returns each row's content as a person should see it.

    That is a dict with those of `picture`, `cells`, `text` and `votes` that the data has.
    """
    fields: dict[str, list[Any]] = {}
    if _has_pictures(data):
        picture_of_row = pictures(originals(data), rows, data.source.images.grey_levels)
        fields["picture"] = [picture_of_row.get(row, "") for row in rows]
    elif len(rows):
        cells = _cells(data, rows).astype("str").fillna("")
        shortened = cells.map(lambda cell: cell[:_MAX_CELL_LENGTH])
        fields["cells"] = shortened.to_numpy().tolist()
    has_free_text = data.source.text_encoding is not None
    if has_free_text and data.source.table:
        source_rows = data.source.table.read().iloc[data.origin[rows]]
        fields["text"] = texts_of(data.name, source_rows, data.columns).tolist()
    if data.source.labels.votes:
        fields["votes"] = _votes_on(data.source.labels.votes, places=data.origin[rows].tolist())
    views: list[dict[str, Any]] = [{} for _ in rows]
    _add_fields(views, fields)
    return views


def examples_as_text(data: Dataset, rows: np.ndarray) -> list[str]:
    """Returns each row's text and cells in one line, for a spreadsheet. A picture has none."""
    if _has_pictures(data):
        return [""] * len(rows)
    columns = _cells(data, rows).columns
    lines = []
    for view in row_views(data, rows):
        parts = [view["text"][:_MAX_TEXT_LENGTH]] if "text" in view else []
        parts += [f"{name}: {cell}" for name, cell in zip(columns, view["cells"], strict=True)]
        line = " | ".join(parts)
        lines.append(" ".join(line.split()))  # Any run of white space becomes one blank.
    return lines


def _add_fields(records: list[dict[str, Any]], fields: dict[str, list[Any]]) -> None:
    """Gives each record its own value of each field."""
    for name, values in fields.items():
        for record, value in zip(records, values, strict=True):
            record[name] = value


def _votes_on(votes: Votes, places: list[int]) -> list[list[tuple[str, str]]]:
    """Returns the pairs of an annotator and a label for each of these rows of the source."""
    pairs: dict[int, list[tuple[str, str]]] = {place: [] for place in places}
    is_on_these_rows = np.isin(votes.places, places)
    for vote in np.flatnonzero(is_on_these_rows):
        annotator = votes.annotators[votes.annotator[vote]]
        label = votes.classes[votes.label[vote]]
        pairs[votes.places[vote]].append((annotator, label))
    return [pairs[place][:_MAX_VOTES] for place in places]


def _has_pictures(data: Dataset) -> bool:
    is_array_of_images = data.x.ndim == 4  # [N, H, W, C]
    return data.source.images.photos is not None or is_array_of_images


def _cells(data: Dataset, rows: np.ndarray) -> pd.DataFrame:
    """Returns the first columns worth showing: a table's own, or else an array's features."""
    no_columns = pd.DataFrame(index=range(len(rows)))
    if _has_pictures(data):
        return no_columns
    if data.source.table:
        hidden_roles = {Role.TEXT, *UNSHOWN}
        names = [column.name for column in data.columns if column.role not in hidden_roles]
        source_rows = data.source.table.read().iloc[data.origin[rows]]
        return source_rows[names[:_MAX_COLUMNS]]
    is_only_a_summary = data.source.sparse is not None  # `data.x` then condenses a sparse matrix.
    first_rows = data.x[:_COMPARED_ROWS][:, :_MAX_COLUMNS]
    are_all_alike = (first_rows == first_rows[0]).all()
    if is_only_a_summary or are_all_alike:
        return no_columns
    return pd.DataFrame(data.x[rows][:, :_MAX_COLUMNS]).add_prefix("x")
