"""Columns through which a model can look a label up, and so confirm a wrong one.

A patient's id tells the labels of that patient's other visits, a date those of the days around it,
and a column that was filled in from the label tells the label itself. Yet any of them may be an
honest feature, and the data cannot say which. So the audit judges the labels twice: with every
column, and then without these and with their groups held out together.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset, with_source
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.tables.cells import as_text
from noisyjax.data.tables.columns import is_id_name
from noisyjax.data.tables.roles import BARRED, Role
from noisyjax.scoring.calibration import with_share
from noisyjax.scoring.evidence import Evidence

_FEWEST_CHANGES = 12  # Where chance gives fewer changes of label, their absence shows nothing.
_MOST_CELLS, _FEWEST_SAMPLED = 2**23, 20_000
# How often the label may change between neighbours, as a share of what chance would give:
_READ_OFF = 0.02  # in any column,
_RELATED = 0.75  # and in an id or a time.
_GROUPS = 25  # Folds need at least so many groups, and time is cut into so many stretches.


class Leak(NamedTuple):
    """One such column."""

    name: str
    changes: float  # Of label between its neighbours, as a share of what chance would give.
    groups: np.ndarray | None  # [N]: its equal values or stretches of time, if they make folds.


def find_leaks(data: Dataset, groups: np.ndarray) -> list[Leak]:
    """The most telling first. One row stands for each of the `groups`, which share a fold."""
    rows = np.flatnonzero((data.y != UNLABELLED) & ~pd.Series(groups).duplicated())
    most = max(_MOST_CELLS // max(len(data.columns), 1), _FEWEST_SAMPLED)
    rows = rows[shuffled(0, Stream.ROWS, len(rows))[:most]]
    y, found = data.y[rows], []
    for name, values, is_time in _columns(data):
        order = np.argsort(values[rows], kind="stable")[: np.isfinite(values[rows]).sum()]
        differs, tied = np.diff(y[order]) != 0, np.diff(values[rows][order]) == 0
        within, along = _against_chance(differs[tied], y), _against_chance(differs, y)
        if is_time and along <= _RELATED:
            found.append(Leak(name, along, _as_groups(_stretches(values))))
        elif (is_id_name(name) and within <= _RELATED) or (
            within <= _READ_OFF and tied.sum() >= len(y) / 2
        ):
            found.append(Leak(name, within, _as_groups(values)))
        elif len(order) >= len(y) / 2:
            borders = np.flatnonzero(differs)[: len(np.unique(y)) - 1]  # No order can avoid these.
            if _against_chance(np.delete(differs, borders), y) <= _READ_OFF:
                found.append(Leak(name, along, None))
    return sorted(found, key=lambda leak: (not is_id_name(leak.name), leak.changes))


def _columns(data: Dataset) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each feature, and each column that is named like an id: its values, and if they are times."""
    start, read = 0, set()
    for column in filter(lambda column: column.width, data.columns):
        own = data.x[:][:, start : (start := start + column.width)]
        if column.role != Role.CATEGORY and not is_id_name(column.name):
            read.add(column.name)
            counts_up = (np.diff(own[:, 0]) >= 0).all() and _as_groups(own[:, 0]) is not None
            yield column.name, own[:, 0], column.role == Role.DATE or bool(counts_up)
    if data.source.table is None:
        return
    table = data.source.table()
    features = {c.name for c in data.columns if c.role not in BARRED and c.role != Role.TEXT}
    for name in table.columns.difference(
        [*read, *(c.name for c in data.columns if c.role == Role.LABEL), data.source.label_column],
        sort=False,
    ):
        if name in features or is_id_name(name):
            codes = pd.factorize(as_text(table[name].iloc[data.origin]))[0]
            # Text has no order, and that of its first appearance may be the order of the labels.
            scrambled = shuffled(0, Stream.ROWS, codes.max() + 2)[codes]
            yield name, np.where(codes < 0, np.nan, scrambled), False


def _against_chance(differs: np.ndarray, labels: np.ndarray) -> float:
    shares = np.bincount(labels) / len(labels)
    by_chance = (1 - shares @ shares) * len(differs)
    # With a margin of chance, the looser of the two limits is not met by luck.
    is_luck = by_chance < _FEWEST_CHANGES or differs.sum() > by_chance - 3 * np.sqrt(by_chance)
    return 1.0 if is_luck else float(differs.sum() / by_chance)


def _stretches(times: np.ndarray) -> np.ndarray:
    return np.ceil(pd.Series(times).rank(pct=True).to_numpy() * _GROUPS)


def _as_groups(values: np.ndarray) -> np.ndarray | None:
    groups = pd.factorize(values)[0]
    return groups if groups.max() + 1 >= _GROUPS / 2 else None


def grouping(leaks: list[Leak]) -> str | None:
    """The name of the one whose groups are held out together."""
    return next((leak.name for leak in leaks if leak.groups is not None), None)


def without_leaks(data: Dataset, leaks: list[Leak]) -> Dataset:
    """Those columns made constant, so that the same models and compiled programs still fit."""
    names = [leak.name for leak in leaks]
    blank = np.repeat([c.name in names for c in data.columns], [c.width for c in data.columns])
    if blank.any():
        x = data.x[:].copy()
        x[:, np.flatnonzero(blank)] = 0
        data = dataclasses.replace(data, x=x)
    assert data.source.table is not None
    table = data.source.table()
    constant = {name: table[name].dropna().iloc[0] for name in names}
    return with_source(data, table=functools.partial(table.assign, **constant))


def either(whole: Evidence, without: Evidence) -> Evidence:
    """A label is as suspect as either judgement makes it: with every column, or without leaks."""
    if not without.informative:
        return whole
    one, other = (with_share(side.log_odds, side.share) for side in (whole, without))
    return whole._replace(
        log_odds=np.maximum(one, other),
        rival=np.where(other > one, without.rival, whole.rival),
        p_rival=np.where(
            whole.rival == without.rival, np.minimum(whole.p_rival, without.p_rival), 0
        ),
        share=max(whole.share, without.share),
        informative=True,
    )
