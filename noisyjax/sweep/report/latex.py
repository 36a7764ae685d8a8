"""A sweep's results as a table for a paper."""

import re
from collections.abc import Sequence

import pandas as pd

from noisyjax.sweep.report.statistics import surely_ahead

_WORDS = {"test_accuracy": "last", "last_ten_accuracy": "last ten"}
_SPECIAL = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_SPECIAL |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}


def latex_table(table: pd.DataFrame, metrics: Sequence[str]) -> str:
    """A booktabs table of the mean and standard deviation over seeds, from the named results.

    It has a row for each series, and a column for each noise, level and metric.
    """
    panels = {
        str(panel): {
            level: [_column(runs, metric) for metric in metrics]
            for level, runs in own.groupby("noise_level")
        }
        for panel, own in table.groupby("panel", sort=False)
    }
    levels = [pair for own in panels.values() for pair in own.items()]
    columns = [column for _, some in levels for column in some]
    head = [
        ["", *(_span(len(own) * len(metrics), panel) for panel, own in panels.items())],
        ["Method", *(_span(len(metrics), f"{level:g}") for level, _ in levels)],
    ]
    if len(metrics) > 1:
        words = [_WORDS.get(metric, metric.removesuffix("_accuracy")) for metric in metrics]
        head.append(["", *map(_escaped, words * len(levels))])
    body = [
        [_escaped(series), *(column.get(series, "--") for column in columns)]
        for series in table["series"].unique()
    ]

    def lines(rows: list[list[str]]) -> list[str]:
        return [" & ".join(row) + r" \\" for row in rows]

    about = f"% {', '.join(metrics)} in per cent. A paired t test at 95% supports each bold lead."
    begin = rf"\begin{{tabular}}{{l{'c' * len(columns)}}}"
    parts = [begin, r"\toprule", *lines(head), r"\midrule", *lines(body), r"\bottomrule"]
    return "\n".join([*parts, r"\end{tabular}", about, ""])


def _column(runs: pd.DataFrame, metric: str) -> dict[str, str]:
    """Neither an oracle nor a method with a failed run can lead."""
    grouped = runs.groupby("series", sort=False)
    failed, sizes = grouped["test_accuracy"].agg(lambda x: x.isna().sum()), grouped.size()
    rivals = runs[(runs["oracle"] == 0) & runs["series"].map(failed == 0)]
    by_seed = rivals.pivot_table(metric, "seed", "series")
    cells = {}
    for name, own in grouped:
        others = by_seed.columns.drop(name) if name in by_seed else []
        leads = len(others) > 0 and all(surely_ahead(by_seed, str(name), x) for x in others)
        if failed[name]:
            cells[str(name)] = f"{failed[name]} of {sizes[name]} failed"
        elif own[metric].notna().any():
            cells[str(name)] = _cell(own[metric].mean(), own[metric].std(), leads)
    return cells


def _span(columns: int, text: str) -> str:
    return rf"\multicolumn{{{columns}}}{{c}}{{{_escaped(text)}}}" if columns > 1 else _escaped(text)


def _cell(mean: float, spread: float, bold: bool) -> str:
    text = rf"\mathbf{{{100 * mean:.2f}}}" if bold else f"{100 * mean:.2f}"
    return f"${text}$" if pd.isna(spread) else rf"${text} \pm {100 * spread:.2f}$"


def _escaped(text: str) -> str:
    return re.sub(r"[\\~^<>|\[&%$#_{}]", lambda mark: _SPECIAL.get(mark[0], rf"\{mark[0]}"), text)
