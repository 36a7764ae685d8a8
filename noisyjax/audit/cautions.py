"""What an audit says in words: its headline, and its reasons to distrust itself."""

import math

import numpy as np
import pandas as pd

from noisyjax.audit.duplicates import Duplicates
from noisyjax.audit.predicting.leaks import Leak, grouping_leak
from noisyjax.audit.sources import Gathering
from noisyjax.core.ambiguity import TopTwo
from noisyjax.data.dataset import Dataset
from noisyjax.errors import listing
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import SAMPLE_ROWS, Checks, leading, widest_margin
from noisyjax.scoring.verdict import Verdict

_FIRST_CHECKS = 100
_LEAST_SHOWN_SHARE = 0.001  # Once a wrong label has been found, the headline never says 0.0%.
# A model is weak if its mean top probability is under _WEAK_CONFIDENCE, or if its agreement with
# the labels is under _WEAK_GAIN of the way from guessing the commonest one to full agreement.
_WEAK_CONFIDENCE = 0.7
_WEAK_GAIN = 0.25
# It is weak on a class of at least _FEWEST_ROWS rows if it finds under _WEAK_RECALL of them.
_FEWEST_ROWS = 10
_WEAK_RECALL = 0.2


def headline(verdict: Verdict, checks: Checks, is_labelled: np.ndarray, informative: bool) -> str:
    """Returns the share of wrong labels in words that claim no more than is known.

    It follows "Wrong labels:" in every output.
    """
    rows = int(is_labelled.sum())
    if verdict.bounds.is_bounded:
        return _with_interval(verdict, checks, is_labelled)

    known_wrong = int(checks.wrong.sum())
    suspects = int(np.sum(verdict.flagged & ~checks.decided))
    if known_wrong:
        finding = f"{known_wrong:,} found, {suspects:,} more look wrong, and others may hide"
    elif suspects:
        finding = f"{suspects:,} of {rows:,} look wrong, and more may hide"
    elif informative:
        finding = "the share is unknown. None stands out, but many may hide"
    else:
        finding = "the share is unknown. The model is too weak to judge, so many may hide"
    return f"{finding}. {_checks_needed(rows)}"


def _with_interval(verdict: Verdict, checks: Checks, is_labelled: np.ndarray) -> str:
    """Returns the headline of an audit whose checked rows bound the share of wrong labels."""
    low, high = verdict.interval
    known_wrong = int(checks.wrong.sum())
    if checks.decided[is_labelled].all():
        return f"{known_wrong:,} of {is_labelled.sum():,} ({low:.1%}). Every row has been checked"
    # The ends are rounded outwards, to a tenth of a per cent.
    low_per_cent = math.floor(1000 * low) / 10
    high_per_cent = math.ceil(1000 * high) / 10
    interval = f"{low_per_cent:.1f}% to {high_per_cent:.1f}%"
    if not known_wrong:
        sampled = random_checks(verdict, checks)
        return f"none found in {sampled:,} random rows (95% interval: {interval})"
    shown_share = max(verdict.share, _LEAST_SHOWN_SHARE)
    return f"about {shown_share:.1%} (95% interval: {interval})"


def random_checks(verdict: Verdict, checks: Checks) -> int:
    """Returns the number of decided rows that were drawn at random, by the queue or as a sample."""
    is_random = checks.random.copy()
    if checks.queued.any():
        # The queue's draws count only up to the first one that the person has not seen.
        counted_draws = leading(verdict.draws.order, checks.seen)
        is_random[counted_draws] = True
    return int(np.sum(is_random & checks.decided))


def _checks_needed(rows: int) -> str:
    """Returns a sentence on how well random checks would bound the share among so many rows."""
    if rows <= _FIRST_CHECKS:
        return f"Checking all {rows} rows would settle it"

    def points(sample_size: int) -> int:
        """Returns the margin of error in percentage points, rounded up."""
        return math.ceil(100 * widest_margin(rows, sample_size))

    sentence = (
        f"Checking {_FIRST_CHECKS} random rows would bound the share to ±{points(_FIRST_CHECKS)} "
        "points or better"
    )
    if rows > SAMPLE_ROWS:
        sentence += f", and {SAMPLE_ROWS} to ±{points(SAMPLE_ROWS)}"
    return sentence


def about_leaks(leaks: list[Leak]) -> list[str]:
    """Says what was done about columns through which a label can be looked up."""
    # Either one value of the column has labels of another size, or alike rows share their label.
    unit_leaks = [leak for leak in leaks if leak.factor is not None]
    lookup_leaks = [leak for leak in leaks if leak.factor is None]
    warnings = [
        f"One value of {leak.name!r} has labels about {leak.factor:.3g} times the others, as if in "
        "another unit. So each label was judged a second time without that column."
        for leak in unit_leaks
    ]
    if not lookup_leaks:
        return warnings
    names = [repr(leak.name) for leak in lookup_leaks]
    grouped_by = grouping_leak(leaks)
    together = "" if grouped_by is None else f", with rows held out together by {grouped_by.name!r}"
    warnings.append(
        f"Rows that are alike in {listing(names)} share their "
        f"label, so each label was judged a second time without that{together}. It may be an "
        "honest feature, as a date is for the season. If not, errors may still hide, so give a "
        "column that was filled in from the label as ignore_columns, and one that names a "
        "patient, a session or the like as group_column, in a new folder."
    )
    return warnings


def about_second_judgement(is_added_flag: np.ndarray | None) -> list[str]:
    """Says how many flags rest on the judgement without the leaks, which [N] bool marks."""
    if is_added_flag is None or not is_added_flag.any():
        return []
    return [
        f"The second judgement alone gives {is_added_flag.sum():,} of the flags, which have 1 "
        "under second_judgement in the table of labels. If what it left out is an honest feature, "
        "disregard them, however high their p_wrong. If you cannot tell, check some of them."
    ]


def about_sources(sources: pd.DataFrame | None) -> list[str]:
    """Names the sources whose labels look wrong far more often than the others'."""
    if sources is None or not sources["poor"].any():
        return []
    poor = sources.query("poor == 1")
    others = sources.query("poor == 0")
    shares = [f"{row.source!r} ({row.noise_rate:.0%})" for row in poor.itertuples()]
    others_share = np.average(others["noise_rate"], weights=others["rows"])
    return [
        f"Labels look wrong far more often from {listing(shares, most=5)} than from the other "
        f"sources ({others_share:.0%})."
    ]


def about_gathering(gathering: Gathering | None) -> list[str]:
    """Names a column in one of whose values the suspects gather."""
    if gathering is None:
        return []
    value = repr(gathering.value) if gathering.value else "empty"
    return [
        f"Suspects gather where {gathering.column!r} is {value}: {gathering.flagged_share:.0%} of "
        f"those {gathering.rows:,} rows are flagged, and {gathering.others_flagged_share:.0%} of "
        "the others. They may only be harder. If the column says who or what gave the label, give "
        "it as source_column, in a new folder."
    ]


def about_the_queue(verdict: Verdict, checks: Checks) -> list[str]:
    """Says why many checks of the queue's rows have given no interval."""
    if verdict.bounds.is_bounded or checks.queued.sum() < _FIRST_CHECKS:
        return []
    return [
        "Your checks give no interval, since they leave out the first rows that the queue drew at "
        "random. Go through the whole queue in its own order, and fill in the right labels too. "
        "Those rows come again."
    ]


def about_spot_checks(failures: list[tuple[int, int]]) -> list[str]:
    """Warns of each group of suggestions of which too few were right."""
    return [
        f"You confirmed {right:,} of {checked:,} suggestions that were drawn at random. That "
        "is too few to apply others like them unseen, so those are left for your review."
        for right, checked in failures
    ]


def about_the_model(data: Dataset, evidence: Evidence, doubted_classes: np.ndarray) -> list[str]:
    """Warns of a model that is too weak to judge, overall or on some classes."""
    warnings = []
    if len(doubted_classes):
        names = data.names(doubted_classes)
        warnings.append(
            f"The model doubts every row of {listing(map(repr, names))}, "
            "perhaps because it could not learn the class. Only the more suspect half is flagged."
        )
    if not evidence.informative:
        warnings.append(
            "The model is too weak to judge: it predicts the labels no better than chance. No flag "
            "does not mean no wrong label. It needs features that bear on the label."
        )
    elif evidence.top_two is not None:
        warnings += _about_predicted_classes(data, evidence.top_two)
    return warnings


def _about_predicted_classes(data: Dataset, top_two: TopTwo) -> list[str]:
    is_labelled = data.labels.is_labelled
    labels = data.y[is_labelled]
    predicted_classes = top_two.classes[is_labelled, 0]
    agrees = predicted_classes == labels
    class_sizes = np.bincount(labels, minlength=len(data.classes))
    agreement = np.mean(agrees)
    commonest_share = class_sizes.max() / len(labels)
    confidence = top_two.probabilities[is_labelled, 0].mean()
    gain_over_guessing = agreement - commonest_share
    highest_possible_gain = 1 - commonest_share
    gains_little = gain_over_guessing < _WEAK_GAIN * highest_possible_gain
    if confidence < _WEAK_CONFIDENCE or gains_little:
        return [
            f"The model may be too weak to judge: it agrees with {agreement:.0%} of the labels, "
            f"where always guessing the commonest class gives {commonest_share:.0%}. Many flags "
            "may be its own mistakes, or labels that are only surprising."
        ]

    hits = np.bincount(labels, weights=agrees, minlength=len(class_sizes))
    has_low_recall = hits < _WEAK_RECALL * class_sizes
    missed = np.flatnonzero(has_low_recall & (class_sizes >= _FEWEST_ROWS))
    if len(missed) == 0:
        return []
    missed_names = listing(map(repr, data.names(missed)), most=8)
    return [
        f"The model hardly recognises {missed_names}. Flags there may only mean that the class is "
        "rare or hard."
    ]


def about_duplicates(data: Dataset, duplicates: Duplicates) -> list[str]:
    """Warns of copies that disagree, or that lie in the test split too."""
    warnings = []
    conflicting = duplicates.conflicts(data.y).sum()
    if conflicting:
        twin = "a near duplicate" if data.source.image_encoding else "an identical row"
        warnings.append(
            f"{conflicting:,} rows have {twin} with another label. See the column conflict."
        )
    also_in_test = np.sum(duplicates.test_twin >= 0)
    if also_in_test:
        warnings.append(
            f"{also_in_test:,} training images have a near duplicate in the test split. The column "
            "test_duplicate names it."
        )
    return warnings
