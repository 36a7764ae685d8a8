"""The short tables and lists that the terminal and the page show, made from the named table."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from noisyjax.sweep.report.chance import Chance
from noisyjax.sweep.report.statistics import (
    POINT_COLUMNS,
    breaking_point,
    levels_around,
    scores,
    seeds_remark,
    stays_at_chance,
    weak_from_the_start,
)

_OVERVIEW_LEVELS = 6
_AT_CHANCE = "never clearly beats chance"  # It stands in place of a breaking point.
# Pairs (gap, digits). A breaking point between levels at most that gap apart may show those digits.
_DIGITS_BY_GAP = [(0.02, 3), (0.2, 2), (1, 1)]


class _Measure(NamedTuple):
    """A column of the table of details, and the column of the results that it sums up."""

    title: str
    column: str
    factor: int = 100
    digits: int = 2
    has_interval: bool = True


_ACCURACY_MEASURES = [
    _Measure("wrong labels, %", "realised_noise", digits=1, has_interval=False),
    _Measure("accuracy, %", "test_accuracy"),
    _Measure("balanced, %", "balanced_accuracy"),
    _Measure("at the best validation, %", "selected_accuracy"),
    _Measure("last ten, %", "last_ten_accuracy"),
    _Measure("paired gain, points", "gain"),
]
_OTHER_MEASURES = [
    _Measure("detection AUROC, %", "detection_auroc", digits=1),
    _Measure("detection F1, %", "detection_f1", digits=1),
    _Measure("calibration error, %", "ece", digits=1),
    _Measure("NLL", "nll", factor=1, digits=3),
    _Measure("Q error", "q_error", factor=1, digits=3),
    _Measure("before refit", "q_error_before_refit", factor=1, digits=3),
]


def overview(table: pd.DataFrame, chance: Chance | None) -> pd.DataFrame:
    """Returns a row for each curve: its breaking point, and its mean accuracy at a few levels.

    The cells are text, in per cent. Each panel has its own levels, and NaN under the others'.
    """
    points = scores(table, POINT_COLUMNS)
    # A level that was added where a curve broke gets no column, since other curves may lack it.
    grid_runs = table[~table["is_added_level"]]
    grid_levels = grid_runs.groupby("panel")["noise_level"]
    levels_by_panel = {panel: _spread_out(levels) for panel, levels in grid_levels}
    weak_by_panel = {panel: weak_from_the_start(runs) for panel, runs in table.groupby("panel")}

    rows = []
    for (panel, series), curve_points in points.groupby(["panel", "series"], sort=False):
        curve = curve_points.set_index("noise_level").sort_index()
        row = {"data": panel, "method": series}
        if stays_at_chance(curve["mean"].to_numpy(), chance):
            row["breaking point"] = _AT_CHANCE
        elif series in weak_by_panel[panel] and len(curve) > 1:
            row["breaking point"] = "weak from the start"
        else:
            row["breaking point"] = describe_break(curve["mean"])
        for level in levels_by_panel[panel]:
            row[f"at {level:g}"] = _accuracy_cell(curve, level)
        rows.append(row)

    all_levels = set(itertools.chain.from_iterable(levels_by_panel.values()))
    # Two close levels may print alike, and then share a column.
    level_columns = dict.fromkeys(f"at {level:g}" for level in sorted(all_levels))
    return pd.DataFrame(rows, columns=["data", "method", "breaking point", *level_columns])


def overview_text(rows: pd.DataFrame) -> str:
    """Returns the rows of an `overview` for a terminal, as one table for each set of levels."""
    # Rows with the same levels have the same pattern of empty cells.
    empty_cells = rows.isna().apply(tuple, axis=1)
    parts = [part.dropna(axis=1) for _, part in rows.groupby(empty_cells, sort=False)]
    return "\n\n".join(part.to_string(index=False) for part in parts)


def chance_remark(rows: pd.DataFrame, chance: Chance | None) -> str:
    """Returns what a reader of an `overview` must know about chance, which may be nothing."""
    if chance is None:
        return "Chance is unknown until this sweep is repeated, so no curve is checked against it."
    if (rows["breaking point"] == _AT_CHANCE).any():
        return (
            f"Chance is {chance.accuracy:.1%}, from {chance.strategy}. "
            "A method that never clearly beats it has no breaking point."
        )
    return ""


def _spread_out(levels: pd.Series) -> list[float]:
    """Returns a few of the distinct levels, evenly spread from the lowest to the highest."""
    distinct = sorted(levels.unique())
    if len(distinct) <= _OVERVIEW_LEVELS:
        return distinct
    last = len(distinct) - 1
    gap_count = _OVERVIEW_LEVELS - 1
    positions = [round(i * last / gap_count) for i in range(_OVERVIEW_LEVELS)]
    return [distinct[position] for position in positions]


def _accuracy_cell(curve: pd.DataFrame, level: float) -> str:
    if level not in curve.index:
        return "-"
    failed = curve.at[level, "failed"]
    if failed:
        return f"{failed} of {curve.at[level, 'runs']} failed"
    return f"{100 * curve.at[level, 'mean']:.2f}"


def describe_break(accuracy_by_level: pd.Series) -> str:
    """Returns a curve's breaking point as text, with the two measured levels around it."""
    levels = accuracy_by_level.index
    point = breaking_point(levels.to_numpy(), accuracy_by_level.to_numpy())
    if pd.isna(point):
        return f"none up to {levels[-1]:g}" if len(levels) > 1 else "-"
    if point in levels and pd.isna(accuracy_by_level[point]):
        return f"{point:g} (runs failed)"
    below, above = levels_around(levels.to_numpy(), point)
    gap = round(above - below, 9)  # Without rounding, 0.8 - 0.6 would be wider than 0.2.
    supported_digits = [digits for widest_gap, digits in _DIGITS_BY_GAP if gap <= widest_gap]
    digits = max(supported_digits)
    return f"{point:.{digits}f} (between {below:g} and {above:g})"


def accuracy_details(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the accuracies of each curve and level. The table must have `gain`."""
    return _details(table, _counts_and_memorising(table), _ACCURACY_MEASURES)


def other_details(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the detection, the calibration and the Q error of each curve and level."""
    return _details(table, first_columns={}, measures=_OTHER_MEASURES)


def _details(
    table: pd.DataFrame, first_columns: dict[str, pd.Series], measures: Sequence[_Measure]
) -> pd.DataFrame:
    """Returns a row for each curve and level, with intervals. Empty columns are left out."""
    all_points = scores(table, POINT_COLUMNS).set_index(POINT_COLUMNS).index
    by_point = table.groupby(POINT_COLUMNS)
    columns = dict(first_columns)
    for measure in measures:
        if table[measure.column].isna().all():
            continue
        summary = scores(table, POINT_COLUMNS, measure.column).dropna(subset="mean")
        if summary.empty:
            continue
        cells = [_interval_cell(measure, row.mean, row.margin) for row in summary.itertuples()]
        points = summary.set_index(POINT_COLUMNS).index
        remarks = by_point[measure.column].apply(seeds_remark)  # Such as " (1 of 2 seeds)".
        cells_with_remarks = pd.Series(cells, index=points) + remarks.reindex(points)
        columns[measure.title] = cells_with_remarks.reindex(all_points)

    rows = pd.DataFrame(columns, index=all_points).fillna("").reset_index()
    return rows.rename(columns={"panel": "data", "series": "method", "noise_level": "level"})


def _counts_and_memorising(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns columns of each point's seeds, any failures, and any step at which it memorises."""
    counts = scores(table, POINT_COLUMNS).set_index(POINT_COLUMNS)
    columns = {"seeds": counts["runs"]}
    if counts["failed"].any():
        columns["failed"] = counts["failed"]
    by_point = table.astype({"memorising_from": float}).groupby(POINT_COLUMNS)
    memorising = by_point["memorising_from"].apply(_memorising_cell).reindex(counts.index)
    if memorising.any():
        columns["memorises from step"] = memorising
    return columns


def chosen_settings(table: pd.DataFrame) -> pd.DataFrame:
    """Returns each method's validated setting at each level, from the compared table."""
    chosen = table[table["chosen_setting"] != ""].sort_values("noise_level", kind="stable")
    means = scores(chosen, [*POINT_COLUMNS, "chosen_setting"], "validation_accuracy")
    columns = {
        "data": means["panel"],
        "method": means["series"],
        "level": means["noise_level"],
        "setting": means["chosen_setting"],
        "validation, %": [f"{100 * mean:.2f}" if pd.notna(mean) else "" for mean in means["mean"]],
    }
    return pd.DataFrame(columns)


def _interval_cell(measure: _Measure, mean: float, margin: float) -> str:
    number_format = f".{measure.digits}f"
    text = format(measure.factor * mean, number_format)
    if measure.has_interval and margin > 0:
        text += " ± " + format(measure.factor * margin, number_format)
    return text


def _memorising_cell(steps: pd.Series) -> str:
    """Returns the median step of the seeds that memorise. The others have NaN."""
    if steps.count() == 0:
        return ""
    return f"{steps.median():.0f}{seeds_remark(steps)}"


def failures(table: pd.DataFrame) -> list[str]:
    """Returns a sentence for each run that failed."""
    failed = table[table["status"] != "ok"]
    return [
        f"{run.series}, {run.panel}, level {run.noise_level}, seed {run.seed}: {run.status}."
        for run in failed.itertuples()
    ]


def failure_counts(table: pd.DataFrame) -> list[str]:
    """Returns a phrase for each series in which runs failed, which says how many did."""
    phrases = []
    for series, runs in table.groupby("series", sort=False):
        failed = runs["test_accuracy"].isna().sum()
        if failed:
            phrases.append(f"{series} failed in {failed} of {len(runs)} runs")
    return phrases


def warnings(table: pd.DataFrame) -> list[str]:
    """Returns a sentence for each series with warnings, which quotes the first of them."""
    sentences = []
    for series, runs in table.dropna(subset="warning").groupby("series", sort=False):
        first = runs.iloc[0]
        sentences.append(
            f"{series}, in {len(runs)} run(s), such as level {first['noise_level']:g} with seed "
            f"{first['seed']}: {first['warning']}"
        )
    return sentences
