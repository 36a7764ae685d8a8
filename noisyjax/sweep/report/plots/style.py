"""The look that all figures share. They are built without pyplot, so no display is needed."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

RC: dict[Any, Any] = {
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
MOST_PANELS = 24

# Okabe and Ito's palette, which colour-blind readers can tell apart, then some of Tol's.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255"),
    *("#999933", "#332288", "#117733", "#EE3377", "#44BB99", "#888888", "#AA4499", "#663300"),
)
_MARKERS = "os^Dv<>PX*phd12"
_LINES = ("-", ":", "-.")
MOST_BANDS = 8  # More series than this hide each other.
_LEGEND_LETTERS = 45


def looks(series: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour, a marker and a line for each series. An oracle's is dashed."""
    return {
        name: {
            "color": _COLOURS[i % len(_COLOURS)],
            "marker": _MARKERS[i % len(_MARKERS)],
            "linestyle": "--" if "oracle" in name else _LINES[i // MOST_BANDS % len(_LINES)],
        }
        for i, name in enumerate(dict.fromkeys(series))
    }


def wrapped(text: str, letters: int) -> str:
    """The whole text, in lines of at most so many letters."""
    return "\n".join(textwrap.fill(line, letters) for line in text.split("\n"))


def short_names(names: Sequence[str], letters: int) -> list[str]:
    """Names that fit an axis. If cutting would make two alike, each gets its number from 1."""
    half = letters // 2
    cut = [name if len(name) <= letters else f"{name[:half]}…{name[1 - half :]}" for name in names]
    return cut if len(set(cut)) == len(cut) else [f"{i}. {name}" for i, name in enumerate(cut, 1)]


def panels(
    count: int, share_y: bool = True, columns: int | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure of so many panels, in rows of up to three."""
    columns = columns or (2 if count == 4 else min(count, 3))
    rows = math.ceil(count / columns)
    size = (5.0, 3.5) if count == 1 else (3.3 * columns, 2.6 * rows + 0.5)
    figure = Figure(size, layout="constrained")
    axes = list(figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def add_legend(figure: Figure) -> None:
    """One legend under all panels."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= zip((wrapped(x, _LEGEND_LETTERS) for x in labels), handles, strict=True)
    longest = max((len(line) for name in entries for line in name.split("\n")), default=0)
    lines = sum(name.count("\n") + 1 for name in entries)
    columns = max(int(figure.get_figwidth() / (0.5 + 0.065 * longest)), 1)
    figure.set_figheight(figure.get_figheight() + 0.18 * (lines // columns))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
