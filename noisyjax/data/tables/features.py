"""From a table's cells to a network's features, in training and for new rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.data.tables.categories import TRUTH, find_categories
from noisyjax.data.tables.cells import Cells, as_text
from noisyjax.data.tables.dates import (
    in_utc,
    order_marks,
    phases,
    starts_with_year,
    to_days,
    usual_order,
)
from noisyjax.data.tables.numbers import has_per_cent, stands_for_missing
from noisyjax.data.tables.roles import Column, Role
from noisyjax.data.tables.times import SECONDS_A_DAY, to_seconds

_SHOWN_CHARACTERS = 40

Faults = dict[str, np.ndarray]  # For each thing that can be wrong with a cell, [N] bool.


class Features(NamedTuple):
    """A table as a network takes it."""

    x: np.ndarray  # [N, D] float32.
    problems: dict[int, str]  # By row: its cells that are new, unreadable or ambiguous.


def encode_columns(name: str, frame: pd.DataFrame, columns: Sequence[Column]) -> Features:
    """Numbers are centred, scaled, and squashed so that no outlier dominates.

    A mark is 2, which gives an even split the variance of a scaled number.
    """
    cells, problems, start = Cells(name, frame), dict[int, list[str]](), 0
    x = np.zeros((len(frame), sum(column.width for column in columns)), np.float32)
    for column in filter(lambda column: column.width, columns):
        own = x[:, start : (start := start + column.width)]
        faults = (_one_hot if column.role == Role.CATEGORY else _scale)(cells, column, own)
        for fault, rows in faults.items():
            shown = as_text(frame[column.name][rows]) if rows.any() else ()
            for row, cell in zip(np.flatnonzero(rows).tolist(), shown, strict=True):
                said = f"{cell[:_SHOWN_CHARACTERS]!r} in column {column.name!r} {fault}"
                problems.setdefault(row, []).append(said)
    return Features(x, {row: "; ".join(problems[row]) for row in sorted(problems)})


def _one_hot(cells: Cells, column: Column, x: np.ndarray) -> Faults:
    text = cells.text(column.name)
    codes, new = find_categories(text, column.categories, column.rare, column.gaps)
    x[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 2
    return {"is new to the model, and counts as missing": new}


def _scale(cells: Cells, column: Column, x: np.ndarray) -> Faults:
    read = {Role.DATE: _dates, Role.TIME: _times}.get(column.role, _numbers)
    values, faults = read(cells, column)
    scaled = (values - column.centre) / column.spread
    x[:, 0] = np.nan_to_num(np.clip(2 * np.arcsinh(scaled / 2), -10, 10))
    if column.gaps:
        x[:, 1] = 2 * np.isnan(scaled)
    if column.cycles:
        x[:, 1 + column.gaps :] = phases(values, column.cycles)
    unread = np.isnan(values) & ~np.any([*faults.values()], axis=0)
    if unread.any():
        unread[unread] = ~stands_for_missing(as_text(cells.frame[column.name][unread]))
    kind = f"number in {column.unit}" if column.role == Role.MEASURE else column.role
    return faults | {f"is not a {kind}, and counts as missing": unread}


def _numbers(cells: Cells, column: Column) -> tuple[np.ndarray, Faults]:
    if column.role == Role.MEASURE:
        cells = cells.without_unit(column.name, column.unit)
    values = cells.clear_numbers(column.name, column.marks)
    if column.binary and np.isnan(values).any():
        truth = cells.text(column.name).map(TRUTH).to_numpy(float)
        values = np.where(np.isnan(values), truth, values)
    if not column.usual:
        return values, {}
    # Where the per cent sign has come or gone, 12 % may stand for 12 or for 0.12.
    had_sign = column.unit == "%"
    changed = (has_per_cent(cells.frame[column.name]) != had_sign) & (abs(values) > 0)
    other = np.where(changed, values / 100 if had_sign else values * 100, values)
    low, high = column.usual
    same, moved = (np.sum(changed & (low <= abs(x)) & (abs(x) <= high)) for x in (values, other))
    doubtful = changed & (max(same, moved) <= 2 * min(same, moved))
    fault = "lacks the per cent sign of training" if had_sign else "has a new per cent sign"
    return other if moved > same else values, {f"{fault}, and may be 100 times off": doubtful}


def _dates(cells: Cells, column: Column) -> tuple[np.ndarray, Faults]:
    """The cells' own order of day and month counts first, and then that of training."""
    text = cells.text(column.name)
    familiar = set(order_marks(text)) <= set(column.marks or "")
    order = cells.day_first(column.name, column.day_first if familiar else usual_order(text))
    days = to_days(text, bool(order), column.zone)
    unclear = np.zeros(len(days), bool)
    if not familiar and starts_with_year(text, 1970 + column.centre / 365.2425):
        unclear = ~np.isnan(days)
    elif order is None:
        unclear = abs(days - to_days(text, True, column.zone)) > 0
    faults = {"reads in two ways, and counts as missing (write it like 2024-03-31)": unclear}
    if column.zone == "local":
        faults["is in UTC, but the model goes by the local hour"] = in_utc(text)
    return np.where(unclear, np.nan, days), faults


def _times(cells: Cells, column: Column) -> tuple[np.ndarray, Faults]:
    return to_seconds(cells.text(column.name), column.unit == "minutes") / SECONDS_A_DAY, {}
