"""A sweep's results as a table for a paper."""

import re

import pandas as pd

_SPECIAL = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_SPECIAL |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}


def latex_table(table: pd.DataFrame, metric: str) -> str:
    """A booktabs table of the mean and standard deviation over seeds, from the named results.

    It has a row for each series, and a column for each noise and level. The best mean of a column,
    oracles aside, is bold. A run with no value has failed, and its cell then says so.
    """
    grouped = table.groupby(["panel", "noise_level", "series"], sort=False)
    found = grouped[metric].agg(mean="mean", spread="std", runs="size", scored="count")
    competes = (grouped["oracle"].max() == 0) & (found["scored"] == found["runs"])
    best = found["mean"].where(competes).groupby(level=[0, 1]).transform("max").where(competes)
    cells = {
        key: _cell(row.mean, row.spread, row.mean == top)
        if row.scored == row.runs
        else f"{row.runs - row.scored} of {row.runs} failed"
        for key, row, top in zip(found.index, found.itertuples(), best, strict=True)
    }
    panels = {
        panel: sorted(levels.unique())
        for panel, levels in table.groupby("panel", sort=False)["noise_level"]
    }
    columns = [(panel, level) for panel, levels in panels.items() for level in levels]
    spans = [rf"\multicolumn{{{len(v)}}}{{c}}{{{_escaped(str(k))}}}" for k, v in panels.items()]
    head = [["", *spans], ["Method", *(f"{level:g}" for _, level in columns)]]
    body = [
        [_escaped(series), *(cells.get((*column, series), "--") for column in columns)]
        for series in table["series"].unique()
    ]

    def lines(rows: list[list[str]]) -> list[str]:
        return [" & ".join(row) + r" \\" for row in rows]

    begin = rf"\begin{{tabular}}{{l{'c' * len(columns)}}}"
    parts = [begin, r"\toprule", *lines(head), r"\midrule", *lines(body), r"\bottomrule"]
    return "\n".join([*parts, r"\end{tabular}", ""])


def _cell(mean: float, spread: float, bold: bool) -> str:
    text = rf"\mathbf{{{100 * mean:.2f}}}" if bold else f"{100 * mean:.2f}"
    return f"${text}$" if pd.isna(spread) else rf"${text} \pm {100 * spread:.2f}$"


def _escaped(text: str) -> str:
    return re.sub(r"[\\~^<>|\[&%$#_{}]", lambda mark: _SPECIAL.get(mark[0], rf"\{mark[0]}"), text)
