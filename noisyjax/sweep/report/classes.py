"""The page's tables of single classes, and the numbers behind its view of each Q.

The index of the named table is each run's position in `result.runs`.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from noisyjax.sweep.report.chance import Chance
from noisyjax.sweep.report.statistics import noisy_runs, scores
from noisyjax.sweep.results import SweepResult

# These keep the page small.
_MOST_TABLE_CELLS = 20_000
_MOST_MATRIX_ENTRIES = 200_000
_MOST_MATRIX_CLASSES = 100


class ClassTable(NamedTuple):
    """Each class's training rows, and each series' mean accuracy on it in per cent."""

    title: str
    frame: pd.DataFrame
    is_open: bool  # Whether the page shows it at first.


def class_tables(compared: pd.DataFrame, result: SweepResult, chance: Chance) -> list[ClassTable]:
    """Returns a table for each panel and level, with the commonest class first."""
    panel_and_level_to_open = _panel_and_level_to_open(compared, chance)
    classes = result.config["classes"]
    tables = []
    cells = 0
    for (panel, level), runs in _by_panel_and_level(compared):
        columns: dict[str, Any] = {"class": classes}
        counts = [result.runs[place].class_rows for place in runs.index]
        known_counts = [count for count in counts if count is not None]
        if known_counts:
            columns["training rows"] = np.mean(known_counts, axis=0).round().astype(int)
        for series, series_runs in runs.groupby("series", sort=False):
            accuracies = [result.runs[place].class_accuracy for place in series_runs.index]
            known = [accuracy for accuracy in accuracies if accuracy is not None]
            if len(known) == len(accuracies):  # A series in which a run failed gets no column.
                means = np.mean(known, axis=0)  # [K]. It is NaN for a class with no test row.
                columns[f"{series}, %"] = [_per_cent_cell(mean) for mean in means]
        frame = pd.DataFrame(columns)
        if known_counts:
            frame = frame.sort_values("training rows", ascending=False, kind="stable")
        cells += frame.size
        if cells > _MOST_TABLE_CELLS:
            break
        is_open = (panel, level) == panel_and_level_to_open
        tables.append(ClassTable(f"{panel}, level {level:g}", frame, is_open))
    return tables


def _panel_and_level_to_open(compared: pd.DataFrame, chance: Chance) -> tuple[str, float] | None:
    """Returns which table of classes the page shows at first, if the sweep has an imbalance.

    It is that of the highest imbalance, and then the highest level, at which a method beats chance.
    """
    runs = noisy_runs(compared)
    if not (runs["imbalance"] > 1).any():
        return None
    without_oracles = runs[runs["oracle"] == 0]
    means = scores(without_oracles, by=["imbalance", "noise_level", "panel", "series"])
    hardest_first = means.sort_values(["imbalance", "noise_level"], ascending=False)
    for point in hardest_first.to_dict("records"):
        if chance.is_beaten_by(point["mean"]):
            return point["panel"], point["noise_level"]
    return None


def matrix_data(table: pd.DataFrame, result: SweepResult) -> dict[str, Any]:
    """Returns the JSON for web/matrices.js: the `classes`, and the `settings` of the lowest seed.

    A setting is a pair [name, matrices], and a matrix is a pair [name, rows in per cent].
    """
    classes = result.config["classes"]
    settings = []
    entries = 0
    for (panel, level), runs in _by_panel_and_level(table):
        first_seed_runs = runs[runs["seed"] == runs["seed"].min()]
        by_name = {row.series: result.runs[row.Index].q for row in first_seed_runs.itertuples()}
        any_run = result.runs[first_seed_runs.index[0]]  # They all saw the same labels.
        by_name["realised"] = any_run.realised_q
        matrices = {name: q for name, q in by_name.items() if q is not None}
        entries += len(matrices) * len(classes) ** 2
        if len(classes) > _MOST_MATRIX_CLASSES or entries > _MOST_MATRIX_ENTRIES:
            break
        in_per_cent = [[name, _in_per_cent(q)] for name, q in matrices.items()]
        if in_per_cent:
            settings.append([f"{panel}, level {level:g}", in_per_cent])
    return {"classes": classes, "settings": settings}


def _by_panel_and_level(table: pd.DataFrame) -> Any:
    """Groups the runs by panel and level, without the levels that were added for one curve."""
    runs = noisy_runs(table)
    runs = runs[~runs["is_added_level"]].sort_values("noise_level", kind="stable")
    return runs.groupby(["panel", "noise_level"])


def _per_cent_cell(share: float) -> str:
    return "" if np.isnan(share) else f"{100 * share:.1f}"


def _in_per_cent(q: np.ndarray) -> list[list[float]]:
    per_cents = 100 * q.astype(float)
    return per_cents.round(1).tolist()
