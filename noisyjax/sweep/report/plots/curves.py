"""Figures of accuracy: against noise, training size, gamma, label counts and time.

Each takes the named results table, and returns None if the sweep has nothing to show there.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisyjax.sweep.report.captions import TRUSTED_ONLY, describe
from noisyjax.sweep.report.plots.style import (
    MOST_BANDS,
    MOST_PANELS,
    add_legend,
    looks,
    panels,
    wrapped,
)
from noisyjax.sweep.report.statistics import DATA_AXES, scores
from noisyjax.sweep.results import SweepResult

_LEVEL = "Noise level"
_ACCURACY = "Test accuracy (%)"
_TITLE_LETTERS = 42
_POINT = ("panel", "series", "noise_level")
_NOT_SIZE = [axis for axis in DATA_AXES if axis != "train_size"]


def accuracy(table: pd.DataFrame, reference: Mapping[str, Mapping[float, float]]) -> Figure | None:
    """Accuracy against the noise level, beside any reference curves."""
    return _lines(table, "noise_level", "test_accuracy", _LEVEL, _ACCURACY, reference)


def accuracy_by_method(table: pd.DataFrame) -> Figure | None:
    """With many methods, a panel for each, with the others in grey."""
    means = scores(table[table["train_size"] > 0], ["panel", "series", "noise_level"])
    if means["series"].nunique() <= MOST_BANDS or means["noise_level"].nunique() < 2:
        return None
    means = means[means["panel"] == means["panel"].iloc[0]]
    lines = {str(k): x.sort_values("noise_level") for k, x in means.groupby("series", sort=False)}
    style, shown = looks(table["series"][table["train_size"] > 0]), list(lines)[:MOST_PANELS]
    figure, all_axes = panels(len(shown), columns=4)
    for axes, name in zip(all_axes, shown, strict=True):
        for line in lines.values():
            axes.plot(line["noise_level"], 100 * line["mean"], color="0.85", linewidth=1)
        _line(axes, lines[name]["noise_level"], lines[name], name, style[name], bounded=True)
        axes.set(title=wrapped(name, _TITLE_LETTERS), xlabel=_LEVEL, ylabel=_ACCURACY)
    figure.suptitle(_title(means["panel"].iloc[0], len(lines)))
    return figure


def _title(start: str, count: int) -> str:
    """A figure's own title, which says if panels are left out."""
    cut = f"The first {MOST_PANELS} of {count} panels; results.csv has all." * (count > MOST_PANELS)
    return f"{start}\n{cut}".strip()


def gain(table: pd.DataFrame, baseline: str) -> Figure | None:
    """Each method's gain over the baseline on the same labels."""
    return _lines(table, "noise_level", "gain", _LEVEL, f"Gain over {baseline} (points)")


def error_by_level(table: pd.DataFrame) -> Figure | None:
    """Error against the noise level, a panel per training size."""
    if not _sizes_vary(table):
        return None
    table = table.assign(error=1 - table["test_accuracy"])
    return _lines(table, "noise_level", "error", _LEVEL, "Test error (%)")


def error_by_size(table: pd.DataFrame) -> Figure | None:
    """Error against the training size, a panel per level."""
    if not _sizes_vary(table):
        return None
    table = table.assign(
        error=1 - table["test_accuracy"], panel=describe(table, [*_NOT_SIZE, "noise_level"])
    )
    return _lines(table, "train_size", "error", "Untrusted training rows", "Test error (%)")


def accuracy_by_gamma(table: pd.DataFrame) -> Figure | None:
    """Accuracy against the weight of the untrusted rows, a panel per level."""
    if table["gamma"].nunique() < 2:
        return None
    table = table.assign(series=table["family"], panel=describe(table, [*DATA_AXES, "noise_level"]))
    return _lines(table, "gamma", "test_accuracy", "Weight of untrusted rows (gamma)", _ACCURACY)


def learning(table: pd.DataFrame, result: SweepResult) -> Figure | None:
    """Accuracy over training, a panel per level."""
    return _lines(_over_time(table, result, "test_accuracy"), "step", "accuracy", "Step", _ACCURACY)


def memorisation(table: pd.DataFrame, result: SweepResult) -> Figure | None:
    """Training accuracy on the right and on the wrong labels, in two panels per level."""
    parts = []
    for side in ("right", "wrong"):
        part = _over_time(table, result, f"accuracy_on_{side}_labels")
        part = part[part["realised_noise"] > 0]
        parts.append(part.assign(panel=part["panel"] + f"\n{side} labels", test_labels="clean"))
    both = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    columns = 2 if both["panel"].nunique() <= 8 else 4
    return _lines(both, "step", "accuracy", "Step", "Training labels predicted (%)", None, columns)


def _over_time(table: pd.DataFrame, result: SweepResult, name: str) -> pd.DataFrame:
    table = table.assign(
        panel=describe(table, [*DATA_AXES, "noise_level"]),
        step=[run.curve["step"] for run in result.runs],
        accuracy=[run.curve.get(name, np.nan * run.curve["step"]) for run in result.runs],
    )
    table = table[table["train_size"] > 0].explode(["step", "accuracy"])
    return table.astype({"step": int, "accuracy": float})


def error_by_counts(table: pd.DataFrame) -> Figure | None:
    """A heat map of error over the counts of correct and incorrect labels, a panel per series."""
    failed = table["test_accuracy"].isna().groupby([table[x] for x in _POINT]).transform("any")
    table = table[~failed].dropna(subset="realised_noise")
    if not _sizes_vary(table) or table["noise_level"].nunique() < 2:
        return None
    table = table.assign(
        title=table["series"] + ", " + describe(table, _NOT_SIZE),
        incorrect=table["train_size"] * table["realised_noise"],
        correct=table["train_size"] * (1 - table["realised_noise"]),
        error=100 * (1 - table["test_accuracy"]),
    )
    keys = ["title", "train_size", "noise_level"]
    cells = table.groupby(keys, sort=False)[["correct", "incorrect", "error"]].mean()
    titles = cells.index.unique("title")[:MOST_PANELS]
    figure, all_axes = panels(len(titles))
    scale = {"cmap": "YlOrRd", "vmin": cells["error"].min(), "vmax": cells["error"].max()}
    for axes, title in zip(all_axes, titles, strict=True):
        points = cells.xs(title, level="title")
        sheet = points.unstack().dropna().sort_index().sort_index(axis=1)
        if min(sheet["error"].shape) > 1:
            axes.pcolormesh(
                *(sheet[c] for c in points), shading="gouraud", rasterized=True, **scale
            )
        dots = axes.scatter(
            "correct",
            "incorrect",
            14,
            "error",
            data=points,
            edgecolors="0.2",
            linewidths=0.5,
            **scale,
        )
        axes.set(
            title=wrapped(title, _TITLE_LETTERS), xlabel="Correct labels", ylabel="Incorrect labels"
        )
        axes.locator_params(axis="x", nbins=4)  # Counts are long.
    figure.suptitle(_title("", len(cells.index.unique("title"))))
    figure.colorbar(dots, ax=all_axes, label="Test error (%)")
    return figure


def _sizes_vary(table: pd.DataFrame) -> bool:
    return table[table["train_size"] > 0].groupby("imbalance")["train_size"].nunique().max() > 1


def _lines(
    table: pd.DataFrame,
    x: str,
    y: str,
    x_label: str,
    y_label: str,
    reference: Mapping[str, Mapping[float, float]] | None = None,
    columns: int | None = None,
) -> Figure | None:
    """Mean lines with 95% intervals over seeds, in per cent: a panel each, a line per series."""
    style = looks(table["series"][table["train_size"] > 0])
    if (table["test_labels"] == "noisy").any():
        y_label += ", on noisy labels"
    alone = table["train_size"] == 0
    means = scores(table[~alone], ["panel", "series", x], y)
    titles = means["panel"].unique()[:MOST_PANELS]
    if not len(titles):
        return None
    figure, all_axes = panels(len(titles), x not in ("step", "gamma", "train_size"), columns)
    for axes, title in zip(all_axes, titles, strict=True):
        panel = means[means["panel"] == title]
        if panel[x].nunique() == 1:
            _dots(axes, panel, style)
            axes.set(
                title=wrapped(f"{title}, {x} {panel[x].iloc[0]:g}", _TITLE_LETTERS), ylabel=y_label
            )
        else:
            for series, line in panel.sort_values(x, kind="stable").groupby("series", sort=False):
                line = line.assign(margin=0) if len(style) > MOST_BANDS else line
                _line(axes, line[x], line, str(series), style[str(series)], bounded=y != "gain")
            for name, curve in (reference or {}).items():
                levels, values = np.array(sorted(curve.items())).T
                axes.plot(levels, 100 * values, ":x", color="0.35", label=name)
            axes.set(title=wrapped(title, _TITLE_LETTERS), xlabel=x_label, ylabel=y_label)
        if y == "gain":
            axes.axhline(0, color="0.3", linewidth=0.8)
        clean_sizes = table.loc[~alone & (table["panel"] == title), "clean_size"]
        baseline = table.loc[alone & table["clean_size"].isin(clean_sizes), y]
        if len(baseline) and baseline.notna().all():
            axes.axhline(100 * baseline.mean(), color="0.4", linestyle="-.", label=TRUSTED_ONLY)
        axes.grid()
    lacking = [name for name in style if name not in set(means["series"])] if y != "gain" else []
    nothing = wrapped(f"Nothing to draw for {', '.join(lacking)}.", 80) * bool(lacking)
    figure.suptitle(_title(nothing, means["panel"].nunique()), fontsize=9)
    add_legend(figure)
    return figure


def _line(
    axes: Axes, x: pd.Series, line: pd.DataFrame, label: str, look: dict, bounded: bool
) -> None:
    mean, margin = 100 * line["mean"], 100 * line["margin"]
    band = np.array([mean - margin, mean + margin])
    axes.plot(x, mean, label=label, **look)
    axes.fill_between(
        x, *(band.clip(0, 100) if bounded else band), color=look["color"], alpha=0.15, linewidth=0
    )
    _crosses(axes, x[line["failed"] > 0], look)


def _crosses(axes: Axes, x: Any, look: Mapping[str, Any]) -> None:
    """Marks the places at which runs failed, in a row of their own at the foot of the panel."""
    if len(x):
        height = 0.03 + 0.04 * (sum(line.get_gid() == "failed" for line in axes.lines) % MOST_BANDS)
        where: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "gid": "failed"}
        axes.plot(x, [height] * len(x), "X", color=look["color"], markersize=7, **where)


def _dots(axes: Axes, panel: pd.DataFrame, style: Mapping[str, dict]) -> None:
    """With one value of x there is no line to draw, so the series stand side by side."""
    for place, (series, mean, margin) in enumerate(panel[["series", "mean", "margin"]].to_numpy()):
        look = {**style[series], "linestyle": "none"}
        axes.errorbar(
            place, 100 * mean, 100 * np.nan_to_num(margin), capsize=3, label=series, **look
        )
        _crosses(axes, [place] if np.isnan(mean) else [], look)
    axes.set(xticks=[], xlim=(-1, len(panel)))
