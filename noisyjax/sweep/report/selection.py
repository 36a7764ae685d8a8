"""Choosing each method's setting by the held-out noisy labels, and never by the test rows.

A *setting* is a method's fields, its rates and its gamma. A *cell* is one method on one panel at
one noise level. All functions take the named table.
"""

import pandas as pd

from noisyjax.sweep.report.captions import curve_names

_CELL = ["method", "oracle", "panel", "noise_level"]


def has_settings(table: pd.DataFrame) -> bool:
    """Returns whether some cell has several settings to choose among."""
    settings_per_cell = table.groupby(_CELL)["series"].nunique()
    return bool((settings_per_cell > 1).any())


def by_method(table: pd.DataFrame, has_validation: bool) -> pd.DataFrame:
    """Returns the compared table, which has a new column `chosen_setting`.

    It leaves out the added levels, which have only the curves that broke near them. With validation
    rows, it has only each cell's best setting, under its method's name. Otherwise all settings stay
    as series of their own, and `chosen_setting` is empty.
    """
    table = table[~table["is_added_level"]]
    can_choose = has_validation and has_settings(table)
    if not can_choose:
        return table.assign(chosen_setting="")
    cells = [_best_validated(runs) for _, runs in table.groupby(_CELL, sort=False)]
    chosen = pd.concat(cells).sort_index()
    names = curve_names(chosen)
    return chosen.assign(series=names, family=names)


def _best_validated(runs: pd.DataFrame) -> pd.DataFrame:
    """Returns the runs of one cell's setting with the highest mean `validation_accuracy`.

    Settings are compared on the seeds that all of them have, if there are any. One with a failed
    run is chosen only if all have one. Of equally good ones, the first is chosen. The column
    `chosen_setting` names it, and says if validation had no part in the choice.
    """
    setting_count = runs["setting"].nunique()
    settings_with_this_seed = runs.groupby("seed")["setting"].transform("nunique")  # For each run.
    has_shared_seed = settings_with_this_seed == setting_count
    compared = runs[has_shared_seed] if has_shared_seed.any() else runs
    by_setting = compared.groupby("setting", sort=False)["validation_accuracy"]
    means = by_setting.mean(skipna=False)
    run_failed = runs["status"] != "ok"
    has_failed = run_failed.groupby(runs["setting"]).any()  # For each setting.

    # Accuracies are at least 0. Below them rank a setting with none (-1), and one that failed (-2).
    ranking = means.fillna(-1)
    ranking = ranking.mask(has_failed, other=-2)
    best = str(ranking.idxmax())

    if not best:
        name = ""  # The method has no setting that varies.
    elif setting_count == 1:
        name = f"{best} (the only one run)"
    elif has_failed.all():
        name = f"{best} (all failed)"
    elif pd.isna(means[best]):
        name = f"{best} (not validated)"
    else:
        name = best
    return runs[runs["setting"] == best].assign(chosen_setting=name)
