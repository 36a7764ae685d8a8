"""The short tables that the terminal and the page both show. Each takes the named results."""

import pandas as pd

from noisyjax.report.statistics import breaking_point, over_seeds

_MOST_LEVELS = 6


def overview(table: pd.DataFrame) -> pd.DataFrame:
    """A row per curve: mean accuracy in per cent at a few levels, and the breaking point."""
    means = over_seeds(table, ["panel", "series", "noise_level"], "test_accuracy")
    levels = sorted(means["noise_level"].unique())
    count = min(len(levels), _MOST_LEVELS)
    shown = [levels[round(i * (len(levels) - 1) / max(count - 1, 1))] for i in range(count)]
    rows = []
    for (panel, series), curve in means.groupby(["panel", "series"], sort=False):
        mean = curve.set_index("noise_level")["mean"].sort_index()
        rows.append(
            {"data": panel, "method": series, "breaking point": describe_break(mean)}
            | {f"at {p:g}": f"{100 * mean[p]:.2f}" if p in mean else "-" for p in shown}
        )
    return pd.DataFrame(rows)


def describe_break(mean: pd.Series) -> str:
    """The breaking point of accuracies by level, with the two measured levels that bracket it."""
    point, levels = breaking_point(mean.index.to_numpy(), mean.to_numpy()), mean.index
    if pd.isna(point):
        return f"none up to {levels[-1]:g}" if len(mean) > 1 else "-"
    after = max(int(levels.searchsorted(point, "right")), 1)
    return (
        f"{point:.3f} (between {levels[after - 1]:g} and {levels[min(after, len(levels) - 1)]:g})"
    )


def details(table: pd.DataFrame) -> pd.DataFrame:
    """A row per curve and level, with intervals. `table` has its `gain`; empty columns are cut."""
    keys = ["panel", "series", "noise_level"]
    columns = {"seeds": table.groupby(keys, sort=False)["test_accuracy"].count()}
    for title, (value, scale, digits) in {
        "wrong labels, %": ("realised_noise", 100, 1),
        "accuracy, %": ("test_accuracy", 100, 2),
        "at the best validation, %": ("selected_accuracy", 100, 2),
        "last ten, %": ("last_ten_accuracy", 100, 2),
        "paired gain, points": ("gain", 100, 2),
        "Q error": ("q_error", 1, 3),
        "before refit": ("q_error_before_refit", 1, 3),
    }.items():
        summary = over_seeds(table, keys, value).set_index(keys)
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
    result = pd.DataFrame(columns).fillna("").reset_index()
    return result.rename(columns={"panel": "data", "series": "method", "noise_level": "level"})


def failures(table: pd.DataFrame) -> list[str]:
    """A sentence for each run that failed."""
    failed = table[table["status"] != "ok"]
    return [
        f"{row.series}, {row.panel}, level {row.noise_level}, seed {row.seed}: {row.status}."
        for row in failed.itertuples()
    ]


def warnings(table: pd.DataFrame) -> list[str]:
    """A sentence for each method that has any, on the first of its runs."""
    warned = table.dropna(subset="warning").groupby("series", sort=False)
    return [
        f"{series}, in {len(runs)} run(s), such as level {runs['noise_level'].iloc[0]:g} with seed "
        f"{runs['seed'].iloc[0]}: {runs['warning'].iloc[0]}"
        for series, runs in warned
    ]
