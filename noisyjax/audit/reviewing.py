"""From a person's decisions to all that follows from them. Nothing here trains a network.

`run_audit` does this once. The review's server does it again after every decision.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisyjax.audit import steps
from noisyjax.audit.admission import AuditedData
from noisyjax.audit.learning import Learned, learn
from noisyjax.audit.steps import Decisions, HeldOut, Scores
from noisyjax.review.cards import Cards
from noisyjax.review.random_sample import draw_orders, weigh_review
from noisyjax.review.row_features import row_features
from noisyjax.review.staleness import check_row_numbers
from noisyjax.review.verified import Verified
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.queue import Queue, by_instructiveness
from noisyjax.scoring.sampling import Orders, Review
from noisyjax.scoring.verdict import Verdict


class Findings(NamedTuple):
    """All that an audit has worked out."""

    scored: "ScoredAudit"  # What no checked row changes.
    verified: Verified  # The person's decisions.
    review: Review
    scores: Scores  # With votes, the checked rows have refined the model of the annotators.
    learned: Evidence  # After learning from the checked rows.
    decisions: Decisions  # The audit's own.
    queue: Queue

    @property
    def audited(self) -> AuditedData:
        """The data."""
        return self.scored.audited

    @property
    def held_out(self) -> HeldOut:
        """The members' predictions."""
        return self.scored.held_out


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ScoredAudit:
    """An audit up to the point at which checked rows enter it. It keeps what they do not change.

    Attributes:
        audited: The data.
        held_out: The members' predictions.
        seed: It sets the rows that are drawn at random.
        is_new: [N] bool, the rows that have been added since the folder's earlier audit.
        model_warnings: On the features, or on the user's own probabilities.
        first_scores: The evidence before any row is checked.
        features: Returns `row_features`, which are computed only if they are needed.
    """

    audited: AuditedData
    held_out: HeldOut
    seed: int
    is_new: np.ndarray
    model_warnings: list[str]
    first_scores: Scores
    features: Callable[[], np.ndarray]

    @classmethod
    def of(
        cls,
        audited: AuditedData,
        held_out: HeldOut,
        *,
        seed: int,
        is_new: np.ndarray,
        model_warnings: list[str],
    ) -> "ScoredAudit":
        """Scores the labels by the predictions. The arguments are the attributes of those names."""
        data = audited.data
        return cls(
            audited=audited,
            held_out=held_out,
            seed=seed,
            is_new=is_new,
            model_warnings=model_warnings,
            first_scores=steps.score(data.task, data.labels, held_out, audited.votes),
            features=functools.cache(functools.partial(row_features, data)),
        )

    @functools.cached_property
    def cards(self) -> Cards:
        """What the page shows of each row."""
        return Cards(self.audited.reviewed, self.is_new)

    def findings(self, verified: Verified) -> Findings:
        """Learns from these decisions, decides on every label, and picks the next rows."""
        data = self.audited.data
        first = self.first_scores
        if first.with_all_columns is not None:  # There are no votes.
            # Decisions known only by row number are refused if they seem to be on the wrong rows.
            check_row_numbers(data, first.with_all_columns, verified)
        review = weigh_review(data, first.evidence, verified, self._orders)

        learned = Learned(scores=first, evidence=first.evidence)
        if review.teaches.any():
            learned = learn(self.audited, self.held_out, first, review, self.features())
        decisions = steps.decide(
            data.task, data.labels, first.evidence, learned.evidence, review, self.audited.votes
        )
        return Findings(
            scored=self,
            verified=verified,
            review=review,
            scores=learned.scores,
            learned=learned.evidence,
            decisions=decisions,
            queue=self._queue(decisions.verdict, learned.evidence, review),
        )

    def _queue(self, verdict: Verdict, learned: Evidence, review: Review) -> Queue:
        """Returns the suspects, the random draws and the gaps, each in the order of checking.

        A gap is a row with no `p_wrong`: it has no label, or is alone in its class.
        """
        checks = review.checks
        is_labelled = self.audited.data.labels.is_labelled
        is_judged = ~np.isnan(verdict.p_wrong)
        suspects = verdict.order[is_judged[verdict.order]]
        if verdict.certainty.are_likely_errors:
            # The spot checks go first. They are nearly as often wrong as the top suspects, and
            # confirming them may make many other suggestions sure.
            spot_checks = verdict.certainty.spot_checks
            other_suspects = suspects[~np.isin(suspects, spot_checks)]
            suspects = np.concatenate([spot_checks, other_suspects])

        gaps = np.flatnonzero(is_labelled & ~is_judged)  # Each is alone in its class.
        if not is_labelled.all():
            unlabelled = by_instructiveness(
                rows=np.flatnonzero(~is_labelled),
                doubt=1 - learned.p_suggestion,
                features=self.features(),
                is_decided=checks.decided,
            )
            gaps = np.concatenate([gaps, unlabelled])
        checked_labels = np.sum(checks.decided & is_labelled)
        return Queue(
            suspects=suspects,
            draws=verdict.draws,
            gaps=gaps,
            p_wrong=np.nan_to_num(verdict.p_wrong),
            hit_rate=checks.wrong.sum() / max(checked_labels, 1),
            seed=self.seed,
        )

    @functools.cached_property
    def _orders(self) -> Orders:
        return draw_orders(self.audited.reviewed, self.seed)
