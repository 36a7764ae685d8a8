"""What a sweep found, in sentences. Each function takes the named results."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from noisyjax.sweep.report.statistics import (
    breaking_point,
    mean_by_level,
    surely_ahead,
    weak_from_the_start,
)
from noisyjax.sweep.report.tables import describe_break, failure_counts

_MOST_LEVELS = 4  # In one sentence.
_TIE = 5e-5  # A smaller lead would print as 0.00 points.


class _Comparison(NamedTuple):
    """The methods at one level, on the seeds that all of them have."""

    level: float
    seeds: int
    partial: bool  # Whether some have more seeds.
    best: str = ""
    accuracy: float = 0.0
    leads: tuple[tuple[str, float, bool], ...] = ()  # Over whom, by how much, and whether surely.

    @property
    def kind(self) -> tuple[object, ...]:
        """Neighbouring levels of one kind share a sentence."""
        leads = [(name, lead < _TIE, sure) for name, lead, sure in self.leads]
        return self.seeds, self.partial, self.best, leads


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
    found = [_compare(float(str(level)), some) for level, some in rivals.groupby("noise_level")]
    for _, group in itertools.groupby(found, lambda x: x and x.kind):
        alike = [x for x in group if x]
        for same in (alike[i : i + _MOST_LEVELS] for i in range(0, len(alike), _MOST_LEVELS)):
            levels = f"At noise level{'s' * (len(same) > 1)} {_and([f'{x.level:g}' for x in same])}"
            where = levels if runs["noise_level"].any() else "On the labels as given"
            yield f"{where}, {_verdict(same)}"


def _compare(level: float, runs: pd.DataFrame) -> _Comparison | None:
    whole = runs[~runs["test_accuracy"].isna().groupby(runs["series"]).transform("any")]
    if whole.empty:
        return None
    every = whole.pivot_table("test_accuracy", "seed", "series", sort=False)
    if (paired := every.dropna()).empty:
        return _Comparison(level, 0, True)
    means = paired.mean()
    best = str(means.idxmax())
    leads = tuple(
        (name, means[best] - means[name], surely_ahead(paired, best, name))
        for name in paired.columns.drop(best)
    )
    return _Comparison(level, len(paired), len(paired) < len(every), best, means[best], leads)


def _verdict(same: Sequence[_Comparison]) -> str:
    """Figures stand in the order of the levels."""
    first, reached = same[0], _and([f"{x.accuracy:.1%}" for x in same])
    if not first.seeds:
        return "the methods share no seed, so they cannot be compared."
    if not first.leads:
        return f"{first.best} reaches {reached}."
    tied = [name for name, lead, _ in first.leads if lead < _TIE]
    words = [f"{_and([first.best, *tied])} {'tie for' if tied else 'is'} best, with {reached}."]
    for surely in (True, False):
        others = [
            f"{name} by {_and([f'{100 * x.leads[place][1]:.2f}' for x in same])} points"
            for place, (name, _, sure) in enumerate(first.leads)
            if sure == surely and name not in tied
        ]
        doubt = "That may be luck." if first.seeds > 1 else "One seed cannot rule out luck."
        how = "That is more than the spread over seeds." if surely else doubt
        words += [f"{'They lead' if tied else 'It leads'} {'; '.join(others)}. {how}"] * bool(
            others
        )
    return " ".join(words + ["Only the seeds that all of them have count."] * first.partial)


def _failures(runs: pd.DataFrame) -> Iterator[str]:
    if counts := failure_counts(runs):
        yield f"{_and(counts)}. A method does not compete at a level at which it failed."


def _breaks(runs: pd.DataFrame) -> Iterator[str]:
    """A breaking point is relative to a curve's lowest level, so only equal ones are ranked."""
    weak = weak_from_the_start(runs)
    curves = {str(name): mean_by_level(own) for name, own in runs.groupby("series", sort=False)}
    starts = sorted({mean.index[0] for mean in curves.values()})
    for start in starts:
        own = {name: mean for name, mean in curves.items() if mean.index[0] == start}
        opening = f"Measured from level {start:g}, " * (len(starts) > 1)
        broken, whole = [], dict[float, list[str]]()
        for name, mean in own.items():
            point = breaking_point(mean.index.to_numpy(), mean.to_numpy())
            if name in weak and len(mean) > 1:
                yield f"{name} is weak from the start, with {mean.iloc[0]:.1%} at level {start:g}."
            elif pd.notna(point):
                broken.append((point, name, describe_break(mean)))
            elif len(mean) > 1:
                whole.setdefault(mean.index[-1], []).append(name)
        places = [
            f"{name}{' breaks' * (not i)} at {at}" for i, (_, name, at) in enumerate(sorted(broken))
        ]
        yield from [f"{opening}{_and(places)}."] if places else ()
        for level, names in whole.items():
            verb = "do" if names[1:] else "does"
            yield f"{opening}{_and(names)} {verb} not break up to level {level:g}."


def _and(names: Sequence[str]) -> str:
    mark = "; " if any("," in name for name in names) else ", "
    return " and ".join(filter(None, [mark.join(names[:-1]), names[-1]]))
