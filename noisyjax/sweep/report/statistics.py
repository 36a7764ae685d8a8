"""Statistics over the seeds of a results table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from noisyjax.sweep.report.chance import Chance

# The columns that fix a run's data, apart from the level and the seed.
DATA_AXES = ["noise", "train_size", "clean_size", "clean_use", "imbalance"]
# The columns of the named table that fix one point of a curve. Its runs differ only by seed.
POINT_COLUMNS = ["panel", "series", "noise_level"]

_BROKEN_SHARE = 0.9  # A curve is broken under this share of its first accuracy.


def noisy_runs(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the runs that have untrusted rows, and so a noise and a level."""
    return table[table["train_size"] > 0]


def over_seeds(table: pd.DataFrame, by: Sequence[str], column: str) -> pd.DataFrame:
    """Returns a row for each group, with a column's `mean` and the `margin` of that mean.

    The margin is half the width of a 95% t interval. It is NaN for a single seed. `runs` counts
    all of the group's runs, and `seeds` only those that have a value.
    """
    values = table.groupby(list(by), dropna=False, sort=False)[column]
    seeds = values.count()
    degrees_of_freedom = np.maximum(seeds.to_numpy() - 1, 1)
    margin = values.sem() * _t_quantile(degrees_of_freedom)  # `sem` is the mean's standard error.
    columns = {"mean": values.mean(), "seeds": seeds, "margin": margin, "runs": values.size()}
    return pd.DataFrame(columns).reset_index()


def scores(
    table: pd.DataFrame, by: Sequence[str], column: str = "headline_accuracy"
) -> pd.DataFrame:
    """Returns a row for each group, with a column's `mean` over seeds and its 95% `margin`.

    It also has the number of `runs`, and of those that `failed` and left no value in this column.
    A group with such a failure has no mean, since that of the survivors would flatter it. A run
    that ended well but has no value in this column is not counted.
    """
    has_value = table[column].notna()
    has_failed = table["test_accuracy"].isna()
    counted = table.loc[has_failed | has_value, [*by, column]]
    summary = over_seeds(counted, by, column)
    summary["failed"] = summary["runs"] - summary["seeds"]  # `seeds` counts those with a value.
    summary.loc[summary["failed"] > 0, ["mean", "margin"]] = np.nan
    return summary


def seeds_remark(values: pd.Series) -> str:
    """Returns words such as " (1 of 2 seeds)" if some seeds have no value, and otherwise none."""
    if values.hasnans:
        return f" ({values.count()} of {len(values)} seeds)"
    return ""


def surely_ahead(by_seed: pd.DataFrame, leader: str, rival: str) -> bool:
    """Returns whether a paired t test at 95% supports one column's lead. A row is a seed."""
    leads = (by_seed[leader] - by_seed[rival]).dropna()
    if len(leads) < 2:
        return False
    standard_error = leads.sem()
    margin = standard_error * _t_quantile(degrees_of_freedom=len(leads) - 1)
    return leads.mean() > margin


def _t_quantile(degrees_of_freedom: Any) -> Any:
    """Returns the factor from a standard error to half a 95% interval."""
    return scipy.special.stdtrit(degrees_of_freedom, 0.975)  # The quantile of Student's t.


def mean_by_level(runs: pd.DataFrame) -> pd.Series:
    """Returns a curve's mean accuracy by rising level. It is NaN where a run failed."""
    by_level = runs.groupby("noise_level")["headline_accuracy"]
    return by_level.agg(lambda accuracies: accuracies.mean(skipna=False))


def breaking_point(levels: np.ndarray, accuracies: np.ndarray) -> float:
    """Returns the level at which a curve first falls under 90% of its first value, or NaN.

    The level is interpolated between two measured ones. A curve also breaks where it is NaN.

    >>> round(breaking_point(np.array([0.0, 0.4]), np.array([1.0, 0.6])), 3)
    0.1
    """
    position = first_broken(accuracies)
    if position is None:
        return np.nan
    if np.isnan(accuracies[position]):
        return float(levels[position])
    around = [position, position - 1]  # np.interp needs them by rising accuracy.
    threshold = _BROKEN_SHARE * accuracies[0]
    return float(np.interp(threshold, accuracies[around], levels[around]))


def first_broken(accuracies: np.ndarray) -> int | None:
    """Returns the first position at which a curve is NaN or under 90% of its first value."""
    is_broken = np.isnan(accuracies) | (accuracies < _BROKEN_SHARE * accuracies[0])
    return int(is_broken.argmax()) if is_broken.any() else None


def stays_at_chance(accuracies: np.ndarray, chance: Chance | None) -> bool:
    """Returns whether a curve is clearly above chance at no level, and so has no breaking point.

    That is not said of a single level, which could not break anyway. Nor is it said if chance is
    unknown, or if the curve has failed (NaN) at its lowest level.
    """
    if chance is None or len(accuracies) == 1 or np.isnan(accuracies[0]):
        return False
    return not chance.is_beaten_by(np.nanmax(accuracies))


def levels_around(levels: np.ndarray, point: float) -> tuple[float, float]:
    """Returns the two neighbours among the rising `levels` for which below <= point < above.

    A point before the first level gets the first two, and one from the last level on gets that
    level twice.
    """
    levels_up_to_point = int(np.searchsorted(levels, point, side="right"))
    below = max(levels_up_to_point - 1, 0)
    above = min(below + 1, len(levels) - 1)
    return levels[below], levels[above]


def weak_from_the_start(runs: pd.DataFrame) -> set[str]:
    """Returns the series of a panel that, at their lowest level, are under 90% of the best there.

    Such a curve may never fall further, which is no merit. Oracles do not count as the best.
    """
    means = runs.pivot_table(values="headline_accuracy", index="noise_level", columns="series")
    oracles = runs.loc[runs["oracle"] == 1, "series"].unique()
    best_by_level = means.drop(columns=oracles, errors="ignore").max(axis=1)
    lowest_levels = runs.groupby("series")["noise_level"].min()
    weak = set()
    for series in means.columns:
        level = lowest_levels[series]
        accuracy = means[series].get(level)  # A level at which all runs failed is missing.
        if accuracy is not None and accuracy < _BROKEN_SHARE * best_by_level[level]:
            weak.add(str(series))
    return weak


def breaking_points(
    table: pd.DataFrame, method_axes: Sequence[str], chance: Chance | None
) -> pd.DataFrame:
    """Returns each curve's `breaking_point`, its `failed_runs`, and whether it is `at_chance`."""
    axes = [*method_axes, *DATA_AXES]
    rows = []
    for axis_values, runs in table.groupby(axes, dropna=False, sort=False):
        means = mean_by_level(runs)
        at_chance = stays_at_chance(means.to_numpy(), chance)
        point = np.nan if at_chance else breaking_point(means.index.to_numpy(), means.to_numpy())
        failed_runs = runs["test_accuracy"].isna().sum()
        rows.append([*axis_values, point, failed_runs, at_chance])
    return pd.DataFrame(rows, columns=[*axes, "breaking_point", "failed_runs", "at_chance"])


def baseline_runs(compared: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Returns the runs of the compared table that gains are measured from, and words for them.

    They are the first method's runs, at the setting that validation chose. Without such a choice,
    the setting with the gamma nearest to 1 is taken, and the earliest in a tie.
    """
    runs = noisy_runs(compared)
    if runs.empty:
        return runs, "plain"
    first_method = runs["method"].iloc[0]
    candidates = runs[runs["method"] == first_method]
    candidates = candidates.sort_values("gamma", key=lambda gamma: abs(gamma - 1), kind="stable")
    series = candidates["series"].iloc[0]
    baseline = candidates[candidates["series"] == series]
    if baseline["chosen_setting"].any():
        return baseline, f"{series} at its validated setting"
    return baseline, series


def with_gains(table: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """Adds each run's `gain` in headline accuracy over the baseline run that saw the same labels.

    It is NaN for the baseline's own runs, and where the baseline has none.
    """
    # Runs that share these saw the same labels.
    label_columns = [*DATA_AXES, "noise_level", "seed"]
    baseline = baseline.drop_duplicates(label_columns)
    paired = table.merge(
        baseline[[*label_columns, "headline_accuracy"]],
        how="left",
        on=label_columns,
        suffixes=("", "_of_baseline"),
    )
    gain = paired["headline_accuracy"] - paired["headline_accuracy_of_baseline"]
    gain = gain.set_axis(table.index)  # The merge has renumbered the rows.
    is_baseline = table.index.isin(baseline.index)
    return table.assign(gain=gain.mask(is_baseline))
