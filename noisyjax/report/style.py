"""The look that all figures share. They are built without pyplot, so no display is needed."""

import itertools
import math
from collections.abc import Iterable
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

# Okabe and Ito's palette, which colour-blind readers can tell apart, then Tol's wine and olive.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#999933",
)
_MARKERS = "os^Dv<>P"


def looks(series: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each series, and a dashed line for an oracle."""
    cycle = zip(dict.fromkeys(series), itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    return {
        name: {"color": colour, "marker": marker, "linestyle": "--" if "oracle" in name else "-"}
        for name, colour, marker in cycle
    }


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
        entries |= zip(labels, handles, strict=True)
    longest = max(map(len, entries), default=0)
    columns = max(int(figure.get_figwidth() / (0.5 + 0.065 * longest)), 1)
    figure.set_figheight(figure.get_figheight() + 0.18 * (len(entries) // columns))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
