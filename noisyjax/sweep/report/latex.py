"""A sweep's results as a table for a paper."""

import re
from collections.abc import Sequence

import pandas as pd

from noisyjax.sweep.report.selection import has_settings
from noisyjax.sweep.report.statistics import seeds_remark, surely_ahead

_METRIC_TITLES = {
    "test_accuracy": "last",
    "last_ten_accuracy": "last ten",
    "detection_auroc": "AUROC",
    "detection_f1": "F1",
    "ece": "ECE",
    "nll": "NLL",
}
_LOWER_IS_BETTER = ("ece", "nll")
_METRIC_IN_NATS = "nll"  # All other metrics are shown in per cent.

_SPECIAL_CHARACTER = re.compile(r"[\\~^<>|\[&%$#_{}]")  # Any one of \ ~ ^ < > | [ & % $ # _ { }
# The special characters for which a backslash in front is not enough.
_SPELLED_OUT = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
}


def latex_table(table: pd.DataFrame, metrics: Sequence[str]) -> str:
    """Returns a booktabs table of the mean and standard deviation over seeds.

    It has a row for each series of the compared table, and a column for each panel, level and
    metric. If any series has a `chosen_setting`, each level also has a column that names those.
    """
    has_choices = bool(table["chosen_setting"].any())
    columns_per_level = len(metrics) + 1 if has_choices else len(metrics)
    panel_row = [""]
    level_row = ["Method"]
    metric_row = [""]
    columns = []
    for panel, panel_runs in table.groupby("panel", sort=False):
        by_level = panel_runs.groupby("noise_level")
        panel_row.append(_heading(str(panel), width=by_level.ngroups * columns_per_level))
        for level, runs in by_level:
            level_row.append(_heading(f"{level:g}", width=columns_per_level))
            if has_choices:
                metric_row.append("setting")
                settings = runs["chosen_setting"].map(_escaped)
                setting_by_series = dict(zip(runs["series"], settings, strict=True))
                columns.append(setting_by_series)
            for metric in metrics:
                title = _METRIC_TITLES.get(metric, metric.removesuffix("_accuracy"))
                metric_row.append(_escaped(title))
                columns.append(_column(runs, metric))

    alignment = "l" + "c" * len(columns)
    opening = r"\begin{tabular}{" + alignment + "}"
    lines = [opening, r"\toprule", _line(panel_row), _line(level_row)]
    if columns_per_level > 1:
        lines.append(_line(metric_row))
    lines.append(r"\midrule")
    for series in table["series"].unique():
        cells = [column.get(series, "--") for column in columns]
        lines.append(_line([_escaped(series), *cells]))
    lines += [
        r"\bottomrule",
        r"\end{tabular}",
        f"% {', '.join(metrics)} in per cent. A paired t test at 95% supports each bold lead.",
    ]
    if _METRIC_IN_NATS in metrics:
        lines.append(f"% Only {_METRIC_IN_NATS} is in nats.")
    if has_choices:
        lines.append("% Each method's setting was chosen on held-out noisy labels.")
    elif has_settings(table):
        lines.append("% With no validation rows, any best setting is picked on the test rows.")
    return "\n".join(lines) + "\n"


def _column(runs: pd.DataFrame, metric: str) -> dict[str, str]:
    """Returns each series' cell for the runs of one panel and level."""
    leader = _sure_leader(runs, metric)
    cells = {}
    for series, series_runs in runs.groupby("series", sort=False):
        failed = series_runs["test_accuracy"].isna().sum()
        values = series_runs[metric] if metric == _METRIC_IN_NATS else 100 * series_runs[metric]
        if failed:
            cells[str(series)] = f"{failed} of {len(series_runs)} failed"
        elif values.notna().any():
            is_leader = series == leader
            cell = _cell(values.mean(), values.std(), bold=is_leader)
            cells[str(series)] = cell + seeds_remark(values)
    return cells


def _sure_leader(runs: pd.DataFrame, metric: str) -> str | None:
    """Returns the series that is surely ahead of each other one, if there is one.

    Neither an oracle nor a series with a failed run takes part.
    """
    failed_series = runs.loc[runs["test_accuracy"].isna(), "series"]
    is_oracle = runs["oracle"] == 1
    has_failed = runs["series"].isin(failed_series)
    rivals = runs[~is_oracle & ~has_failed]
    by_seed = rivals.pivot_table(values=metric, index="seed", columns="series")
    if metric in _LOWER_IS_BETTER:
        by_seed = -by_seed
    if len(by_seed.columns) < 2:
        return None
    for series in by_seed.columns:
        others = by_seed.columns.drop(series)
        if all(surely_ahead(by_seed, series, other) for other in others):
            return series
    return None


def _cell(mean: float, deviation: float, bold: bool) -> str:
    text = f"{mean:.2f}"
    if bold:
        text = r"\mathbf{" + text + "}"
    if pd.notna(deviation):
        text += rf" \pm {deviation:.2f}"
    return f"${text}$"


def _heading(text: str, width: int) -> str:
    """Returns a heading that spans so many columns."""
    if width == 1:
        return _escaped(text)
    return r"\multicolumn{" + str(width) + "}{c}{" + _escaped(text) + "}"


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    """Returns LaTeX that prints the text as it is."""

    def escape(match: re.Match[str]) -> str:
        character = match.group()
        return _SPELLED_OUT.get(character, "\\" + character)

    return _SPECIAL_CHARACTER.sub(escape, text)
