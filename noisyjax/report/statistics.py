"""Statistics over the seeds of a results table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

# The columns that fix a run's data, apart from the level and the seed.
DATA_AXES = ["noise", "train_size", "clean_size", "clean_use"]
_BROKEN = 0.9


def over_seeds(table: pd.DataFrame, by: Sequence[str], value: str) -> pd.DataFrame:
    """For each group, the `mean` of a column, its `seeds` and the `margin` of a 95% t interval."""
    grouped = table.dropna(subset=value).groupby(list(by), dropna=False, sort=False)[value]
    summary = grouped.agg(mean="mean", error="sem", seeds="count").reset_index()
    summary["margin"] = summary.pop("error") * scipy.special.stdtrit(
        np.maximum(summary["seeds"] - 1, 1), 0.975
    )
    return summary


def breaking_point(levels: np.ndarray, accuracies: np.ndarray) -> float:
    """Where a curve, sorted by level, first falls under 90% of its first value; else NaN."""
    limit = _BROKEN * accuracies[0]
    if not (under := accuracies < limit).any():
        return np.nan
    after = int(under.argmax())
    pair = [after, after - 1]
    return float(np.interp(limit, accuracies[pair], levels[pair]))


def breaking_points(table: pd.DataFrame, method_axes: Sequence[str]) -> pd.DataFrame:
    """A row per curve, with its `breaking_point`. Runs that failed are left out."""
    axes, rows = [*method_axes, *DATA_AXES], []
    for key, curve in table.dropna(subset="test_accuracy").groupby(axes, dropna=False, sort=False):
        means = curve.groupby("noise_level")["test_accuracy"].mean()
        rows.append([*key, breaking_point(means.index.to_numpy(), means.to_numpy())])
    return pd.DataFrame(rows, columns=[*axes, "breaking_point"])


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
