"""What a sweep found, in sentences. Each function takes the named results."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from noisyjax.sweep.report.statistics import breaking_point, mean_by_level, over_seeds
from noisyjax.sweep.report.tables import describe_break, failure_counts

_TIE = 5e-5  # A smaller lead would print as 0.00 points.


class _Lead(NamedTuple):
    level: float
    best: str
    accuracy: float
    second: str | None = None
    gap: float = 0.0
    margin: float = 0.0  # Of the gap's 95% interval, or NaN with one seed.

    @property
    def verdict(self) -> str:
        if pd.isna(self.margin):
            return "One seed cannot show whether that is more than luck."
        if self.gap > self.margin:
            return "That is more than the spread over seeds."
        return "That is within the spread over seeds, so it may be luck."


def conclusions(table: pd.DataFrame) -> dict[str, list[str]]:
    """For each panel: which method is best where, how surely, and where each breaks."""
    scored = table[table["train_size"] > 0]
    return {
        str(panel): [*_leaders(runs), *_failures(runs), *_breaks(runs)]
        for panel, runs in scored.groupby("panel", sort=False)
    }


def _leaders(runs: pd.DataFrame) -> Iterator[str]:
    """An oracle competes only if there is nothing else, and no method where it failed."""
    rivals = runs if runs["oracle"].all() else runs[runs["oracle"] == 0]
    failed = rivals["test_accuracy"].isna().groupby([rivals["series"], rivals["noise_level"]])
    whole = rivals[~failed.transform("any")]
    leads = [_lead(float(str(level)), some) for level, some in whole.groupby("noise_level")]
    for (best, _), group in itertools.groupby(leads, lambda x: (x.best, x.second and x.verdict)):
        same = list(group)
        ends = [same[0], same[-1]][: len(same)]
        levels = " to ".join(f"{x.level:g}" for x in ends)
        where = f"At noise {'levels' if same[1:] else 'level'} {levels}"
        where = where if runs["noise_level"].any() else "On the labels as given"
        reached = " to ".join(f"{x.accuracy:.1%}" for x in ends)
        if same[0].second is None:
            yield f"{where}, {best} reaches {reached}."
            continue
        if max(x.gap for x in same) < _TIE:
            yield f"{where}, {best} and {same[0].second} tie for best, with {reached}."
            continue
        gaps = " to ".join(
            dict.fromkeys(f"{100 * pick(x.gap for x in same):.2f}" for pick in (min, max))
        )
        second = same[0].second if len({x.second for x in same}) == 1 else "the next method"
        yield (
            f"{where}, {best} is best, with {reached}. It leads {second} by {gaps} points. "
            f"{same[0].verdict}"
        )


def _failures(runs: pd.DataFrame) -> Iterator[str]:
    if counts := failure_counts(runs):
        yield f"{_and(counts)}. A method does not compete at a level at which it failed."


def _lead(level: float, runs: pd.DataFrame) -> _Lead:
    by_seed = runs.pivot_table("test_accuracy", "seed", "series", sort=False)
    means = by_seed.mean().sort_values(ascending=False, kind="stable")
    if len(means) == 1:
        return _Lead(level, means.index[0], means.iloc[0])
    best, second = means.index[:2]
    gaps = pd.DataFrame({"all": 0, "gap": by_seed[best] - by_seed[second]})
    paired = over_seeds(gaps, ["all"], "gap")
    gap = means[best] - means[second]
    # Seeds that only one of the two has can make the paired gap the smaller.
    margin = (paired["margin"] + (gap - paired["mean"]).clip(lower=0)).max()
    return _Lead(level, best, means[best], second, gap, margin)


def _breaks(runs: pd.DataFrame) -> Iterator[str]:
    broken, whole = [], dict[float, list[str]]()
    for series, own in runs.groupby("series", sort=False):
        mean = mean_by_level(own)
        if pd.notna(point := breaking_point(mean.index.to_numpy(), mean.to_numpy())):
            broken.append((point, f"{series} at {describe_break(mean)}"))
        elif len(mean) > 1:
            whole.setdefault(mean.index[-1], []).append(str(series))
    if broken:
        first, *rest = (words for _, words in sorted(broken))
        yield f"{_and([' breaks at '.join(first.rsplit(' at ', 1)), *rest])}."
    for level, names in whole.items():
        yield f"{_and(names)} {'do' if names[1:] else 'does'} not break up to level {level:g}."


def _and(names: Sequence[str]) -> str:
    mark = "; " if any("," in name for name in names) else ", "
    return " and ".join(filter(None, [mark.join(names[:-1]), names[-1]]))
