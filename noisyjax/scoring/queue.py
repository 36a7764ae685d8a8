"""The queue: which rows a person should check next.

It mixes three lists, in a pattern that the person cannot foresee:

- The *suspects*, the likeliest error first. They repair.
- The *draws* of `sequential.py`. They measure how many errors are left, and also find some.
- The *gaps*, which the model cannot judge: any row that is alone in its class, and then those with
  no label, the most instructive first.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.scoring.sequential import Draws

# Draws may cost this share of the errors that suspects alone would find. So there are few of them
# while nearly every suspect is wrong, and many once the suspects run out.
_COST_OF_DRAWS = 0.135
_FEWEST_DRAWS = 0.1  # As shares of the checks.
_MOST_DRAWS = 0.75
_MOST_GAPS = 0.5
_SUSPECTS_AHEAD = 15  # The chance that a suspect is wrong is averaged over so many of the next.
_BLOCK = 20  # Each block of so many checks has its due share of each list.

_SPREAD_GAPS = 500  # So many gaps are picked to be unlike each other.
_CANDIDATE_GAPS = 2000  # They are picked from so many of the most doubtful.
_COMPARED_DECIDED_GAPS = 500  # A candidate is compared with at most so many decided gaps.
_LEAST_NOVELTY = 0.05  # That of a row with the same features as an earlier one.


class Queue(NamedTuple):
    """All that decides the next rows. Its lists may hold rows that have been checked since."""

    suspects: np.ndarray
    draws: Draws
    gaps: np.ndarray
    p_wrong: np.ndarray  # [N], in the light of the checks so far. It is 0 for a gap.
    hit_rate: float  # The share of the checked labels that were wrong.
    seed: int

    def next_rows(self, count: int, is_seen: np.ndarray) -> np.ndarray:
        """Returns up to `count` rows that are not in the mask `is_seen` [N], in order."""
        first_rows = itertools.islice(self._rows(is_seen), count)
        return np.fromiter(first_rows, dtype=int)

    def among(self, is_included: np.ndarray, *, with_draws: bool) -> "Queue":
        """Returns the queue of the rows under this mask [N], with or without its random draws."""
        may_be_drawn = is_included if with_draws else np.zeros_like(is_included)
        return self._replace(
            suspects=self.suspects[is_included[self.suspects]],
            draws=self.draws.among(may_be_drawn),
            gaps=self.gaps[is_included[self.gaps]],
        )

    def _rows(self, is_seen: np.ndarray) -> Iterator[int]:
        """Yields each unseen row once. A list that has run out is replaced by the others."""
        is_taken = is_seen.copy()
        checks_so_far = int(is_seen.sum())
        while True:
            # The lists and their shares are worked out anew for each block.
            suspects = self.suspects[~is_taken[self.suspects]]
            draws = self.draws.order[~is_taken[self.draws.order]]
            gaps = self.gaps[~is_taken[self.gaps]]
            gap_share = self._gap_share(len(gaps), suspects)
            draw_share = (1 - gap_share) * self._draw_share(suspects, draws)

            # Each check that is left in the block has a number from 0 to 1, which picks its list.
            block, checks_in_block = divmod(checks_so_far, _BLOCK)
            for uniform in self._stratified_uniforms(block)[checks_in_block:]:
                if uniform < draw_share:
                    by_preference = (draws, suspects, gaps)
                elif uniform < draw_share + gap_share:
                    by_preference = (gaps, suspects, draws)
                else:
                    by_preference = (suspects, draws, gaps)
                waiting = (row for row in itertools.chain(*by_preference) if not is_taken[row])
                row = next(waiting, None)
                if row is None:
                    return
                is_taken[row] = True
                checks_so_far += 1
                yield row

    def _stratified_uniforms(self, block: int) -> np.ndarray:
        """Returns a block's evenly spaced numbers from 0 to 1, in a random order."""
        steps = shuffled(self.seed, Stream.QUEUE_PATTERN, _BLOCK, turn=block)
        offset = np.random.default_rng([self.seed, block]).random()
        return (steps + offset) / _BLOCK

    def _draw_share(self, suspects: np.ndarray, draws: np.ndarray) -> float:
        """Returns the share of draws at which they cost as many errors as the budget allows.

        A check's yield is the chance that it finds an error. A draw costs the yield of the suspect
        whose place it takes, less its own.
        """
        if len(suspects) == 0 or len(draws) == 0:
            return 0.0
        yield_of_suspect = self.p_wrong[suspects[:_SUSPECTS_AHEAD]].mean()
        yield_of_draw = np.average(self.p_wrong[draws], weights=self.draws.weights[draws])
        cost_of_draw = yield_of_suspect - yield_of_draw
        # Once the suspects run out, the errors found so far are the measure of what is at stake.
        budget = _COST_OF_DRAWS * max(yield_of_suspect, self.hit_rate)
        cost_of_most_draws = _MOST_DRAWS * cost_of_draw
        if budget >= cost_of_most_draws:
            return _MOST_DRAWS
        affordable_share = budget / cost_of_draw
        return max(affordable_share, _FEWEST_DRAWS)

    def _gap_share(self, gap_count: int, suspects: np.ndarray) -> float:
        """Returns the share of checks that go to gaps: gaps / (gaps + errors left), up to a cap."""
        if gap_count == 0:
            return 0.0
        errors_left = self.p_wrong[suspects].sum()
        return min(gap_count / (gap_count + errors_left), _MOST_GAPS)


def by_instructiveness(
    rows: np.ndarray, doubt: np.ndarray, features: np.ndarray, is_decided: np.ndarray
) -> np.ndarray:
    """Returns the undecided ones of these rows, in the order in which a label would teach most.

    A label teaches much if the model is in doubt, and if no similar row has been labelled before
    it. So the next row is the one with the highest product of its doubt and its novelty, which is
    its distance from the nearest of these rows that is decided or has come earlier.

    Args:
        rows: Those with no label.
        doubt: [N], the probability that the model's suggestion is wrong.
        features: [N, D], with a mean length of about 1.
        is_decided: [N] bool.
    """
    open_rows = rows[~is_decided[rows]]
    by_doubt = open_rows[np.argsort(-doubt[open_rows], kind="stable")]
    candidates = by_doubt[:_CANDIDATE_GAPS]
    candidate_features = features[candidates]
    novelty = np.ones(len(candidates))

    def lower_novelty_near(row: int) -> None:
        distances = np.linalg.norm(candidate_features - features[row], axis=1)
        np.minimum(novelty, _LEAST_NOVELTY + distances, out=novelty)

    decided_rows = rows[is_decided[rows]]
    for row in decided_rows[:_COMPARED_DECIDED_GAPS]:
        lower_novelty_near(row)

    # The first rows are picked one at a time. The others follow in the order of their doubt.
    is_picked = np.zeros(len(candidates), bool)
    picked_rows = np.zeros(min(_SPREAD_GAPS, len(candidates)), int)
    for turn in range(len(picked_rows)):
        instructiveness = doubt[candidates] * novelty
        best = np.argmax(np.where(is_picked, -1, instructiveness))  # No row is picked twice.
        is_picked[best] = True
        picked_rows[turn] = candidates[best]
        lower_novelty_near(candidates[best])
    other_rows = by_doubt[~np.isin(by_doubt, picked_rows)]
    return np.concatenate([picked_rows, other_rows])
