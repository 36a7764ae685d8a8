"""The files of a sweep: `results.csv`, the plots and `report.html`."""

import json
import shlex
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from noisyjax.data.spreadsheet import write_csv
from noisyjax.errors import listing
from noisyjax.methods import METHODS
from noisyjax.report import curves, matrices, tables
from noisyjax.report.ambiguous import Origins, ambiguous_table, galleries
from noisyjax.report.conclusion import conclusions
from noisyjax.report.latex import latex_table
from noisyjax.report.names import named
from noisyjax.report.pages import write_page
from noisyjax.report.statistics import with_gains
from noisyjax.report.style import RC, wrapped
from noisyjax.report.views import SweepView
from noisyjax.storage.files import replacing

Reference = Mapping[str, Mapping[float, float]]


class _Plot(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure | None


def write_files(
    result: SweepView,
    folder: Path,
    origins: Origins,
    reference: Reference,
    plots: bool,
) -> None:
    """Writes every view of the folder's runs afresh."""
    write_csv(folder / "results.csv", result.table())
    table, baseline = with_gains(named(result.table(), result.method_axes))
    with replacing(folder / "table.tex") as file:
        file.write_text(latex_table(table, "test_accuracy"), "utf-8")
    page: dict[str, Any] = {"plots": []}
    (folder / "plots").mkdir(exist_ok=True)
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page has the names in full.
        for plot in _plots(table, baseline, result, reference) if plots else ():
            if plot.figure:
                _name_failures(plot.figure, table)
                png = _save(plot.figure, folder / "plots" / plot.name)
                page["plots"].append(plot._asdict() | {"figure": None, "png": png})
    if rule := result.config["setup"]["ambiguity"]:
        write_csv(folder / "ambiguous.csv", ambiguous_table(result, origins))
        page |= {"rule": rule, "galleries": galleries(result, table, origins)}

    write_page(
        folder / "report.html",
        "sweep.html",
        ["gallery.js"] if rule else [],
        **page,
        config=result.config,
        config_text=json.dumps(result.config, indent=2, ensure_ascii=False),
        command=_command(folder, result.config),
        table=table,
        baseline=baseline,
        conclusions=conclusions(table),
        overview=tables.overview(table),
        details=tables.details(table),
        failures=tables.failures(table),
        warnings=tables.warnings(table),
    )


def _command(folder: Path, config: Mapping[str, Any]) -> str:
    """The command that repeats all of the folder's grids. A stored file never names code."""
    words = ["python", "-m", "experiments.sweep", f"--config={folder / 'config.json'}"]
    if not config["loaded_with"] or config["dataset"] == "the data frame":
        words.append("--dataset=YOUR_DATA")
    own = [name for name in ("model", "optimizer") if config["setup"][name].startswith("own ")]
    words += [f"--{name}=YOUR_FILE.py:NAME" for name in own]
    methods = (m for grid in config["grids"] for m in grid["methods"])
    noise = (x for grid in config["grids"] for x in grid["noise"] if isinstance(x, dict))
    for flag, names in {
        "methods": {m if isinstance(m, str) else m["method"] for m in methods} - {*METHODS},
        "noise": {x["function"] for x in noise},
    }.items():
        words += [f"--{flag}=" + ",".join(f"YOUR_FILE.py:{x}" for x in sorted(names))] * bool(names)
    return shlex.join(words)


def _plots(
    table: pd.DataFrame, baseline: str, result: SweepView, reference: Reference
) -> Iterator[_Plot]:
    yield _Plot(
        "accuracy",
        "Accuracy against noise",
        "Each run is scored once, after its last step.",
        curves.accuracy(table, reference),
    )
    yield _Plot(
        "methods",
        "Each method against the others",
        "The grey lines are the other methods.",
        curves.accuracy_by_method(table),
    )
    yield _Plot(
        "gain",
        f"Gain over {baseline}, paired by seed",
        "Paired runs share their labels, first weights and batches, so the luck of a seed cancels.",
        curves.gain(table, baseline),
    )
    yield _Plot(
        "gamma",
        "Accuracy against gamma",
        "Gamma weighs an untrusted row's loss against a trusted row's.",
        curves.accuracy_by_gamma(table),
    )
    yield _Plot("error_by_level", "Error against noise", "", curves.error_by_level(table))
    yield _Plot("error_by_size", "Error against training size", "", curves.error_by_size(table))
    yield _Plot(
        "error_by_counts",
        "Error against the counts of correct and incorrect labels",
        "The dots are measured, and the colour between them is interpolated.",
        curves.error_by_counts(table),
    )
    yield _Plot(
        "matrices",
        "Each method's Q beside the realised one",
        "Q, the transition matrix, holds the probability of each noisy label for each true class. "
        "The realised one counts the labels that really changed. Q error is the mean distance "
        "between their columns, from 0 to 2. This is the first seed of each method that has a Q.",
        matrices.side_by_side(table, result),
    )
    yield _Plot(
        "paths",
        "Q, C and Q C over training",
        "For one run, which the title names. C is the network's confusion matrix on the test rows. "
        "Training fits only the product Q C.",
        matrices.paths(table, result),
    )
    yield _Plot(
        "learning",
        "Learning curves",
        "A curve that peaks and then falls shows a network memorising wrong labels.",
        curves.learning(table, result),
    )
    yield _Plot(
        "memorisation",
        "Memorisation",
        "How often the network predicts the label that it trains on, for a sample of the right and "
        "of the wrong labels. A rise on the wrong ones is memorisation.",
        curves.memorisation(table, result),
    )


def _name_failures(figure: Figure, table: pd.DataFrame) -> None:
    """Every figure says which methods failed, since it has no value to draw for them there."""
    if counts := tables.failure_counts(table):
        note = wrapped(f"{listing(counts, 6)}.", int(14 * figure.get_figwidth()))
        figure.suptitle(f"{figure.get_suptitle()}\n{note}".strip(), fontsize=9)


def _save(figure: Figure, stem: Path) -> bytes:
    """Saves the figure as PNG and as SVG. Returns the PNG."""
    with replacing(stem.with_suffix(".png")) as file:
        figure.savefig(file, format="png")
    figure.set_layout_engine("none")  # It is laid out now, and that is most of the cost.
    with replacing(stem.with_suffix(".svg")) as file:
        figure.savefig(file, format="svg", metadata={"Date": None})
    return stem.with_suffix(".png").read_bytes()
