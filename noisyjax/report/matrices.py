"""Figures of noise matrices: each method's beside the realised one, and their paths in time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from noisyjax.report.views import SweepView

_MOST_ROWS = 4
_MOST_COLUMNS = 6
_MOST_NAMED_CLASSES = 20

Cell = tuple[str, np.ndarray]  # A title and a matrix.


def side_by_side(table: pd.DataFrame, result: SweepView) -> Figure | None:
    """The first seed's matrices, a row for each of a few settings, the noisiest among them."""
    rows: dict[str, list[Cell]] = {}
    for (panel, level), runs in _first_seed(table, result).groupby(["panel", "noise_level"]):
        cells = []
        if (realised := result.runs[runs.index[0]].realised_q) is not None:
            cells.append(("realised", realised))
        for index, series in runs["series"].head(_MOST_COLUMNS - 1).items():
            run = result.runs[int(str(index))]
            assert run.q is not None
            error = "" if run.q_error is None else f"\nQ error {run.q_error:.3f}"
            cells.append((series.replace(", ", "\n") + error, run.q))
        rows[f"{str(panel).replace(', ', chr(10))}\nlevel {level:g}\n\nnoisy label"] = cells
    if not rows:
        return None
    kept = _evenly(list(rows), _MOST_ROWS)
    return _grid({name: rows[name] for name in kept}, result.config["classes"])


def paths(table: pd.DataFrame, result: SweepView) -> Figure | None:
    """Q, the confusion matrix C and their product over one run in which Q moves."""
    runs = _first_seed(table, result)
    curves = [result.runs[index].curve for index in runs.index]
    runs = runs[["q" in curve and np.ptp(curve["q"], 0).any() for curve in curves]]
    if runs.empty:
        return None
    runs = runs[runs["method"] == runs["method"].iloc[-1]]
    levels = np.sort(runs["noise_level"].unique())
    row = runs[runs["noise_level"] == levels[len(levels) // 2]].iloc[-1]
    curve = result.runs[int(str(row.name))].curve
    points = _evenly(range(len(curve["step"])), _MOST_COLUMNS)
    series = {"Q": curve["q"], "C": curve["confusion"], "Q C": curve["q"] @ curve["confusion"]}
    rows = {
        name: [(f"step {curve['step'][i]}" if name == "Q" else "", path[i]) for i in points]
        for name, path in series.items()
    }
    figure = _grid(rows, result.config["classes"])
    figure.suptitle(f"{row['series']}, {row['panel']}, level {row['noise_level']:g}", fontsize=9)
    return figure


def _first_seed(table: pd.DataFrame, result: SweepView) -> pd.DataFrame:
    """The runs of the lowest seed that have a Q. The table's index is their place in `result`."""
    runs = table[[run.q is not None for run in result.runs]]
    return runs[runs["seed"] == runs["seed"].min()]


def _evenly(items: Sequence, most: int) -> list:
    """Up to so many items, evenly spaced, with the first and the last."""
    places = np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)
    return [items[place] for place in places]


def _grid(rows: dict[str, list[Cell]], classes: Sequence[str]) -> Figure:
    columns = max(map(len, rows.values()))
    figure = Figure((1.75 * columns + 1.6, 1.95 * len(rows) + 0.4), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    names = [name[:12] for name in classes] if len(classes) <= _MOST_NAMED_CLASSES else []
    turn = 90 * any(len(name) > 1 for name in names)
    for line, (label, cells) in zip(grid, rows.items(), strict=True):
        for axes, (title, matrix) in zip(line, cells, strict=False):
            # The square root shows the small entries off the diagonal.
            image = axes.imshow(
                np.sqrt(matrix), cmap="Blues", vmin=0, vmax=1, interpolation="nearest"
            )
            axes.set(title=title, xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="0.8")
        for spare in line[len(cells) :]:
            spare.set_axis_off()
        line[0].set_ylabel(label)
        line[0].set_yticks(range(len(names)), names, fontsize=6)
    for axes in grid[-1]:
        axes.set_xlabel("true class")
        axes.set_xticks(range(len(names)), names, fontsize=6, rotation=turn)
    ticks = np.array([0, 0.01, 0.1, 0.25, 0.5, 1])
    bar = figure.colorbar(image, ax=grid, shrink=min(1, 2 / len(rows)), label="probability")
    bar.set_ticks(np.sqrt(ticks).tolist(), labels=[f"{tick:g}" for tick in ticks])
    return figure
