"""What curves and panels are called, so that every output names them alike."""

from collections.abc import Sequence

import pandas as pd

from noisyjax.report.statistics import DATA_AXES, METHOD_AXES

TRUSTED_ONLY = "trusted rows only"


def describe(table: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    """For each row, its values on those of the axes that vary in the table."""
    noisy = table[table["train_size"] > 0]
    oracles = set(table["method"][table["oracle"] == 1])
    shown = [a for a in axes if a in ("method", "noise") or noisy[a].nunique() > 1]

    def word(axis: str, value: object) -> str:
        if axis == "method":
            return f"{value} (oracle)" if value in oracles else str(value)
        if axis == "noise":
            return f"{value} noise" if table["noise_level"].any() else "labels as given"
        return f"{axis} {value:g}" if isinstance(value, float) else f"{axis} {value}"

    rows = table[shown].to_dict("records") if shown else [{}] * len(table)
    words = [", ".join(word(str(a), v) for a, v in row.items() if pd.notna(v)) for row in rows]
    return pd.Series(words, table.index, str)


def named(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `series`, for the method and its knobs, and `panel`, for the noise and the sizes."""
    series = describe(table, METHOD_AXES).mask(table["train_size"] == 0, TRUSTED_ONLY)
    panel = describe(table, DATA_AXES).mask(table["train_size"] == 0, "")
    return table.assign(series=series, panel=panel)
