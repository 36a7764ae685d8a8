"""The numbers behind the page's chart, in which the reader chooses what to see."""

from typing import Any

import numpy as np
import pandas as pd

from noisyjax.sweep.report.plots.style import looks
from noisyjax.sweep.report.statistics import scores
from noisyjax.sweep.results import SweepResult

_OVER_TIME = {
    "test_accuracy": "Test accuracy over training",
    "accuracy_on_wrong_labels": "Memorisation: wrong labels that the network predicts",
    "accuracy_on_right_labels": "Right labels that the network predicts",
}
_MOST_POINTS = 50


def chart_data(table: pd.DataFrame, result: SweepResult) -> dict[str, Any]:
    """`charts[figure][setting][series]` lists points [x, mean over the seeds in per cent]."""
    table = table[table["train_size"] > 0]
    by_level = scores(table, ["panel", "series", "noise_level"]).rename(
        columns={"noise_level": "x"}
    )
    charts = [_chart("Test accuracy against noise", "Noise level", by_level.sort_values("x"))]
    own = {name: name for run in result.runs for name in run.metrics}
    for name, title in (_OVER_TIME | own).items():
        points = [
            (f"{row.panel}, level {row.noise_level:g}", row.series, step, value)
            for place, row in zip(table.index, table.itertuples(), strict=True)
            for step, value in _points(result.runs[place].curve, name)
        ]
        frame = pd.DataFrame(points, columns=["panel", "series", "x", "mean"])
        means = frame.groupby(["panel", "series", "x"], sort=False)["mean"].mean(skipna=False)
        charts.append(_chart(title, "Step", means.reset_index(), "%" * (name in _OVER_TIME)))
    styles = [
        {"name": name, "colour": look["color"], "dashed": look["linestyle"] != "-"}
        for name, look in looks(table["series"]).items()
    ]
    return {"charts": [chart for chart in charts if chart["settings"]], "series": styles}


def _points(curve: dict[str, np.ndarray], name: str) -> list[tuple[int, float]]:
    kept = np.unique(np.linspace(0, len(curve["step"]) - 1, _MOST_POINTS).round().astype(int))
    return [(int(curve["step"][i]), float(curve[name][i])) for i in kept if name in curve]


def _chart(title: str, axis: str, means: pd.DataFrame, unit: str = "%") -> dict[str, Any]:
    means = means[np.isfinite(means["mean"].astype(float))]
    means = means.assign(
        mean=(means["mean"].astype(float) * (100 if unit else 1)).round(2 if unit else 4)
    )
    settings = [
        [panel, [[name, x[["x", "mean"]].to_numpy().tolist()] for name, x in own.groupby("series")]]
        for panel, own in means.groupby("panel", sort=False)
    ]
    return {"title": title, "axis": axis, "unit": unit, "settings": settings}
