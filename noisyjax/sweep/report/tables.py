"""The short tables that the terminal and the page both show. Each takes the named results."""

import pandas as pd

from noisyjax.sweep.report.statistics import breaking_point, scores, weak_from_the_start

_MOST_LEVELS = 6


def overview(table: pd.DataFrame) -> pd.DataFrame:
    """A row per curve: mean accuracy in per cent at a few levels, and the breaking point.

    Each panel has its own levels, and NaN under those of the others.
    """
    found, rows = scores(table, ["panel", "series", "noise_level"]), []
    shown = {panel: _a_few(own["noise_level"]) for panel, own in found.groupby("panel")}
    weak = {panel: weak_from_the_start(runs) for panel, runs in table.groupby("panel")}
    for (panel, series), curve in found.groupby(["panel", "series"], sort=False):
        curve = curve.set_index("noise_level").sort_index()
        cells = {
            level: f"{x['failed']} of {x['runs']} failed"
            if x["failed"]
            else f"{100 * x['mean']:.2f}"
            for level, x in curve.to_dict("index").items()
        }
        is_weak = series in weak[panel] and len(curve) > 1
        point = "weak from the start" if is_weak else describe_break(curve["mean"])
        rows.append(
            {"data": panel, "method": series, "breaking point": point}
            | {f"at {level:g}": cells.get(level, "-") for level in shown[panel]}
        )
    columns = dict.fromkeys(f"at {level:g}" for level in sorted(set().union(*shown.values())))
    return pd.DataFrame(rows, columns=["data", "method", "breaking point", *columns])


def overview_text(table: pd.DataFrame) -> str:
    """The overview for a terminal: a table for each set of levels."""
    rows = overview(table)
    parts = rows.groupby(rows.isna().apply(tuple, axis=1), sort=False)
    return "\n\n".join(part.dropna(axis=1).to_string(index=False) for _, part in parts)


def _a_few(levels: pd.Series) -> list[float]:
    each = sorted(levels.unique())
    count = min(len(each), _MOST_LEVELS)
    return [each[round(i * (len(each) - 1) / max(count - 1, 1))] for i in range(count)]


def describe_break(mean: pd.Series) -> str:
    """The breaking point of accuracies by level, with the two measured levels that bracket it."""
    point, levels = breaking_point(mean.index.to_numpy(), mean.to_numpy()), mean.index
    if pd.isna(point):
        return f"none up to {levels[-1]:g}" if len(mean) > 1 else "-"
    if pd.isna(mean.get(point, 0)):
        return f"{point:g} (runs failed)"
    after = max(int(levels.searchsorted(point, "right")), 1)
    return (
        f"{point:.3f} (between {levels[after - 1]:g} and {levels[min(after, len(levels) - 1)]:g})"
    )


def details(table: pd.DataFrame) -> pd.DataFrame:
    """A row per curve and level, with intervals. `table` has its `gain`; empty columns are cut."""
    keys = ["panel", "series", "noise_level"]
    counts = scores(table, keys).set_index(keys)
    columns = {"seeds": counts["runs"]} | (
        {"failed": counts["failed"]} if counts["failed"].any() else {}
    )
    for title, (value, scale, digits) in {
        "wrong labels, %": ("realised_noise", 100, 1),
        "accuracy, %": ("test_accuracy", 100, 2),
        "balanced, %": ("balanced_accuracy", 100, 2),
        "at the best validation, %": ("selected_accuracy", 100, 2),
        "last ten, %": ("last_ten_accuracy", 100, 2),
        "paired gain, points": ("gain", 100, 2),
        "Q error": ("q_error", 1, 3),
        "before refit": ("q_error_before_refit", 1, 3),
    }.items():
        summary = scores(table, keys, value).dropna(subset="mean").set_index(keys)
        cells = [
            f"{scale * mean:.{digits}f}"
            + (
                f" ± {scale * margin:.{digits}f}"
                if margin > 0 and value != "realised_noise"
                else ""
            )
            for mean, margin in zip(summary["mean"], summary["margin"], strict=True)
        ]
        if cells:
            columns[title] = pd.Series(cells, summary.index).reindex(columns["seeds"].index)
    began = (
        table["memorising_from"].astype(float).groupby([table[x] for x in keys]).apply(_memorising)
    )
    began = began.reindex(counts.index)
    columns |= {"memorises from step": began} if began.any() else {}
    result = pd.DataFrame(columns).fillna("").reset_index()
    return result.rename(columns={"panel": "data", "series": "method", "noise_level": "level"})


def _memorising(steps: pd.Series) -> str:
    """The median of the runs that memorise."""
    if not steps.count():
        return ""
    return f"{steps.median():.0f}" + f" ({steps.count()} of {len(steps)} seeds)" * steps.hasnans


def failures(table: pd.DataFrame) -> list[str]:
    """A sentence for each run that failed."""
    failed = table[table["status"] != "ok"]
    return [
        f"{row.series}, {row.panel}, level {row.noise_level}, seed {row.seed}: {row.status}."
        for row in failed.itertuples()
    ]


def failure_counts(table: pd.DataFrame) -> list[str]:
    """For each series in which runs failed, how many did."""
    failed = table["test_accuracy"].isna().groupby(table["series"], sort=False)
    return [f"{name} failed in {x.sum()} of {len(x)} runs" for name, x in failed if x.any()]


def warnings(table: pd.DataFrame) -> list[str]:
    """A sentence for each method that has any, on the first of its runs."""
    warned = table.dropna(subset="warning").groupby("series", sort=False)
    return [
        f"{series}, in {len(runs)} run(s), such as level {runs['noise_level'].iloc[0]:g} with seed "
        f"{runs['seed'].iloc[0]}: {runs['warning'].iloc[0]}"
        for series, runs in warned
    ]
