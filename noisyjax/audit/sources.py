"""Where the wrong labels come from: the table of sources, and columns in which suspects gather."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.audit.steps import Decisions
from noisyjax.data.dataset import Dataset
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.roles import Role
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sources import stand_out
from noisyjax.tasks.base import NO_CLASS_CELL, NO_TAGS_CELL

# How many times the other rows' share is worth a mention. A feature needs more than a source,
# since rows that are hard to predict gather in its values too.
_RATIO_OF_POOR_SOURCE = 1.5
_RATIO_OF_GATHERING = 2.5
_MOST_VALUES = 50  # A column with more distinct values among its first rows is not searched.
_FIRST_ROWS = 1000
_SEARCHED_ROLES = {Role.CATEGORY, Role.NUMBER, Role.IGNORED, Role.GROUP, Role.BESIDE_IMAGES}


class Gathering(NamedTuple):
    """One value of a column, whose rows are flagged far more often than the others."""

    column: str
    value: str
    rows: int
    flagged_share: float
    others_flagged_share: float


def source_table(data: Dataset, evidence: Evidence, decisions: Decisions) -> pd.DataFrame | None:
    """Returns `sources.csv`, with the highest share first, or None if no source is given."""
    labellers = data.source.rows.labellers
    if labellers is None or data.labels.source is None:
        return None
    verdict = decisions.verdict
    is_judged = np.isfinite(verdict.p_wrong)
    source = data.labels.source[is_judged]
    p_wrong = verdict.p_wrong[is_judged]

    rows = pd.DataFrame({"p_wrong": p_wrong, "flagged": verdict.flagged[is_judged]})
    table = rows.groupby(source).agg(
        rows=("p_wrong", "size"), flagged=("flagged", "sum"), noise_rate=("p_wrong", "mean")
    )
    present = table.index.to_numpy()  # The numbers of the sources that have a judged row.
    table.insert(0, "source", labellers.names[present])
    is_poor = stand_out(p_wrong, source, _RATIO_OF_POOR_SOURCE)
    table["poor"] = is_poor[present].astype(int)
    for name, values in evidence.source_columns.items():
        table[name] = values[present]
    if data.task.repeating_labels(data.y) is not None:  # Among numbers, hardly any change repeats.
        table["confusion"] = pd.Series(_confusion_by_source(data, decisions), dtype="str")
    return table.sort_values("noise_rate", ascending=False, kind="stable", ignore_index=True)


def count_changes(data: Dataset, decisions: Decisions, rows: np.ndarray) -> collections.Counter:
    """Counts the changes that the flags suggest in these rows. Ties go by the changes' names."""
    is_changed = decisions.verdict.flagged[rows] & (decisions.suggested[rows] != NO_CLASS_CELL)
    changed_rows = rows[is_changed]
    old_labels = data.names(data.y[changed_rows])
    new_labels = decisions.suggested[changed_rows]
    changes = [data.task.change(old, new) for old, new in zip(old_labels, new_labels, strict=True)]
    return collections.Counter(sorted(changes))  # `most_common` keeps this order among ties.


def _confusion_by_source(data: Dataset, decisions: Decisions) -> dict[int, str]:
    """Returns, by the number of a source, the change that its flags most often suggest."""
    assert data.labels.source is not None
    flagged_rows = pd.Series(np.flatnonzero(decisions.verdict.flagged))
    confusions = {}
    for source, rows in flagged_rows.groupby(data.labels.source[flagged_rows]):
        changes = count_changes(data, decisions, rows.to_numpy())
        if changes:
            commonest_change, _ = changes.most_common(1)[0]
            given, suggested = commonest_change
            confusions[source] = f"{given or NO_TAGS_CELL} in place of {suggested or NO_TAGS_CELL}"
    return confusions


def find_gathering(data: Dataset, flagged: np.ndarray) -> Gathering | None:
    """Returns a value of a column whose rows are flagged far more often than the others, or None.

    Of several, it is the one with the most flags beyond what the other rows' share would give.
    """
    if data.source.table is None or not flagged.any():
        return None
    is_labelled = data.labels.is_labelled
    flags = flagged[is_labelled].astype(float)
    columns = dict(_columns_of_few_values(data))
    gatherings = []
    for name, cells in columns.items():
        # `value_of_row` indexes the distinct `values`, among which an empty cell counts too.
        value_of_row, values = pd.factorize(cells[is_labelled], use_na_sentinel=False)
        # The more columns are searched, the stricter the test, to keep false alarms rare.
        has_many_flags = stand_out(flags, value_of_row, _RATIO_OF_GATHERING, searches=len(columns))
        for number in np.flatnonzero(has_many_flags):
            has_value = value_of_row == number
            is_minority = has_value.mean() < 0.5
            if is_minority:
                value = "" if pd.isna(values[number]) else values[number]
                gatherings.append(
                    Gathering(
                        column=name,
                        value=value,
                        rows=int(has_value.sum()),
                        flagged_share=flags[has_value].mean(),
                        others_flagged_share=flags[~has_value].mean(),
                    )
                )

    def surplus_flags(gathering: Gathering) -> float:
        return gathering.rows * (gathering.flagged_share - gathering.others_flagged_share)

    return max(gatherings, key=surplus_flags, default=None)


def _columns_of_few_values(data: Dataset) -> Iterator[tuple[str, pd.Series]]:
    """Yields the name and the N cells of each column that might say who gave a label."""
    assert data.source.table is not None
    names = {column.name for column in data.columns if column.role in _SEARCHED_ROLES}
    if not names:  # A table of nothing but text need not be read again.
        return
    for name, cells in data.source.table.read().items():
        if name not in names:
            continue
        first_cells = as_text(cells.iloc[data.origin[:_FIRST_ROWS]])
        if first_cells.nunique() <= _MOST_VALUES:
            yield name, as_text(cells.iloc[data.origin])
