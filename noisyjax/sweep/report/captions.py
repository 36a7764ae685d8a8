"""What curves and panels are called, so that every output names them alike."""

from collections.abc import Sequence

import pandas as pd

from noisyjax.sweep.report.statistics import DATA_AXES

TRUSTED_ONLY = "trusted rows only"
_RATES = ["learning_rate", "weight_decay"]


def describe(table: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    """For each row, its values on those of the axes that vary in the table."""
    noisy = table[table["train_size"] > 0]
    noisy = noisy if len(noisy) else table
    shown = [a for a in axes if a in ("method", "noise") or _varies(noisy[a])]

    def word(axis: str, value: object) -> str:
        if axis == "method":
            return str(value)
        if axis == "noise":
            return f"{value} noise" if table["noise_level"].any() else "labels as given"
        return f"{axis} {value:.12g}" if isinstance(value, float) else f"{axis} {value}"

    rows = table[shown].to_dict("records") if shown else [{}] * len(table)
    words = [", ".join(word(str(a), v) for a, v in row.items() if pd.notna(v)) for row in rows]
    return pd.Series(words, table.index, str)


def _varies(values: pd.Series) -> bool:
    return values.nunique(dropna=values.name in DATA_AXES) > 1


def named(table: pd.DataFrame, method_axes: Sequence[str]) -> pd.DataFrame:
    """Names each run, in place of its method's fields.

    `series` is the method with those of its settings that vary, `family` is the same without
    gamma, and `panel` is the noise and the sizes.
    """
    alone = table["train_size"] == 0

    def names(axes: Sequence[str]) -> pd.Series:
        parts = [describe(own, axes) for _, own in table[~alone].groupby("method")]
        parts.append(
            describe(table[alone], _RATES).map(lambda x: f"{TRUSTED_ONLY}, {x}".strip(", "))
        )
        found = pd.concat(parts).reindex(table.index).astype(str)
        return found.mask(table["oracle"] == 1, found + " (oracle)")

    fields = [axis for axis in method_axes if axis not in ("method", "gamma")]
    return table.drop(columns=fields).assign(
        series=names(method_axes),
        family=names(["method", *fields]),
        panel=describe(table, DATA_AXES).mask(alone, ""),
    )
