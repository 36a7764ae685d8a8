"""The look that all figures share. They are built without pyplot, so no display is needed."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisyjax.sweep.report.captions import ORACLE_MARK

RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.92",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "savefig.dpi": 200,
    "svg.hashsalt": "noisyjax",  # Equal results give equal files.
    "text.parse_math": False,  # A class called "$5 to $10" is not a formula.
}
MAX_PANELS = 24
MAX_BANDS = 8  # With more series than this, their bands hide each other.

# Okabe and Ito's palette, which colour-blind readers can tell apart, then some of Tol's.
_COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255",
    "#999933", "#332288", "#117733", "#EE3377", "#44BB99", "#888888", "#AA4499", "#663300",
)  # fmt: skip
_MARKERS = "os^Dv<>PX*phd12"
_DASHES = ("-", ":", "-.")  # Each serves MAX_BANDS series in a row.

_SINGLE_PANEL_SIZE = (5.0, 3.5)
_PANEL_WIDTH = 3.3
_PANEL_HEIGHT = 2.6
_TITLE_HEIGHT = 0.5

_LEGEND_LETTERS = 45
_LEGEND_SYMBOL_WIDTH = 0.5
_LEGEND_LETTER_WIDTH = 0.065
_LEGEND_LINE_HEIGHT = 0.18

LineStyle = dict[str, Any]  # Keywords for `Axes.plot`.


def line_styles(series: Iterable[str]) -> dict[str, LineStyle]:
    """Returns a colour, a marker and a line for each distinct series. An oracle's is dashed."""
    styles = {}
    for number, name in enumerate(dict.fromkeys(series)):
        block = number // MAX_BANDS  # So many series in a row share one kind of line.
        dashes = _DASHES[block % len(_DASHES)]
        styles[name] = {
            "color": _COLOURS[number % len(_COLOURS)],
            "marker": _MARKERS[number % len(_MARKERS)],
            "linestyle": "--" if name.endswith(ORACLE_MARK) else dashes,
        }
    return styles


def wrapped(text: str, letters: int) -> str:
    """Returns the whole text, in lines of at most so many letters. Its own line breaks stay."""
    return "\n".join(textwrap.fill(line, letters) for line in text.split("\n"))


def short_names(names: Sequence[str], letters: int) -> list[str]:
    """Returns names that fit an axis. If cutting would make two alike, each gets its number.

    >>> short_names(["cat", "hippopotamus"], 8)
    ['cat', 'hipp…mus']
    """
    head = letters // 2
    tail = head - 1  # The ellipsis takes one place.
    short = []
    for name in names:
        if len(name) <= letters:
            short.append(name)
        else:
            short.append(f"{name[:head]}…{name[-tail:]}")
    if len(set(short)) == len(short):
        return short
    return [f"{number}. {name}" for number, name in enumerate(short, start=1)]


def panels(
    count: int, share_y: bool = True, columns: int | None = None
) -> tuple[Figure, list[Axes]]:
    """Returns a new figure and its panels. By default they stand in rows of up to three."""
    if columns is None:
        columns = 2 if count == 4 else min(count, 3)  # Four panels form a square.
    rows = math.ceil(count / columns)
    if count == 1:
        size = _SINGLE_PANEL_SIZE
    else:
        size = (_PANEL_WIDTH * columns, _PANEL_HEIGHT * rows + _TITLE_HEIGHT)
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(rows, columns, sharey=share_y, squeeze=False)
    all_axes = list(grid.flat)
    for unused in all_axes[count:]:
        unused.remove()
    return figure, all_axes[:count]


def figure_title(text: str, panel_count: int) -> str:
    """Returns the text as a title. If there are too many panels to draw, it adds a line on that."""
    if panel_count > MAX_PANELS:
        text += f"\nThe first {MAX_PANELS} of {panel_count} panels; results.csv has all."
    return text.strip()


def add_legend(figure: Figure) -> None:
    """Adds one legend under all panels, and makes the figure taller for it."""
    handles_by_label = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        for handle, label in zip(handles, labels, strict=True):
            handles_by_label[wrapped(label, _LEGEND_LETTERS)] = handle

    text_lines = []
    for label in handles_by_label:
        text_lines.extend(label.split("\n"))
    longest = max((len(line) for line in text_lines), default=0)
    column_width = _LEGEND_SYMBOL_WIDTH + _LEGEND_LETTER_WIDTH * longest
    columns = max(int(figure.get_figwidth() / column_width), 1)
    legend_height = _LEGEND_LINE_HEIGHT * (len(text_lines) // columns)
    figure.set_figheight(figure.get_figheight() + legend_height)
    figure.legend(
        handles_by_label.values(),
        handles_by_label.keys(),
        loc="outside lower center",
        ncols=columns,
    )
