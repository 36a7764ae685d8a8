"""Which suggestions are safe to apply unseen. Only a person's checks of others like them show it.

Suggestions fall into groups of like ones. A group is sure if a random sample of it shows, by a
lower confidence bound, that nine in ten of its unchecked suggestions are right. That bound is
looked at after every check, so it is one that holds at all sizes of the sample at once.
"""

import bisect
from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.scoring.assumptions import LEVEL, SURE
from noisyjax.scoring.sampling import Checks, leading

SPOT_CHECKS = 60  # They are handed out in rounds of so many.
# The Beta distribution of the share of right suggestions in a group that deserves to be sure.
_GOOD_GROUP = (40, 0.7)
_LIKELY = 0.9  # The model's probability from which suggestions form a group of their own.


class Suggestions(NamedTuple):
    """What the model would change. Each field is an array [N]."""

    offered: np.ndarray  # Whether the row has a suggestion that could be applied.
    fills_gap: np.ndarray  # Whether the row has no label of its own.
    probability: np.ndarray  # The model's, before any check, that the suggestion is right.
    change: np.ndarray  # A number that equal changes share, such as all from cat to dog.
    confirmed: np.ndarray  # Whether a person gave the suggested label.

    def groups(self) -> list[np.ndarray]:
        """Returns masks [N] of like suggestions, the most promising group first."""
        likely = self.probability >= _LIKELY
        return [
            self.offered & likely & ~self.fills_gap,
            self.offered & likely & self.fills_gap,
            self.offered & ~likely & ~self.fills_gap,
            self.offered & ~likely & self.fills_gap,
        ]


class Certainty(NamedTuple):
    """What the checks have shown of the suggestions."""

    sure: np.ndarray  # [N] bool, the unchecked suggestions that are safe to apply.
    spot_checks: np.ndarray  # The rows to check next.
    covered: int  # The further suggestions that those could make sure.
    failures: list[tuple[int, int]]  # For each group that failed: right, and checked, suggestions.
    # Whether the spot checks could make a group sure, and are of labels so likely wrong that they
    # can stand in for the queue's suspects.
    are_likely_errors: bool = False


class _Tally(NamedTuple):
    """Counts of one group's suggestions, without its top suspects."""

    size: int
    sampled: int
    right_in_sample: int
    unchecked: int
    maybe_right_among_seen: int  # A skipped suggestion may be one of the right ones.

    def is_sure(self) -> bool:
        """Tests whether, at the lower bound, enough of the unchecked suggestions are right."""
        fewest_right_among_unchecked = self._fewest_right() - self.maybe_right_among_seen
        return fewest_right_among_unchecked >= SURE * self.unchecked

    def _fewest_right(self) -> int:
        """Returns a lower bound on the group's right suggestions.

        A count is ruled out if the sample is twenty times as likely from a good group. By Ville's
        inequality, that ever happens to the true count at most once in twenty.
        """
        alpha, beta = _GOOD_GROUP
        p_if_good = scipy.stats.betabinom.pmf(self.right_in_sample, self.sampled, alpha, beta)

        def is_plausible(count: int) -> bool:
            # This is count / size >= right_in_sample / sampled, without a division by zero.
            reaches_share_in_sample = count * self.sampled >= self.right_in_sample * self.size
            p_if_count = scipy.stats.hypergeom.pmf(
                self.right_in_sample, self.size, count, self.sampled
            )
            risk = 1 - LEVEL  # One in twenty.
            # The bound is a lower one, so no count is ruled out for being too high.
            return reaches_share_in_sample or p_if_count > risk * p_if_good

        # A binary search for the first count that is plausible.
        return bisect.bisect_left(range(self.size), x=True, key=is_plausible)

    def after_right_checks(self, count: int) -> "_Tally":
        """Returns the tally that so many more checks would give if all confirmed the suggestion."""
        return _Tally(
            size=self.size,
            sampled=self.sampled + count,
            right_in_sample=self.right_in_sample + count,
            unchecked=self.unchecked - count,
            maybe_right_among_seen=self.maybe_right_among_seen + count,
        )


def certify(
    suggestions: Suggestions, checks: Checks, ranking: np.ndarray, random_order: np.ndarray
) -> Certainty:
    """Returns which suggestions the checked rows show to be safe, and which rows to check next.

    Args:
        suggestions: What the model would change.
        checks: What a person has found.
        ranking: All rows, the most suspect first.
        random_order: All rows, in the order in which spot checks are handed out.
    """
    sure = np.zeros(len(ranking), bool)
    promising = []  # The unchecked rows of each group that one more round could make sure.
    # The unchecked rows of the groups that are so small that one round would check them all.
    in_small_groups = np.zeros(0, int)
    failures = []
    for group in suggestions.groups():
        tally, unchecked = _tally_group(group, suggestions.confirmed, checks, ranking, random_order)
        if tally.is_sure():
            is_poor_change = _has_poor_record(suggestions, checked=group & checks.decided)
            sure[unchecked] = ~is_poor_change[unchecked]
        elif len(unchecked) <= SPOT_CHECKS:
            in_small_groups = np.append(in_small_groups, unchecked)
        elif tally.after_right_checks(SPOT_CHECKS).is_sure():
            promising.append(unchecked)
        elif tally.right_in_sample < tally.sampled:
            # One more round cannot make the group sure. That is reported as a failure only if some
            # suggestion in the sample was not confirmed.
            failures.append((tally.right_in_sample, tally.sampled))

    if not promising:
        spot_checks = in_small_groups[:SPOT_CHECKS]
        return Certainty(sure, spot_checks=spot_checks, covered=0, failures=failures)
    next_group = promising[0]
    is_likely_error = suggestions.groups()[0]  # The likely suggestions for rows that have a label.
    return Certainty(
        sure,
        spot_checks=next_group[:SPOT_CHECKS],
        covered=len(next_group) - SPOT_CHECKS,
        failures=failures,
        are_likely_errors=bool(is_likely_error[next_group].all()),
    )


def _tally_group(
    group: np.ndarray,
    confirmed: np.ndarray,
    checks: Checks,
    ranking: np.ndarray,
    random_order: np.ndarray,
) -> tuple[_Tally, np.ndarray]:
    """Returns the counts of one group, and its unchecked rows in the order of the spot checks.

    Args:
        group: [N] bool, the group's rows.
        confirmed: [N] bool, whether a person gave the suggested label.
        checks: What a person has found.
        ranking: All rows, the most suspect first.
        random_order: All rows, in the order in which spot checks are handed out.
    """
    # The top suspects are the easiest, so checking those says nothing of the rest.
    group_by_suspicion = ranking[group[ranking]]
    seen_top_suspects = leading(group_by_suspicion, checks.seen)
    in_rest = group.copy()
    in_rest[seen_top_suspects] = False

    rest_in_random_order = random_order[in_rest[random_order]]
    unchecked = rest_in_random_order[~checks.seen[rest_in_random_order]]
    # The random sample is the rows that were drawn at random, and the spot checks done in turn.
    seen_spot_checks = leading(rest_in_random_order, checks.seen)
    in_sample = in_rest & checks.random
    in_sample[seen_spot_checks] = True

    may_be_right = confirmed | checks.skipped
    tally = _Tally(
        size=len(rest_in_random_order),
        sampled=int(in_sample.sum()),
        right_in_sample=int(np.sum(in_sample & confirmed)),
        unchecked=len(unchecked),
        maybe_right_among_seen=int(np.sum(in_rest & may_be_right)),
    )
    return tally, unchecked


def _has_poor_record(suggestions: Suggestions, checked: np.ndarray) -> np.ndarray:
    """Returns [N] bool: the rows whose suggested change, such as cat to dog, has a poor record.

    Its record is poor if, on the rows of the mask `checked`, a person confirmed that change less
    often than the share `SURE`.
    """
    changes, change_of_row = np.unique(suggestions.change[checked], return_inverse=True)
    confirmed = np.bincount(change_of_row, weights=suggestions.confirmed[checked])
    confirmed_share = confirmed / np.bincount(change_of_row)
    poor_changes = changes[confirmed_share < SURE]
    return np.isin(suggestions.change, poor_changes)
