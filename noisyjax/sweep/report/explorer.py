"""The numbers behind the page's interactive chart, which web/explorer.js draws."""

from typing import Any

import numpy as np
import pandas as pd

from noisyjax.sweep.report.plots.style import line_styles
from noisyjax.sweep.report.statistics import POINT_COLUMNS, noisy_runs, scores
from noisyjax.sweep.results import SweepResult, headline_metric, own_metrics

_CURVE_TITLES = {
    "test_accuracy": "Test accuracy over training",
    "accuracy_on_wrong_labels": "Memorisation: wrong labels that the network predicts",
    "accuracy_on_right_labels": "Right labels that the network predicts",
}
_POINTS_PER_CURVE = 50  # At most, to keep the page small.


def chart_data(table: pd.DataFrame, result: SweepResult) -> dict[str, Any]:
    """Returns the JSON for the page, from the named table.

    It has `series`, with the name and the look of each line, and `charts`. A chart has its `title`,
    the name of its x `axis`, its `unit` and its `settings`. A setting is a pair [name, lines], a
    line is a pair [series, points], and a point is a pair [x, mean over the seeds].
    """
    runs = noisy_runs(table)
    means = scores(runs, POINT_COLUMNS, "test_accuracy")
    by_level = means.rename(columns={"noise_level": "x"}).sort_values("x")
    charts = [_chart("Test accuracy against noise", "Noise level", by_level, in_per_cent=True)]
    if headline_metric(result.runs) == "balanced_accuracy":
        balanced = scores(runs, POINT_COLUMNS, "balanced_accuracy")
        by_level = balanced.rename(columns={"noise_level": "x"}).sort_values("x")
        title = "Balanced accuracy against noise"
        charts.insert(0, _chart(title, "Noise level", by_level, in_per_cent=True))
    for name, title in _CURVE_TITLES.items():
        charts.append(_chart(title, "Step", _mean_curves(runs, result, name), in_per_cent=True))
    for name in own_metrics(result.runs):
        charts.append(_chart(name, "Step", _mean_curves(runs, result, name), in_per_cent=False))

    series = [
        {"name": name, "colour": style["color"], "dashed": style["linestyle"] != "-"}
        for name, style in line_styles(runs["series"]).items()
    ]
    return {"charts": [chart for chart in charts if chart["settings"]], "series": series}


def _mean_curves(runs: pd.DataFrame, result: SweepResult, name: str) -> pd.DataFrame:
    """Returns the `mean` over seeds of one entry of the curves, by `panel`, `series` and step `x`.

    Each level gets a panel of its own. The index of `runs` is their position in `result.runs`.
    """
    points = []
    for run in runs.sort_values(["panel", "noise_level"], kind="stable").itertuples():
        curve = result.runs[run.Index].curve
        if name not in curve:
            continue
        panel = f"{run.panel}, level {run.noise_level:g}"
        evenly_spaced = np.linspace(0, len(curve["step"]) - 1, _POINTS_PER_CURVE)
        shown_evaluations = np.unique(evenly_spaced.round().astype(int))
        for evaluation in shown_evaluations:
            step = int(curve["step"][evaluation])
            value = float(curve[name][evaluation])
            points.append((panel, run.series, step, value))
    frame = pd.DataFrame(points, columns=["panel", "series", "x", "mean"])
    by_point = frame.groupby(["panel", "series", "x"], sort=False)["mean"]
    return by_point.mean(skipna=False).reset_index()


def _chart(title: str, axis: str, means: pd.DataFrame, in_per_cent: bool) -> dict[str, Any]:
    """Returns one chart, from a table with the columns `panel`, `series`, `x` and `mean`."""
    values = means["mean"].astype(float)
    shown_values = (100 * values).round(2) if in_per_cent else values.round(4)
    means = means.assign(mean=shown_values)
    means = means[np.isfinite(values)]
    settings = []
    for panel, panel_means in means.groupby("panel", sort=False):
        lines = []
        for series, series_means in panel_means.groupby("series"):
            points = series_means[["x", "mean"]].to_numpy().tolist()
            lines.append([series, points])
        settings.append([panel, lines])
    return {"title": title, "axis": axis, "unit": "%" if in_per_cent else "", "settings": settings}
