"""Choosing each method's setting by the held-out noisy labels, and never by the test rows.

A *setting* is a method's fields, its rates and its gamma. A *cell* is one method on one panel at
one noise level. All functions take the named table.
"""

import pandas as pd

from noisyjax.sweep.report.captions import method_names

_CELL = ["method", "oracle", "panel", "noise_level"]


def has_validation(table: pd.DataFrame) -> bool:
    """Returns whether runs were scored on validation rows."""
    return bool(table["validation_accuracy"].notna().any())


def has_settings(table: pd.DataFrame) -> bool:
    """Returns whether some cell has several settings to choose among."""
    return bool((table.groupby(_CELL)["series"].nunique() > 1).any())


def best_validated(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the runs of each cell's setting with the highest mean `validation_accuracy`.

    Settings are compared on the seeds that all of them have, if there are any. One with a failed
    run is chosen only if all have one. Of equally good ones, the first is chosen.
    """
    chosen = []
    for _, runs in table.groupby(_CELL, sort=False):
        is_shared = runs.groupby("seed")["series"].transform("nunique") == runs["series"].nunique()
        compared = runs[is_shared] if is_shared.any() else runs
        by_setting = compared.groupby("series", sort=False)["validation_accuracy"]
        means = by_setting.mean(skipna=False).fillna(-1)
        has_failed = runs["status"].ne("ok").groupby(runs["series"]).any()
        best = means.mask(has_failed, -2).idxmax()
        chosen.append(runs[runs["series"] == best])
    return pd.concat(chosen).sort_index()


def by_method(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the table on which methods are compared, with a new column `setting`.

    With validation rows, it has only each cell's best setting, under its method's name. Otherwise
    all settings stay as series of their own, and `setting` is empty.
    """
    if not (has_validation(table) and has_settings(table)):
        return table.assign(setting="")
    # A level that was added for one setting's curve has no other setting to choose from.
    chosen = best_validated(table[~table["is_added_level"]])
    names = method_names(chosen)
    settings = [series.removesuffix(" (oracle)").partition(", ")[2] for series in chosen["series"]]
    return chosen.assign(series=names, family=names, setting=settings)
