"""Figures of noise matrices: each method's beside the realised one, and their paths in time.

The index of the named table is each run's position in `result.runs`.
"""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from noisyjax.sweep.report.plots.style import MAX_PANELS, short_names, wrapped
from noisyjax.sweep.results import SweepResult

_MAX_ROWS = 4
_MAX_COLUMNS = 6
_MAX_NAMED_CLASSES = 30
_NAME_LETTERS = 20
_TITLE_LETTERS = 22
_FIGURE_TITLE_LETTERS_PER_COLUMN = 20
_COLOUR_BAR_TICKS = (0, 0.01, 0.1, 0.25, 0.5, 1)

# What a figure's size is made of.
_MIN_CELL_SIDE = 1.75
_SIDE_PER_CLASS = 0.11
_CELL_PADDING = 0.3
_ROW_GAP = 0.1
_TITLE_LINE_HEIGHT = 0.15
_EXTRA_WIDTH = 1.6  # For the rows' labels and the colour bar.
_EXTRA_HEIGHT = 0.6  # For the figure's title and the label of the x axis.
_FONT_POINTS_PER_LETTER_INCH = 110  # A letter is about font size / 110 inches wide.


class _Cell(NamedTuple):
    """One matrix [K, K] of a figure."""

    title: str
    matrix: np.ndarray


class _Row(NamedTuple):
    """One row of a figure, with the label of its y axis."""

    label: str
    cells: list[_Cell]


def side_by_side(table: pd.DataFrame, result: SweepResult) -> Figure | None:
    """Draws the first seed's matrices for a few settings, among them the noisiest.

    A setting is a pair of a panel and a noise level.
    """
    first_seed_runs = _first_seed_with_q(table, result)
    settings = list(first_seed_runs.groupby(["panel", "noise_level"]))
    if not settings:
        return None
    series_count = max(len(runs) for _, runs in settings)
    cell_count = min(series_count, MAX_PANELS) + 1  # The realised matrix comes first.
    rows_per_setting = math.ceil(cell_count / _MAX_COLUMNS)
    most_settings = max(_MAX_ROWS // rows_per_setting, 1)
    # Counting from the end keeps the noisiest setting, even if there is room for only one.
    from_the_end = _evenly_spaced(settings[::-1], most_settings)
    shown_settings = from_the_end[::-1]

    rows = []
    for (panel, level), runs in shown_settings:
        panel_lines = str(panel).replace(", ", "\n")
        label = f"{panel_lines}\nlevel {level:g}\n\nnoisy label"
        cells = _cells_of_setting(runs, result)
        for start in range(0, len(cells), _MAX_COLUMNS):
            rows.append(_Row(label, cells[start : start + _MAX_COLUMNS]))
    figure = _draw_grid(rows, result.config["classes"])

    limits = []
    if len(shown_settings) < len(settings):
        limits.append(f"{len(shown_settings)} of {len(settings)} settings")
    if series_count > MAX_PANELS:
        limits.append(f"the first {MAX_PANELS} of {series_count} methods")
    title = f"This shows {' and '.join(limits)}." if limits else ""
    figure.suptitle(title, fontsize=9)
    return figure


def _cells_of_setting(runs: pd.DataFrame, result: SweepResult) -> list[_Cell]:
    """Returns the realised Q, if it is known, and then the Q of each run on those labels."""
    cells = []
    realised_q = result.runs[runs.index[0]].realised_q
    if realised_q is not None:
        cells.append(_Cell("realised", realised_q))
    for row in runs.head(MAX_PANELS).itertuples():
        run = result.runs[row.Index]
        assert run.q is not None
        title = row.series.replace(", ", "\n")
        if run.q_error is not None:
            title += f"\nQ error {run.q_error:.3f}"
        cells.append(_Cell(title, run.q))
    return cells


def paths(table: pd.DataFrame, result: SweepResult) -> Figure | None:
    """Draws Q, the confusion matrix C and their product over one run in which Q moves."""
    run = _run_with_moving_q(table, result)
    if run is None:
        return None
    curve = result.runs[run.name].curve  # A row's `name` is its index in the table.
    q = curve["q"]  # [evaluations, K, K], as are the next two.
    confusion = curve["confusion"]
    product = q @ confusion
    shown = _evenly_spaced(range(len(curve["step"])), _MAX_COLUMNS)
    q_cells = [_Cell(f"step {curve['step'][i]}", q[i]) for i in shown]
    confusion_cells = [_Cell(title="", matrix=confusion[i]) for i in shown]
    product_cells = [_Cell(title="", matrix=product[i]) for i in shown]
    rows = [
        _Row("Q, the noise\n\nnoisy label", q_cells),
        _Row("C, the network\n\npredicted class", confusion_cells),
        _Row("Q C, both together\n\nnoisy label", product_cells),
    ]
    figure = _draw_grid(rows, result.config["classes"])
    title = f"{run['series']}, {run['panel']}, level {run['noise_level']:g}, seed {run['seed']}"
    figure.suptitle(wrapped(title, _FIGURE_TITLE_LETTERS_PER_COLUMN * len(shown)), fontsize=9)
    return figure


def _run_with_moving_q(table: pd.DataFrame, result: SweepResult) -> pd.Series | None:
    """Returns the table's row of a run whose Q moves, at the middle level. It prefers learned_q."""
    runs = _first_seed_with_q(table, result)
    has_moving_q = [_q_moves(result.runs[position].curve) for position in runs.index]
    runs = runs[has_moving_q]
    if runs.empty:
        return None
    methods = list(runs["method"])
    method = "learned_q" if "learned_q" in methods else methods[-1]
    runs = runs[runs["method"] == method]
    levels = np.sort(runs["noise_level"].unique())
    middle_level = levels[len(levels) // 2]
    at_middle_level = runs[runs["noise_level"] == middle_level]
    return at_middle_level.iloc[-1]


def _q_moves(curve: dict[str, np.ndarray]) -> bool:
    if "q" not in curve:
        return False
    range_over_time = np.ptp(curve["q"], axis=0)  # [K, K]
    return bool(range_over_time.any())


def _first_seed_with_q(table: pd.DataFrame, result: SweepResult) -> pd.DataFrame:
    """Returns the runs that have a Q, at the lowest of their seeds."""
    has_q = [result.runs[position].q is not None for position in table.index]
    runs = table[has_q]
    return runs[runs["seed"] == runs["seed"].min()]


def _evenly_spaced(items: Sequence, count: int) -> list:
    """Returns up to so many items, evenly spaced from the first to the last."""
    exact_positions = np.linspace(0, len(items) - 1, min(len(items), count))
    positions = exact_positions.round().astype(int)
    return [items[position] for position in positions]


def number_unprintable_names(figure: Figure) -> None:
    """Replaces an axis's class names by numbers from 1, if Matplotlib's font lacks any letter."""
    default_font_file = font_manager.findfont(font_manager.FontProperties())
    font = font_manager.get_font(default_font_file)
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            names = [label.get_text() for label in axis.get_ticklabels()]
            glyphs = [font.get_char_index(ord(letter)) for letter in "".join(names)]
            if 0 in glyphs:  # Glyph 0 stands for a letter that the font lacks.
                axis.set_ticklabels([str(number) for number in range(1, len(names) + 1)])


def _draw_grid(rows: Sequence[_Row], classes: Sequence[str]) -> Figure:
    """Returns a figure of the rows' matrices, with class names on its left and lower edges."""
    names = short_names(classes, _NAME_LETTERS) if len(classes) <= _MAX_NAMED_CLASSES else []
    font_size = 8 if len(names) <= 10 else 6
    column_count = max(len(row.cells) for row in rows)
    figure = Figure(_figure_size(rows, column_count, names, font_size), layout="constrained")
    grid = figure.subplots(len(rows), column_count, squeeze=False)

    for row_axes, row in zip(grid, rows, strict=True):
        for axes, cell in zip(row_axes, row.cells, strict=False):
            image = _draw_cell(axes, cell)
        for unused in row_axes[len(row.cells) :]:
            unused.set_axis_off()
        row_axes[0].set_ylabel(wrapped(row.label, _TITLE_LETTERS))
        row_axes[0].set_yticks(range(len(names)), names, fontsize=font_size)

    rotation: dict[str, Any] = {}
    if any(len(name) > 1 for name in names):
        rotation = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
    for column_axes in grid.T:
        used_axes = [axes for axes in column_axes if axes.axison]  # Unused ones were turned off.
        lowest = used_axes[-1]
        lowest.set_xlabel("true class")
        lowest.set_xticks(range(len(names)), names, fontsize=font_size, **rotation)

    share_of_height = min(1, 2 / len(rows))  # The bar is at most as tall as two rows.
    # All cells have the same colour scale, so the last cell's `image` stands for them all.
    bar = figure.colorbar(image, ax=grid, shrink=share_of_height, label="probability")
    tick_positions = np.sqrt(_COLOUR_BAR_TICKS).tolist()  # The cells show square roots.
    bar.set_ticks(tick_positions, labels=[f"{tick:g}" for tick in _COLOUR_BAR_TICKS])
    return figure


def _draw_cell(axes: Axes, cell: _Cell) -> AxesImage:
    # The square root makes the small entries off the diagonal visible.
    image = axes.imshow(np.sqrt(cell.matrix), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.set(title=wrapped(cell.title, _TITLE_LETTERS), xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.8")
    return image


def _figure_size(
    rows: Sequence[_Row], column_count: int, names: Sequence[str], font_size: int
) -> tuple[float, float]:
    """Returns a width and a height that leave room for the titles and the class names."""
    side = max(_MIN_CELL_SIDE, _SIDE_PER_CLASS * len(names) + _CELL_PADDING)
    longest_name = max((_printed_width(name) for name in names), default=0)
    letter_width = font_size / _FONT_POINTS_PER_LETTER_INCH
    name_margin = letter_width * longest_name
    extra_title_lines = 0
    for row in rows:
        titles = [wrapped(cell.title, _TITLE_LETTERS) for cell in row.cells]
        extra_title_lines += max(title.count("\n") for title in titles)

    width = side * column_count + _EXTRA_WIDTH
    height = (side + _ROW_GAP) * len(rows) + _TITLE_LINE_HEIGHT * extra_title_lines + _EXTRA_HEIGHT
    return width + name_margin, height + name_margin


def _printed_width(name: str) -> int:
    """Returns the name's width in Latin letters. A wide East Asian character counts as two."""
    width = 0
    for letter in name:
        is_wide = unicodedata.east_asian_width(letter) in ("W", "F")  # Wide or full-width.
        width += 2 if is_wide else 1
    return width
