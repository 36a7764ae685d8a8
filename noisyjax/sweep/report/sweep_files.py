"""The files of a sweep: `results.csv`, the plots and `report.html`."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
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
from noisyjax.sweep.planning.problem import Origins
from noisyjax.sweep.report import repeating, tables
from noisyjax.sweep.report.ambiguous import ambiguous_table, galleries
from noisyjax.sweep.report.captions import named
from noisyjax.sweep.report.conclusion import conclusions
from noisyjax.sweep.report.explorer import chart_data
from noisyjax.sweep.report.plots import curves, matrices
from noisyjax.sweep.report.plots.style import RC, wrapped
from noisyjax.sweep.report.statistics import with_gains
from noisyjax.sweep.results import SweepResult

Reference = Mapping[str, Mapping[float, float]]

_WEB = Path(__file__).with_name("web")
_WITH_NAMES = ("matrices", "paths")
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
    origins: Origins,
    reference: Reference,
    plots: bool,
    table_metrics: Sequence[str] | None,
) -> None:
    """Writes every view of the folder's runs afresh."""
    write_csv(folder / "results.csv", result.table())
    write_csv(folder / "classes.csv", result.class_table())
    table, baseline = with_gains(named(result.table(), result.method_axes))
    with replacing(folder / "table.tex") as file:
        file.write_text(result.latex(table_metrics), "utf-8")
    page: dict[str, Any] = {"plots": []}
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page has the names in full.
        for name, title, figure in _plots(table, baseline, result, reference) if plots else ():
            if figure:
                _name_failures(figure, table)
                words = {"name": name, "title": title, "caption": _CAPTIONS.get(name, "")}
                words["type"] = "svg+xml" if name in _WITH_NAMES else "png"
                page["plots"].append(words | {"image": _save(figure, folder / "plots" / name)})
    if rule := result.config["setup"]["ambiguity"]:
        write_csv(folder / "ambiguous.csv", ambiguous_table(result, origins))
        page |= {"rule": rule, "galleries": galleries(result, table, origins)}

    write_page(
        folder / "report.html",
        _WEB / "sweep.html",
        [_WEB / "explorer.js", *[_WEB / "gallery.js"] * bool(rule)],
        **page,
        config=result.config,
        config_text=json.dumps(result.config, indent=2, ensure_ascii=False),
        command=repeating.command(result.config),
        needs=list(repeating.needs(result.config)),
        summaries=SUMMARIES | result.config["own_methods"],
        chart=chart_data(table, result),
        table=table,
        baseline=baseline,
        conclusions=conclusions(table),
        overview=tables.overview(table),
        details=tables.details(table),
        failures=tables.failures(table),
        warnings=tables.warnings(table),
    )


def _plots(
    table: pd.DataFrame, baseline: str, result: SweepResult, reference: Reference
) -> Iterator[tuple[str, str, Figure | None]]:
    yield "accuracy", "Accuracy against noise", curves.accuracy(table, reference)
    yield "methods", "Each method against the others", curves.accuracy_by_method(table)
    yield "gain", f"Gain over {baseline}, paired by seed", curves.gain(table, baseline)
    yield "gamma", "Accuracy against gamma", curves.accuracy_by_gamma(table)
    yield "error_by_level", "Error against noise", curves.error_by_level(table)
    yield "error_by_size", "Error against training size", curves.error_by_size(table)
    title = "Error against the counts of correct and incorrect labels"
    yield "error_by_counts", title, curves.error_by_counts(table)
    title = "Each method's Q beside the realised one"
    yield "matrices", title, matrices.side_by_side(table, result)
    yield "paths", "Q, C and Q C over training", matrices.paths(table, result)
    yield "learning", "Learning curves", curves.learning(table, result)
    yield "memorisation", "Memorisation", curves.memorisation(table, result)


def _name_failures(figure: Figure, table: pd.DataFrame) -> None:
    """Every figure says which methods failed, since it has no value to draw for them there."""
    if counts := tables.failure_counts(table):
        note = wrapped(f"{listing(counts, 6)}.", int(14 * figure.get_figwidth()))
        figure.suptitle(f"{figure.get_suptitle()}\n{note}".strip(), fontsize=9)


def _save(figure: Figure, stem: Path) -> bytes:
    """Saves the figure as PNG and as SVG. Returns the one for the page.

    Class names stay text in the SVG, since a browser has fonts for every script.
    """
    has_names = stem.name in _WITH_NAMES
    fonts: dict[Any, str] = {"svg.fonttype": "none" if has_names else "path"}
    with replacing(stem.with_suffix(".svg")) as file, matplotlib.rc_context(fonts):
        figure.savefig(file, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # It is laid out now, and that is most of the cost.
    if has_names:
        matrices.number_unknown_names(figure)
    with replacing(stem.with_suffix(".png")) as file:
        figure.savefig(file, format="png")
    return stem.with_suffix(".svg" if has_names else ".png").read_bytes()
