"""Figures of noise matrices: each method's beside the realised one, and their paths in time."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.figure import Figure

from noisyjax.sweep.report.plots.style import MOST_PANELS, short_names, wrapped
from noisyjax.sweep.results import SweepResult

_MOST_ROWS = 4
_MOST_COLUMNS = 6
_MOST_NAMED_CLASSES = 20
_NAME_LETTERS, _TITLE_LETTERS = 20, 22

Cell = tuple[str, np.ndarray]  # A title and a matrix.


def side_by_side(table: pd.DataFrame, result: SweepResult) -> Figure | None:
    """The first seed's matrices, a row for each of a few settings, the noisiest among them."""
    settings = list(_first_seed(table, result).groupby(["panel", "noise_level"]))
    if not settings:
        return None
    methods = max(len(runs) for _, runs in settings)
    lines = math.ceil((min(methods, MOST_PANELS) + 1) / _MOST_COLUMNS)
    kept, rows = _evenly(settings[::-1], max(_MOST_ROWS // lines, 1))[::-1], []
    for (panel, level), runs in kept:
        cells = []
        if (realised := result.runs[runs.index[0]].realised_q) is not None:
            cells.append(("realised", realised))
        for index, series in runs["series"].head(MOST_PANELS).items():
            run = result.runs[int(str(index))]
            assert run.q is not None
            error = "" if run.q_error is None else f"\nQ error {run.q_error:.3f}"
            cells.append((series.replace(", ", "\n") + error, run.q))
        label = f"{str(panel).replace(', ', chr(10))}\nlevel {level:g}\n\nnoisy label"
        rows += [(label, cells[i : i + _MOST_COLUMNS]) for i in range(0, len(cells), _MOST_COLUMNS)]
    figure = _grid(rows, result.config["classes"])
    left_out = [f"{len(kept)} of {len(settings)} settings"] * (len(kept) < len(settings))
    left_out += [f"the first {MOST_PANELS} of {methods} methods"] * (methods > MOST_PANELS)
    figure.suptitle(f"This shows {' and '.join(left_out)}." * bool(left_out), fontsize=9)
    return figure


def paths(table: pd.DataFrame, result: SweepResult) -> Figure | None:
    """Q, the confusion matrix C and their product over one run in which Q moves."""
    runs = _first_seed(table, result)
    curves = [result.runs[index].curve for index in runs.index]
    runs = runs[["q" in curve and np.ptp(curve["q"], 0).any() for curve in curves]]
    if runs.empty:
        return None
    learned = runs["method"] == "learned_q"
    runs = runs[learned if learned.any() else runs["method"] == runs["method"].iloc[-1]]
    levels = np.sort(runs["noise_level"].unique())
    row = runs[runs["noise_level"] == levels[len(levels) // 2]].iloc[-1]
    curve = result.runs[int(str(row.name))].curve
    points = _evenly(range(len(curve["step"])), _MOST_COLUMNS)
    series = {
        "Q, the noise\n\nnoisy label": curve["q"],
        "C, the network\n\npredicted class": curve["confusion"],
        "Q C, both together\n\nnoisy label": curve["q"] @ curve["confusion"],
    }
    rows = {
        name: [(f"step {curve['step'][i]}" if path is curve["q"] else "", path[i]) for i in points]
        for name, path in series.items()
    }
    figure = _grid(list(rows.items()), result.config["classes"])
    title = f"{row['series']}, {row['panel']}, level {row['noise_level']:g}, seed {row['seed']}"
    figure.suptitle(wrapped(title, 20 * len(points)), fontsize=9)
    return figure


def number_unknown_names(figure: Figure) -> None:
    """Puts each class's place, from 1, for its name if Matplotlib's font lacks a letter of any."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        names = [label.get_text() for label in axis.get_ticklabels()]
        if not all(font.get_char_index(ord(letter)) for letter in "".join(names)):
            axis.set_ticklabels([str(place + 1) for place in range(len(names))])


def _width(name: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in name)


def _first_seed(table: pd.DataFrame, result: SweepResult) -> pd.DataFrame:
    """The runs of the lowest seed that have a Q. The table's index is their place in `result`."""
    runs = table[[run.q is not None for run in result.runs]]
    return runs[runs["seed"] == runs["seed"].min()]


def _evenly(items: Sequence, most: int) -> list:
    """Up to so many items, evenly spaced, with the first and the last."""
    places = np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)
    return [items[place] for place in places]


def _grid(rows: list[tuple[str, list[Cell]]], classes: Sequence[str]) -> Figure:
    columns = max(len(cells) for _, cells in rows)
    names = short_names(classes, _NAME_LETTERS) if len(classes) <= _MOST_NAMED_CLASSES else []
    points = 8 if len(names) <= 10 else 6
    side, margin = (
        max(1.75, 0.11 * len(names) + 0.3),
        points / 110 * max(map(_width, names), default=0),
    )
    titles = sum(max(wrapped(x, _TITLE_LETTERS).count("\n") for x, _ in cells) for _, cells in rows)
    size = side * columns + 1.6 + margin, (side + 0.1) * len(rows) + 0.15 * titles + 0.6 + margin
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    turned: dict[str, Any] = {
        "rotation": 90,
        "rotation_mode": "anchor",
        "ha": "right",
        "va": "center",
    }
    turned = turned if any(len(name) > 1 for name in names) else {}
    for line, (label, cells) in zip(grid, rows, strict=True):
        for axes, (title, matrix) in zip(line, cells, strict=False):
            # The square root shows the small entries off the diagonal.
            image = axes.imshow(
                np.sqrt(matrix), cmap="Blues", vmin=0, vmax=1, interpolation="nearest"
            )
            axes.set(title=wrapped(title, _TITLE_LETTERS), xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="0.8")
        for spare in line[len(cells) :]:
            spare.set_axis_off()
        line[0].set_ylabel(wrapped(label, _TITLE_LETTERS))
        line[0].set_yticks(range(len(names)), names, fontsize=points)
    for column in grid.T:
        axes = [axes for axes in column if axes.axison][-1]
        axes.set_xlabel("true class")
        axes.set_xticks(range(len(names)), names, fontsize=points, **turned)
    ticks = np.array([0, 0.01, 0.1, 0.25, 0.5, 1])
    bar = figure.colorbar(image, ax=grid, shrink=min(1, 2 / len(rows)), label="probability")
    bar.set_ticks(np.sqrt(ticks).tolist(), labels=[f"{tick:g}" for tick in ticks])
    return figure
