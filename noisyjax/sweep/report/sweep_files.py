"""The files that show a sweep: the CSV files, the LaTeX table, the plots and `report.html`."""

import json
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from noisyjax.errors import listing
from noisyjax.methods.summaries import SUMMARIES
from noisyjax.pages.render import write_page
from noisyjax.storage.atomic import replacing
from noisyjax.storage.spreadsheet import write_csv
from noisyjax.sweep.planning.problem import Problem
from noisyjax.sweep.report import classes, repeating, selection, tables
from noisyjax.sweep.report.ambiguous import ambiguous_table, galleries
from noisyjax.sweep.report.conclusion import conclusions
from noisyjax.sweep.report.explorer import chart_data
from noisyjax.sweep.report.plots import curves, matrices
from noisyjax.sweep.report.plots.lines import ReferenceCurves
from noisyjax.sweep.report.plots.style import RC_PARAMS, wrapped
from noisyjax.sweep.report.statistics import baseline_runs, with_gains
from noisyjax.sweep.results import SweepResult

_WEB = Path(__file__).with_name("web")
_LETTERS_PER_INCH = 14
_FAILED_SERIES_NAMED = 6  # In a figure's title.
# The page has these as SVG with the names as text, since a browser has fonts for every script.
_PLOTS_WITH_CLASS_NAMES = ("matrices", "paths")
_CAPTIONS = {
    "accuracy": "Each run is scored once, after its last step.",
    "methods": "The grey lines are the other methods.",
    "gain": "Paired runs share their labels, first weights and batches, so the luck of a seed "
    "cancels.",
    "gamma": "Gamma weighs an untrusted row's loss against a trusted row's.",
    "error_by_counts": "The dots are measured, and the colour between them is interpolated.",
    "matrices": "Q, the transition matrix, holds the probability of each noisy label for each true "
    "class. The realised one counts the labels that really changed. Q error is the mean distance "
    "between their columns, from 0 to 2. This is the first seed of each method that has a Q.",
    "paths": "For one run, whose seed the title names. The first row is the method's Q. The second "
    "is C, which holds how often the network predicts each class for the test rows of each true "
    "class. The third is their product, the noisy labels that the two predict together. Training "
    "fits only that.",
    "learning": "A curve that peaks and then falls shows a network memorising wrong labels.",
    "memorisation": "How often the network predicts the label that it trains on, for a sample of "
    "the right and of the wrong labels. A rise on the wrong ones is memorisation.",
}


def write_files(
    result: SweepResult,
    folder: Path,
    problem: Problem,
    reference: ReferenceCurves,
    with_plots: bool,
    table_metrics: Sequence[str] | None,
) -> None:
    """Writes every view of the folder's runs afresh.

    Args:
        result: The runs.
        folder: The result folder.
        problem: The data, for the labels and pictures of ambiguous rows.
        reference: Curves to draw beside the measured accuracy.
        with_plots: Whether to draw the figures.
        table_metrics: The scores of `table.tex`.
    """
    write_csv(folder / "results.csv", result.table())
    write_csv(folder / "classes.csv", result.class_table())
    with replacing(folder / "table.tex") as file:
        file.write_text(result.latex(table_metrics), "utf-8")

    compared = result.compared_table()
    baseline, baseline_name = baseline_runs(compared)
    table = with_gains(result.named_table(), baseline)
    chance = result.chance
    assert chance is not None  # This release has just written the configuration.
    plots = []
    if with_plots:
        plots = _write_plots(folder / "plots", result, reference)

    scripts = [_WEB / "explorer.js", _WEB / "matrices.js"]
    run_galleries = []
    rule = result.config["setup"]["ambiguity"]
    if rule:
        of_test_rows = rule["split"] == "test"
        write_csv(folder / "ambiguous.csv", ambiguous_table(result, problem, of_test_rows))
        run_galleries = galleries(result, table, problem, of_test_rows)
        scripts.append(_WEB / "gallery.js")

    write_page(
        folder / "report.html",
        _WEB / "sweep.html",
        scripts,
        table=table,
        baseline=baseline_name,
        notes=result.notes,
        accuracy_name=result.headline_name,
        conclusions=conclusions(table, compared, chance),
        chosen_settings=tables.chosen_settings(compared),
        picks_on_test=selection.has_settings(compared),
        class_tables=classes.class_tables(compared, result, chance),
        matrices=classes.matrix_data(table, result),
        failures=tables.failures(table),
        warnings=tables.warnings(table),
        summaries=SUMMARIES | result.config["own_methods"],
        overview=tables.overview(table, chance),
        chart=chart_data(table, result),
        plots=plots,
        rule=rule,
        galleries=run_galleries,
        details=tables.accuracy_details(table),
        other_details=tables.other_details(table),
        command=repeating.command(result.config),
        requirements=repeating.requirements(result.config),
        config=result.config,
        config_text=json.dumps(result.config, indent=2, ensure_ascii=False),
    )


def _write_plots(
    folder: Path, result: SweepResult, reference: ReferenceCurves
) -> list[dict[str, Any]]:
    """Saves each figure that has something to show, and returns what the page needs of each."""
    table = result.named_table()
    entries = []
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page has the names in full.
        for name, title, figure in _plots(result, reference):
            if figure is None:
                continue
            _mention_failures(figure, table)
            entries.append(
                {
                    "name": name,
                    "title": title,
                    "caption": _CAPTIONS.get(name, ""),
                    "type": "svg+xml" if name in _PLOTS_WITH_CLASS_NAMES else "png",
                    "image": _save(figure, folder / name),
                }
            )
    return entries


def _plots(
    result: SweepResult, reference: ReferenceCurves
) -> Iterator[tuple[str, str, Figure | None]]:
    """Yields each plot's file name, title and figure, which is None if there is nothing to show."""
    table = result.named_table()
    accuracy_name = result.headline_name
    yield "accuracy", "Accuracy against noise", curves.accuracy(table, reference, accuracy_name)
    title = "Each method against the others"
    yield "methods", title, curves.accuracy_by_method(table, accuracy_name)

    compared = result.compared_table()
    baseline, baseline_name = baseline_runs(compared)
    figure = curves.gain(with_gains(compared, baseline), baseline_name, accuracy_name)
    yield "gain", f"Gain over {baseline_name}, paired by seed", figure

    table = table[~table["is_added_level"]]  # The other figures compare methods level by level.
    yield "gamma", "Accuracy against gamma", curves.accuracy_by_gamma(table, accuracy_name)
    yield "error_by_level", "Error against noise", curves.error_by_level(table)
    yield "error_by_size", "Error against training size", curves.error_by_size(table)
    title = "Error against the counts of correct and incorrect labels"
    yield "error_by_counts", title, curves.error_by_counts(table)
    title = "Each method's Q beside the realised one"
    yield "matrices", title, matrices.side_by_side(table, result)
    yield "paths", "Q, C and Q C over training", matrices.paths(table, result)
    yield "learning", "Learning curves", curves.learning(table, result)
    yield "memorisation", "Memorisation", curves.memorisation(table, result)


def _mention_failures(figure: Figure, table: pd.DataFrame) -> None:
    """Adds to the title which methods failed, since the figure has no value for them there."""
    counts = tables.failure_counts(table)
    if counts:
        letters = int(_LETTERS_PER_INCH * figure.get_figwidth())
        note = wrapped(f"{listing(counts, _FAILED_SERIES_NAMED)}.", letters)
        figure.suptitle(f"{figure.get_suptitle()}\n{note}".strip(), fontsize=9)


def _save(figure: Figure, stem: Path) -> bytes:
    """Saves the figure as SVG and as PNG. Returns the bytes of the file that the page embeds."""
    svg_path = stem.with_suffix(".svg")
    png_path = stem.with_suffix(".png")
    has_class_names = stem.name in _PLOTS_WITH_CLASS_NAMES

    # With "none" the SVG keeps its text as text, and with "path" it has the letters' outlines.
    font_setting: dict[Any, str] = {"svg.fonttype": "none" if has_class_names else "path"}
    with replacing(svg_path) as file, matplotlib.rc_context(font_setting):
        # Without a date, equal results give equal files.
        figure.savefig(file, format="svg", metadata={"Date": None})

    figure.set_layout_engine("none")  # It is laid out now, and that is most of the cost.
    if has_class_names:
        matrices.number_unprintable_names(figure)
    with replacing(png_path) as file:
        figure.savefig(file, format="png")
    return svg_path.read_bytes() if has_class_names else png_path.read_bytes()
