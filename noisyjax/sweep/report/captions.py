"""What curves and panels are called, so that every output names them alike."""

from collections.abc import Sequence

import pandas as pd

from noisyjax.sweep.grid import GIVEN_NOISE, RATES
from noisyjax.sweep.report.statistics import DATA_AXES, noisy_runs

TRUSTED_ONLY = "trusted rows only"
ORACLE_MARK = " (oracle)"  # It ends the name of an oracle's curve.


def with_names(table: pd.DataFrame, method_axes: Sequence[str]) -> pd.DataFrame:
    """Returns the table with four names for each run in place of the methods' fields.

    The `setting` has its values on the axes that vary within its method. The `series` names its
    curve: the method with that setting. The `family` is that name without gamma. The `panel` names
    its data and noise. Of the `method_axes`, only the columns `method` and `gamma` stay.
    """
    setting_axes = [axis for axis in method_axes if axis != "method"]
    axes_but_gamma = [axis for axis in setting_axes if axis != "gamma"]
    settings = _settings(table, setting_axes)
    is_trusted_only = table["train_size"] == 0
    return table.drop(columns=axes_but_gamma).assign(
        setting=settings,
        series=curve_names(table, settings),
        family=curve_names(table, _settings(table, axes_but_gamma)),
        panel=describe(table, DATA_AXES).mask(is_trusted_only, other=""),
    )


def curve_names(table: pd.DataFrame, settings: pd.Series | None = None) -> pd.Series:
    """Returns each run's method, with any setting, as in "known_q, gamma 0.5 (oracle)"."""
    is_trusted_only = table["train_size"] == 0
    names = table["method"].mask(is_trusted_only, other=TRUSTED_ONLY)
    if settings is not None:
        names = names.mask(settings != "", other=names + ", " + settings)
    return names.mask(table["oracle"] == 1, other=names + ORACLE_MARK)


def describe(table: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    """Returns a text for each run, such as "pair noise, train_size 500".

    It has the run's values on those of the axes that vary in the table. The method and the noise
    are named even if they do not vary.
    """
    # Runs on trusted rows alone have a train_size of 0, which must not make that axis vary.
    deciding_runs = noisy_runs(table)
    if deciding_runs.empty:
        deciding_runs = table
    shown_axes = [
        axis for axis in axes if axis in ("method", "noise") or _varies(deciding_runs[axis])
    ]
    if not shown_axes:
        return pd.Series("", index=table.index, dtype=str)

    adds_noise = bool(table["noise_level"].any())
    texts = []
    for run in table[shown_axes].to_dict("records"):
        known_axes = [axis for axis in run if pd.notna(run[axis])]
        phrases = [_phrase(axis, run[axis], adds_noise) for axis in known_axes]
        texts.append(", ".join(phrases))
    return pd.Series(texts, index=table.index, dtype=str)


def _varies(values: pd.Series) -> bool:
    """Returns whether an axis's column has several values."""
    if values.name in DATA_AXES:
        return values.nunique(dropna=True) > 1
    return values.nunique(dropna=False) > 1  # In a method's field, None is a value like any other.


def _phrase(axis: str, value: object, adds_noise: bool) -> str:
    if axis == "method":
        return str(value)
    if axis == "noise":
        if adds_noise and value != GIVEN_NOISE:
            return f"{value} noise"
        return "labels as given"
    if isinstance(value, float):
        return f"{axis} {value:.12g}"
    return f"{axis} {value}"


def _settings(table: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    """Returns each run's values on those of the axes that vary within its method."""
    parts = [describe(runs, axes) for _, runs in noisy_runs(table).groupby("method")]
    # Runs on trusted rows alone differ only in their learning rate and weight decay.
    trusted_only = table[table["train_size"] == 0]
    parts.append(describe(trusted_only, RATES))
    return pd.concat(parts).reindex(table.index).astype(str)
