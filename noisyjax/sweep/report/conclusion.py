"""What a sweep found, in sentences, made from the named table."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from noisyjax.sweep.report.chance import Chance
from noisyjax.sweep.report.statistics import (
    breaking_point,
    mean_by_level,
    noisy_runs,
    stays_at_chance,
    surely_ahead,
    weak_from_the_start,
)
from noisyjax.sweep.report.tables import describe_break, failure_counts

_LEVELS_PER_SENTENCE = 4
_SMALLEST_LEAD = 5e-5  # A smaller one would print as 0.00 points, and counts as a tie.


class _Lead(NamedTuple):
    """The best series' lead in accuracy over a rival, and whether a paired t test supports it."""

    size: float
    is_sure: bool

    @property
    def is_tie(self) -> bool:
        return self.size < _SMALLEST_LEAD


class _Comparison(NamedTuple):
    """The series at one level, compared on the seeds that all of them have.

    Attributes:
        level: The noise level.
        seed_count: The number of those seeds. If it is 0, nothing is best.
        ignores_seeds: Whether some series have further seeds.
        best: The series with the highest mean.
        accuracy: That mean.
        leads: Its lead over each other series.
        beats_chance: Whether that mean is clearly above what guessing gives.
    """

    level: float
    seed_count: int
    ignores_seeds: bool
    best: str
    accuracy: float
    leads: Mapping[str, _Lead]
    beats_chance: bool = True


def conclusions(
    table: pd.DataFrame, compared: pd.DataFrame, chance: Chance
) -> dict[str, list[str]]:
    """Returns sentences for each panel: which method is best where, and where each breaks.

    Args:
        table: All runs. Each series has its own breaking point.
        compared: The runs that compete at each level.
        chance: No method is called best, or said to break, unless it gets clearly above this.
    """
    sentences = {}
    for panel, runs in noisy_runs(table).groupby("panel", sort=False):
        leads = _who_leads(compared[compared["panel"] == panel], chance)
        sentences[str(panel)] = leads + _who_failed(runs) + _who_breaks(runs, chance)
    return sentences


def _who_leads(runs: pd.DataFrame, chance: Chance) -> list[str]:
    """Returns sentences on the best series. Neighbouring levels with one outcome share them."""
    rivals = runs[runs["oracle"] == 0]
    if rivals.empty:  # Oracles compete only if there is nothing else.
        rivals = runs
    comparisons = [_compare(level, part, chance) for level, part in rivals.groupby("noise_level")]

    adds_noise = runs["noise_level"].any()
    sentences = []
    for _, group in itertools.groupby(comparisons, key=_outcome):
        # A level at which every series failed has None as its comparison, and gets no sentence.
        alike = [comparison for comparison in group if comparison is not None]
        for start in range(0, len(alike), _LEVELS_PER_SENTENCE):
            in_sentence = alike[start : start + _LEVELS_PER_SENTENCE]
            levels = _join([f"{comparison.level:g}" for comparison in in_sentence])
            if not adds_noise:
                opening = "On the labels as given"
            elif len(in_sentence) > 1:
                opening = f"At noise levels {levels}"
            else:
                opening = f"At noise level {levels}"
            sentences.append(f"{opening}, {_verdict(in_sentence, chance)}")
    return sentences


def _compare(level: float, runs: pd.DataFrame, chance: Chance) -> _Comparison | None:
    """Compares the series that had no failure at this level. Returns None if there are none."""
    failed_series = runs.loc[runs["test_accuracy"].isna(), "series"]
    runs = runs[~runs["series"].isin(failed_series)]
    if runs.empty:
        return None
    by_seed = runs.pivot_table(
        values="headline_accuracy", index="seed", columns="series", sort=False
    )
    paired = by_seed.dropna()  # The seeds that every series has.
    if paired.empty:
        return _Comparison(level, seed_count=0, ignores_seeds=True, best="", accuracy=0.0, leads={})

    means = paired.mean()
    best = str(means.idxmax())
    leads = {
        rival: _Lead(size=means[best] - means[rival], is_sure=surely_ahead(paired, best, rival))
        for rival in paired.columns.drop(best)
    }
    return _Comparison(
        level,
        seed_count=len(paired),
        ignores_seeds=len(paired) < len(by_seed),
        best=best,
        accuracy=means[best],
        leads=leads,
        beats_chance=chance.is_beaten_by(means[best]),
    )


def _outcome(comparison: _Comparison | None) -> tuple[object, ...] | None:
    """Returns a key that is equal for comparisons whose sentences differ only in their figures."""
    if comparison is None:
        return None
    if not comparison.beats_chance:
        return ("chance",)
    leads = [(rival, lead.is_tie, lead.is_sure) for rival, lead in comparison.leads.items()]
    return comparison.seed_count, comparison.ignores_seeds, comparison.best, leads


def _verdict(comparisons: Sequence[_Comparison], chance: Chance) -> str:
    """Returns the words for comparisons with one outcome. Figures are in the levels' order."""
    first = comparisons[0]
    if first.seed_count == 0:
        return "the methods share no seed, so they cannot be compared."
    accuracies = _join([f"{comparison.accuracy:.1%}" for comparison in comparisons])
    if not first.beats_chance:
        return (
            f"no method is clearly better than {chance.strategy}, which gives "
            f"{chance.accuracy:.1%}. The highest mean is {accuracies}."
        )
    has_rivals = bool(first.leads)
    if not has_rivals:
        return f"{first.best} reaches {accuracies}."

    tied = [rival for rival, lead in first.leads.items() if lead.is_tie]
    behind = [rival for rival in first.leads if rival not in tied]
    surely_behind = [rival for rival in behind if first.leads[rival].is_sure]
    perhaps_behind = [rival for rival in behind if rival not in surely_behind]

    if tied:
        sentences = [f"{_join([first.best, *tied])} tie for best, with {accuracies}."]
        subject = "They lead"
    else:
        sentences = [f"{first.best} is best, with {accuracies}."]
        subject = "It leads"
    if surely_behind:
        sentences.append(f"{subject} {_describe_leads(comparisons, surely_behind)}.")
        sentences.append("That is more than the spread over seeds.")
    if perhaps_behind:
        sentences.append(f"{subject} {_describe_leads(comparisons, perhaps_behind)}.")
        if first.seed_count > 1:
            sentences.append("That may be luck.")
        else:
            sentences.append("One seed cannot rule out luck.")
    if first.ignores_seeds:
        sentences.append("Only the seeds that all of them have count.")
    return " ".join(sentences)


def _describe_leads(comparisons: Sequence[_Comparison], rivals: Sequence[str]) -> str:
    """Returns words such as "plain by 1.20 and 3.40 points; gce by 0.10 and 0.30 points"."""
    phrases = []
    for rival in rivals:
        points = [f"{100 * comparison.leads[rival].size:.2f}" for comparison in comparisons]
        phrases.append(f"{rival} by {_join(points)} points")
    return "; ".join(phrases)


def _who_failed(runs: pd.DataFrame) -> list[str]:
    counts = failure_counts(runs)
    if not counts:
        return []
    failed_runs = runs[runs["test_accuracy"].isna()]
    # A run's `setting` is an empty text unless its method was run with several settings.
    has_several_settings = failed_runs["setting"].any()
    if has_several_settings:
        rule = (
            "A setting does not compete at a level at which it failed, but its method's others do."
        )
    else:
        rule = "A method does not compete at a level at which it failed."
    return [f"{_join(counts)}. {rule}"]


def _who_breaks(runs: pd.DataFrame, chance: Chance) -> list[str]:
    """Returns sentences on the breaking points.

    A breaking point is relative to a curve's lowest level, so only curves that start at the same
    level are ranked against each other.
    """
    weak = weak_from_the_start(runs)
    at_chance = []
    curves_by_start: dict[float, dict[str, pd.Series]] = {}
    for series, series_runs in runs.groupby("series", sort=False):
        curve = mean_by_level(series_runs)
        if stays_at_chance(curve.to_numpy(), chance):
            at_chance.append(str(series))
            continue
        lowest_level = curve.index[0]
        curves = curves_by_start.setdefault(lowest_level, {})
        curves[str(series)] = curve

    sentences = []
    for start in sorted(curves_by_start):
        opening = f"Measured from level {start:g}, " if len(curves_by_start) > 1 else ""
        ranked = {}
        for series, curve in curves_by_start[start].items():
            if series in weak and len(curve) > 1:
                sentences.append(
                    f"{series} is weak from the start, with {curve.iloc[0]:.1%} at level {start:g}."
                )
            else:
                ranked[series] = curve
        sentences += [opening + sentence for sentence in _rank_by_breaking_point(ranked)]
    if at_chance:
        sentences.append(
            f"There is no breaking point for {_join(at_chance)}, whose accuracy is never clearly "
            f"above the {chance.accuracy:.1%} of {chance.strategy}."
        )
    return sentences


def _rank_by_breaking_point(curves: Mapping[str, pd.Series]) -> list[str]:
    """Returns a sentence on the curves that break, earliest first, and others on the rest."""
    broken = []
    unbroken_by_last_level: dict[float, list[str]] = {}
    for series, curve in curves.items():
        point = breaking_point(curve.index.to_numpy(), curve.to_numpy())
        if pd.notna(point):
            broken.append((point, series))
        elif len(curve) > 1:
            unbroken_by_last_level.setdefault(curve.index[-1], []).append(series)

    phrases: list[str] = []
    for _, series in sorted(broken):
        verb = "at" if phrases else "breaks at"  # As in "plain breaks at 0.2 and gce at 0.4".
        phrases.append(f"{series} {verb} {describe_break(curves[series])}")
    sentences = [f"{_join(phrases)}."] if phrases else []
    for level, names in unbroken_by_last_level.items():
        verb = "do" if len(names) > 1 else "does"
        sentences.append(f"{_join(names)} {verb} not break up to level {level:g}.")
    return sentences


def _join(items: Sequence[str]) -> str:
    """Returns "a, b and c", with semicolons if an item has a comma of its own."""
    if len(items) == 1:
        return items[0]
    separator = "; " if any("," in item for item in items) else ", "
    return f"{separator.join(items[:-1])} and {items[-1]}"
