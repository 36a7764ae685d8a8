"""What curves and panels are called, so that every output names them alike."""

from collections.abc import Sequence

import pandas as pd

from noisyjax.sweep.grid import RATES
from noisyjax.sweep.report.statistics import DATA_AXES, noisy_runs

TRUSTED_ONLY = "trusted rows only"
GIVEN_NOISE = "given"  # The noise of labels that came noisy, and were left as they are.


def with_names(table: pd.DataFrame, method_axes: Sequence[str]) -> pd.DataFrame:
    """Returns the table with three names for each run in place of the methods' fields.

    The `series` names its curve: the method, with any settings that vary. The `family` is that name
    without gamma. The `panel` names its data and noise.
    """
    fields = [axis for axis in method_axes if axis not in ("method", "gamma")]
    is_trusted_only = table["train_size"] == 0
    return table.drop(columns=fields).assign(
        series=_curve_names(table, method_axes),
        family=_curve_names(table, ["method", *fields]),
        panel=describe(table, DATA_AXES).mask(is_trusted_only, ""),
    )


def method_names(table: pd.DataFrame) -> pd.Series:
    """Returns what each run's series is called if it stands for its whole method."""
    names = table["method"].mask(table["train_size"] == 0, TRUSTED_ONLY)
    return names.mask(table["oracle"] == 1, other=names + " (oracle)")


def describe(table: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    """Returns a text for each run, such as "pair noise, train_size 500".

    It has the run's values on those of the axes that vary in the table. The method and the noise
    are named even if they do not vary.
    """
    compared_runs = noisy_runs(table)
    if compared_runs.empty:
        compared_runs = table
    shown_axes = [
        axis for axis in axes if axis in ("method", "noise") or _varies(compared_runs[axis])
    ]
    if not shown_axes:
        return pd.Series("", table.index, str)

    adds_noise = bool(table["noise_level"].any())
    texts = []
    for run in table[shown_axes].to_dict("records"):
        phrases = [_phrase(axis, run[axis], adds_noise) for axis in run if pd.notna(run[axis])]
        texts.append(", ".join(phrases))
    return pd.Series(texts, table.index, str)


def _varies(values: pd.Series) -> bool:
    """Returns whether a column has two values. For a method's field, None counts as a value."""
    is_data_axis = values.name in DATA_AXES
    return values.nunique(dropna=is_data_axis) > 1


def _phrase(axis: str, value: object, adds_noise: bool) -> str:
    if axis == "method":
        return str(value)
    if axis == "noise":
        return f"{value} noise" if adds_noise and value != GIVEN_NOISE else "labels as given"
    if isinstance(value, float):
        return f"{axis} {value:.12g}"
    return f"{axis} {value}"


def _curve_names(table: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    """Returns each run's method, with its values on the axes that vary within that method."""
    parts = [describe(runs, axes) for _, runs in noisy_runs(table).groupby("method")]
    rates = describe(table[table["train_size"] == 0], RATES)
    # A run on trusted rows alone has no method to speak of, and is named by its rates.
    parts.append(rates.map(lambda text: f"{TRUSTED_ONLY}, {text}" if text else TRUSTED_ONLY))
    in_table_order = pd.concat(parts).reindex(table.index)
    names = in_table_order.astype(str)
    is_oracle = table["oracle"] == 1
    return names.mask(is_oracle, other=names + " (oracle)")
