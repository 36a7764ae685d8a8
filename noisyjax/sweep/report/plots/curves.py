"""Figures of accuracy: against noise, training size, gamma, label counts and time.

Each public function takes the named table. It returns a figure, or None if the sweep has nothing to
show there. The table's index is each run's position in `result.runs`.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from noisyjax.sweep.report.captions import describe
from noisyjax.sweep.report.plots.lines import (
    TITLE_LETTERS,
    Quantity,
    ReferenceCurves,
    draw_line,
    lines_figure,
)
from noisyjax.sweep.report.plots.style import (
    MAX_BANDS,
    MAX_PANELS,
    figure_title,
    line_styles,
    panels,
    wrapped,
)
from noisyjax.sweep.report.statistics import DATA_AXES, POINT_COLUMNS, noisy_runs, scores
from noisyjax.sweep.results import SweepResult

_LEVEL = Quantity("noise_level", "Noise level")
_STEP = Quantity("step", "Step")
_ERROR = Quantity("error", "Test error (%)")

_DATA_AXES_BUT_SIZE = [axis for axis in DATA_AXES if axis != "train_size"]
_MAX_PANELS_IN_TWO_COLUMNS = 8


def accuracy(table: pd.DataFrame, reference: ReferenceCurves, accuracy_name: str) -> Figure | None:
    """Draws the headline accuracy against the level, beside any reference curves."""
    return lines_figure(table, _LEVEL, _headline(accuracy_name), reference)


def accuracy_by_method(table: pd.DataFrame, accuracy_name: str) -> Figure | None:
    """Draws each series on axes of its own, if there are too many series to draw together.

    Behind each lie the others, in grey. Only the runs of the table's first `panel` are drawn.
    """
    runs = noisy_runs(table)
    means = scores(runs, POINT_COLUMNS)
    fit_in_one_panel = means["series"].nunique() <= MAX_BANDS
    if fit_in_one_panel or means["noise_level"].nunique() < 2:
        return None
    first_panel = means["panel"].iloc[0]
    panel_means = means[means["panel"] == first_panel]
    curves = {
        str(series): points.sort_values("noise_level")
        for series, points in panel_means.groupby("series", sort=False)
    }
    styles = line_styles(runs["series"])

    shown_series = list(curves)[:MAX_PANELS]
    figure, all_axes = panels(len(shown_series), columns=4)
    for axes, series in zip(all_axes, shown_series, strict=True):
        for points in curves.values():
            axes.plot(points["noise_level"], 100 * points["mean"], color="0.85", linewidth=1)
        draw_line(axes, curves[series], "noise_level", styles[series], is_share=True)
        axes.set(
            title=wrapped(series, TITLE_LETTERS),
            xlabel=_LEVEL.label,
            ylabel=_headline(accuracy_name).label,
        )
    figure.suptitle(figure_title(first_panel, len(curves)))
    return figure


def gain(table: pd.DataFrame, baseline: str, accuracy_name: str) -> Figure | None:
    """Draws each series' gain in headline accuracy over the baseline run on the same labels."""
    figure = lines_figure(table, _LEVEL, Quantity("gain", f"Gain in {accuracy_name} (points)"))
    if figure is not None:
        title = wrapped(f"Gain over {baseline}", TITLE_LETTERS)
        earlier_title = figure.get_suptitle()
        figure.suptitle(f"{title}\n{earlier_title}".strip(), fontsize=9)
    return figure


def error_by_level(table: pd.DataFrame) -> Figure | None:
    """Draws error against the noise level, with a panel for each training size."""
    if not _sizes_vary(table):
        return None
    return lines_figure(table.assign(error=1 - table["test_accuracy"]), _LEVEL, _ERROR)


def error_by_size(table: pd.DataFrame) -> Figure | None:
    """Draws error against the training size, with a panel for each level."""
    if not _sizes_vary(table):
        return None
    table = table.assign(
        error=1 - table["test_accuracy"],
        panel=describe(table, [*_DATA_AXES_BUT_SIZE, "noise_level"]),
    )
    return lines_figure(table, Quantity("train_size", "Untrusted training rows"), _ERROR)


def accuracy_by_gamma(table: pd.DataFrame, accuracy_name: str) -> Figure | None:
    """Draws accuracy against the weight of the untrusted rows, with a panel for each level."""
    if table["gamma"].nunique() < 2:
        return None
    # A family is a series without its gamma, so each line runs over all values of gamma.
    table = table.assign(series=table["family"], panel=describe(table, [*DATA_AXES, "noise_level"]))
    gamma = Quantity("gamma", "Weight of untrusted rows (gamma)")
    return lines_figure(table, gamma, _headline(accuracy_name))


def learning(table: pd.DataFrame, result: SweepResult) -> Figure | None:
    """Draws accuracy over training, with a panel for each level."""
    evaluations = _by_evaluation(table, result, "test_accuracy")
    return lines_figure(evaluations, _STEP, Quantity("accuracy", "Test accuracy (%)"))


def memorisation(table: pd.DataFrame, result: SweepResult) -> Figure | None:
    """Draws training accuracy on the right and on the wrong labels, in two panels per level."""
    parts = []
    for kind in ("right", "wrong"):
        part = _by_evaluation(table, result, f"accuracy_on_{kind}_labels")
        part = part[part["realised_noise"] > 0]
        # No test labels come into this figure, so its axis must not say that they are noisy.
        part = part.assign(test_labels="clean")
        parts.append(part.assign(panel=part["panel"] + f"\n{kind} labels"))
    # Sorting by run puts each level's two panels side by side.
    by_run = pd.concat(parts).sort_index(kind="stable")
    evaluations = by_run.reset_index(drop=True)
    columns = 2 if evaluations["panel"].nunique() <= _MAX_PANELS_IN_TWO_COLUMNS else 4
    y = Quantity("accuracy", "Training labels predicted (%)")
    return lines_figure(evaluations, _STEP, y, columns=columns)


def _by_evaluation(table: pd.DataFrame, result: SweepResult, curve_name: str) -> pd.DataFrame:
    """Returns a row for each evaluation of each run, with the curve's `step` and `accuracy`."""
    steps = []
    accuracies = []
    for place in table.index:
        run = result.runs[place]
        steps.append(run.curve["step"])
        not_measured = np.full(len(run.curve["step"]), np.nan)
        accuracies.append(run.curve.get(curve_name, not_measured))
    table = table.assign(
        panel=describe(table, [*DATA_AXES, "noise_level"]), step=steps, accuracy=accuracies
    )
    evaluations = noisy_runs(table).explode(["step", "accuracy"])
    return evaluations.astype({"step": int, "accuracy": float})


def error_by_counts(table: pd.DataFrame) -> Figure | None:
    """Draws a heat map of error over the counts of correct and incorrect labels, per series."""
    by_point = table.assign(failed=table["test_accuracy"].isna()).groupby(POINT_COLUMNS)
    point_has_failure = by_point["failed"].transform("any")
    table = table[~point_has_failure].dropna(subset="realised_noise")
    if not _sizes_vary(table) or table["noise_level"].nunique() < 2:
        return None
    table = table.assign(
        title=table["series"] + ", " + describe(table, _DATA_AXES_BUT_SIZE),
        incorrect=table["train_size"] * table["realised_noise"],
        correct=table["train_size"] * (1 - table["realised_noise"]),
        error=100 * (1 - table["test_accuracy"]),
    )
    groups = table.groupby(["title", "train_size", "noise_level"], sort=False)
    means = groups[["correct", "incorrect", "error"]].mean()
    colour_scale = {"cmap": "YlOrRd", "vmin": means["error"].min(), "vmax": means["error"].max()}

    all_titles = means.index.unique("title")
    titles = all_titles[:MAX_PANELS]
    figure, all_axes = panels(len(titles))
    for axes, title in zip(all_axes, titles, strict=True):
        dots = _draw_heat_map(axes, means.xs(title, level="title"), colour_scale)
        axes.set(
            title=wrapped(title, TITLE_LETTERS), xlabel="Correct labels", ylabel="Incorrect labels"
        )
        axes.locator_params(axis="x", nbins=4)  # Counts are long numbers.
    figure.suptitle(figure_title("", len(all_titles)))
    figure.colorbar(dots, ax=all_axes, label=_ERROR.label)
    return figure


def _draw_heat_map(
    axes: Axes, points: pd.DataFrame, colour_scale: dict[str, Any]
) -> PathCollection:
    """Draws a dot for each (size, level), and shades between the sizes that have every level.

    `points` is indexed by those pairs, and has the columns `correct`, `incorrect` and `error`.
    """
    by_size = points.unstack()  # A row for each size, and a column for each level.
    complete_sizes = by_size.dropna()
    grid = complete_sizes.sort_index(axis="index").sort_index(axis="columns")
    size_count, level_count = grid["error"].shape
    if size_count > 1 and level_count > 1:
        axes.pcolormesh(
            grid["correct"],
            grid["incorrect"],
            grid["error"],
            shading="gouraud",
            rasterized=True,
            **colour_scale,
        )
    return axes.scatter(
        points["correct"],
        points["incorrect"],
        s=14,
        c=points["error"],
        edgecolors="0.2",
        linewidths=0.5,
        **colour_scale,
    )


def _headline(accuracy_name: str) -> Quantity:
    """Returns the axis of the accuracy that the report leads with, such as "test accuracy"."""
    return Quantity("headline_accuracy", f"{accuracy_name.capitalize()} (%)")


def _sizes_vary(table: pd.DataFrame) -> bool:
    """Returns whether the training size was swept.

    Sizes are counted within each imbalance, since another imbalance alone gives another size.
    """
    sizes_per_imbalance = noisy_runs(table).groupby("imbalance")["train_size"].nunique()
    return sizes_per_imbalance.max() > 1
