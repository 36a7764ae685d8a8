"""Drawing means over seeds as lines with 95% intervals, which most of the figures are made of."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisyjax.sweep.report.captions import TRUSTED_ONLY
from noisyjax.sweep.report.plots.style import (
    MAX_BANDS,
    MAX_PANELS,
    LineStyle,
    add_legend,
    figure_title,
    line_styles,
    panels,
    wrapped,
)
from noisyjax.sweep.report.statistics import noisy_runs, scores

ReferenceCurves = Mapping[str, Mapping[float, float]]  # By name, the accuracy at each level.

TITLE_LETTERS = 42
_NOTE_LETTERS = 80
# Crosses mark failed runs. These are the height of their first row and the step to the next, as
# shares of the panel's height.
_CROSS_HEIGHT = 0.03
_CROSS_ROW_STEP = 0.04
_CROSS_ROW_ID = "failed"  # Tells a row of crosses from the other lines of its panel.


class Quantity(NamedTuple):
    """What an axis shows: a column of the table, and its label."""

    column: str
    label: str


def lines_figure(
    table: pd.DataFrame,
    x: Quantity,
    y: Quantity,
    reference: ReferenceCurves | None = None,
    columns: int | None = None,
) -> Figure | None:
    """Returns a figure with a panel for each `panel` of the table, and a line for each `series`.

    Args:
        table: The named table, or one like it.
        x: What varies along a line.
        y: A share, which is drawn in per cent.
        reference: Curves to draw in every panel.
        columns: The number of panels in a row.

    Returns:
        The figure, or None if no run has a value of `y`.
    """
    runs = noisy_runs(table)
    means = scores(runs, ["panel", "series", x.column], y.column)
    if means.empty:
        return None
    styles = line_styles(runs["series"])
    is_gain = y.column == "gain"
    y_label = y.label
    if (table["test_labels"] == "noisy").any():
        y_label += ", on noisy labels"

    panel_names = means["panel"].unique()[:MAX_PANELS]
    # Accuracies at different levels lie far apart, so a level's panel has its own y axis.
    has_panel_per_level = x.column != "noise_level"
    figure, all_axes = panels(len(panel_names), share_y=not has_panel_per_level, columns=columns)
    for axes, panel in zip(all_axes, panel_names, strict=True):
        panel_means = means[means["panel"] == panel]
        x_values = panel_means[x.column]
        if x_values.nunique() == 1:
            _draw_dots(axes, panel_means, styles)
            title = f"{panel}, {x.column} {x_values.iloc[0]:g}"
            axes.set(title=wrapped(title, TITLE_LETTERS), ylabel=y_label)
        else:
            _draw_lines(axes, panel_means, x.column, styles, is_share=not is_gain)
            _draw_reference(axes, reference or {})
            axes.set(title=wrapped(panel, TITLE_LETTERS), xlabel=x.label, ylabel=y_label)
        if is_gain:
            axes.axhline(0, color="0.3", linewidth=0.8)
        _draw_trusted_only(axes, table, panel, y.column)
        axes.grid()

    note = ""
    drawn_series = set(means["series"])
    missing_series = [series for series in styles if series not in drawn_series]
    if missing_series and not is_gain:  # The baseline never has a gain.
        note = wrapped(f"Nothing to draw for {', '.join(missing_series)}.", _NOTE_LETTERS)
    figure.suptitle(figure_title(note, means["panel"].nunique()), fontsize=9)
    add_legend(figure)
    return figure


def draw_line(
    axes: Axes, points: pd.DataFrame, x_column: str, style: LineStyle, is_share: bool
) -> None:
    """Draws one series as a line with a 95% band, from its rows of `scores`, sorted by x.

    With `is_share`, the band is clipped to lie from 0 to 100 per cent.
    """
    x = points[x_column]
    mean = 100 * points["mean"]
    margin = 100 * points["margin"]
    low = (mean - margin).to_numpy()
    high = (mean + margin).to_numpy()
    if is_share:
        low = low.clip(0, 100)
        high = high.clip(0, 100)
    axes.plot(x, mean, label=str(points["series"].iloc[0]), **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
    has_failure = points["failed"] > 0
    _draw_crosses(axes, x[has_failure], style)


def _draw_lines(
    axes: Axes, means: pd.DataFrame, x_column: str, styles: Mapping[str, LineStyle], is_share: bool
) -> None:
    """Draws a line for each series of a panel."""
    means = means.sort_values(x_column, kind="stable")
    if len(styles) > MAX_BANDS:  # The series' bands would hide each other, so none is drawn.
        means = means.assign(margin=0)
    for series, points in means.groupby("series", sort=False):
        draw_line(axes, points, x_column, styles[str(series)], is_share)


def _draw_dots(axes: Axes, means: pd.DataFrame, styles: Mapping[str, LineStyle]) -> None:
    """Draws the series side by side, for a panel that has only one value of x."""
    for position, point in enumerate(means.to_dict("records")):
        style: LineStyle = styles[point["series"]] | {"linestyle": "none"}
        axes.errorbar(
            position,
            100 * point["mean"],
            yerr=100 * np.nan_to_num(point["margin"]),
            capsize=3,
            label=point["series"],
            **style,
        )
        if np.isnan(point["mean"]):
            _draw_crosses(axes, [position], style)
    axes.set(xticks=[], xlim=(-1, len(means)))


def _draw_crosses(axes: Axes, x: Collection[float], style: LineStyle) -> None:
    """Marks where a series' runs failed, in a row of its own at the foot of the panel."""
    if len(x) == 0:
        return
    rows_so_far = sum(line.get_gid() == _CROSS_ROW_ID for line in axes.lines)
    row = rows_so_far % MAX_BANDS  # After so many rows, they begin again at the foot.
    height = _CROSS_HEIGHT + _CROSS_ROW_STEP * row
    axes.plot(
        list(x),
        [height] * len(x),
        "X",
        color=style["color"],
        markersize=7,
        transform=axes.get_xaxis_transform(),  # It takes y as a share of the panel's height.
        gid=_CROSS_ROW_ID,
    )


def _draw_reference(axes: Axes, reference: ReferenceCurves) -> None:
    for name, accuracy_by_level in reference.items():
        levels = sorted(accuracy_by_level)
        per_cents = [100 * accuracy_by_level[level] for level in levels]
        axes.plot(levels, per_cents, ":x", color="0.35", label=name)


def _draw_trusted_only(axes: Axes, table: pd.DataFrame, panel: str, y_column: str) -> None:
    """Draws a horizontal line for the runs that trained on nothing but this panel's clean rows."""
    runs = noisy_runs(table)
    clean_sizes = runs.loc[runs["panel"] == panel, "clean_size"]
    is_trusted_only = table["train_size"] == 0
    has_same_clean_size = table["clean_size"].isin(clean_sizes)
    trusted_only = table[is_trusted_only & has_same_clean_size]
    values = trusted_only[y_column]
    if not values.empty and values.notna().all():
        axes.axhline(100 * values.mean(), color="0.4", linestyle="-.", label=TRUSTED_ONLY)
