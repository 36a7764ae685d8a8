"""Statistics over the seeds of a results table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

# The columns that fix a run's data, apart from the level and the seed.
DATA_AXES = ["noise", "train_size", "clean_size", "clean_use", "imbalance"]
_BROKEN = 0.9


def over_seeds(table: pd.DataFrame, by: Sequence[str], value: str) -> pd.DataFrame:
    """For each group, the `mean` of a column, its `seeds` and the `margin` of a 95% t interval."""
    grouped = table.dropna(subset=value).groupby(list(by), dropna=False, sort=False)[value]
    summary = grouped.agg(mean="mean", error="sem", seeds="count").reset_index()
    summary["margin"] = summary.pop("error") * scipy.special.stdtrit(
        np.maximum(summary["seeds"] - 1, 1), 0.975
    )
    return summary


def scores(table: pd.DataFrame, by: Sequence[str], value: str = "test_accuracy") -> pd.DataFrame:
    """`over_seeds` for comparing methods, with the number of `runs` and of those that `failed`.

    A group in which a run failed has no mean, since that of the survivors would flatter it.
    """
    failed = table[value].isna() & table["test_accuracy"].isna()
    counted = table.assign(failed=failed)[failed | table[value].notna()]
    grouped = counted.groupby(list(by), dropna=False, sort=False)["failed"]
    found = grouped.agg(runs="size", failed="sum").reset_index()
    found = found.merge(over_seeds(table, by, value), "left", list(by))
    found.loc[found["failed"] > 0, ["mean", "margin"]] = np.nan
    return found


def surely_ahead(by_seed: pd.DataFrame, first: str, second: str) -> bool:
    """Whether a paired t test at 95% supports the first column's lead. A row is a seed."""
    gaps = (by_seed[first] - by_seed[second]).dropna()
    return len(gaps) > 1 and gaps.mean() > gaps.sem() * scipy.special.stdtrit(len(gaps) - 1, 0.975)


def mean_by_level(runs: pd.DataFrame) -> pd.Series:
    """A curve's accuracy, sorted by level. It is NaN where a run failed."""
    return runs.groupby("noise_level")["test_accuracy"].agg(lambda x: x.mean(skipna=False))


def breaking_point(levels: np.ndarray, accuracies: np.ndarray) -> float:
    """Where a sorted curve first falls under 90% of its first value, or fails; else NaN."""
    limit = _BROKEN * accuracies[0]
    if not (under := ~(accuracies >= limit)).any():
        return np.nan
    if np.isnan(accuracies[after := int(under.argmax())]):
        return float(levels[after])
    pair = [after, after - 1]
    return float(np.interp(limit, accuracies[pair], levels[pair]))


def weak_from_the_start(runs: pd.DataFrame) -> set[str]:
    """The series of a panel that, at their lowest level, are under 90% of the best one there.

    Such a curve may never fall further, which is no merit. Oracles do not set the mark.
    """
    means = runs.pivot_table("test_accuracy", "noise_level", "series")
    best = means.drop(columns=runs["series"][runs["oracle"] == 1].unique(), errors="ignore").max(
        axis=1
    )
    first = runs.groupby("series")["noise_level"].min()
    own = {str(name): means[name].get(first[name]) for name in means}
    return {name for name, x in own.items() if x is not None and x < _BROKEN * best[first[name]]}


def breaking_points(table: pd.DataFrame, method_axes: Sequence[str]) -> pd.DataFrame:
    """A row per curve, with its `breaking_point` and the number of its `failed_runs`."""
    axes, rows = [*method_axes, *DATA_AXES], []
    for key, curve in table.groupby(axes, dropna=False, sort=False):
        means = mean_by_level(curve)
        point = breaking_point(means.index.to_numpy(), means.to_numpy())
        rows.append([*key, point, curve["test_accuracy"].isna().sum()])
    return pd.DataFrame(rows, columns=[*axes, "breaking_point", "failed_runs"])


def with_gains(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Adds each run's `gain` in accuracy over the baseline run that saw the same labels.

    The baseline is the first method, with the first of its settings and gamma nearest 1. Returns
    the named table, in which the baseline's own gain is NaN, and the baseline's method.
    """
    noisy = table[table["train_size"] > 0]
    if noisy.empty:
        return table.assign(gain=np.nan), "plain"
    method = noisy["method"].iloc[0]
    same_labels = [*DATA_AXES, "noise_level", "seed"]
    candidates = noisy[noisy["method"] == method]
    baseline = candidates.sort_values("gamma", key=lambda g: abs(g - 1), kind="stable")
    baseline = baseline[baseline["series"] == baseline["series"].iloc[0]]
    baseline = baseline.drop_duplicates(same_labels)
    paired = table.merge(
        baseline[[*same_labels, "test_accuracy"]], "left", same_labels, suffixes=("", "_base")
    )
    gain = (paired["test_accuracy"] - paired["test_accuracy_base"]).set_axis(table.index)
    return table.assign(gain=gain.mask(table.index.isin(baseline.index))), method
