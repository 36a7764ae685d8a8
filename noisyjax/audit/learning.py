"""Revising the evidence in the light of checked rows. `scoring/learning/` has the models."""

from typing import NamedTuple

import numpy as np

from noisyjax.audit.admission import AuditedData
from noisyjax.audit.steps import HeldOut, Scores, score_votes
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.learning.teaching import CheckedRows, as_prior, folds_of_rows, teach
from noisyjax.scoring.sampling import Review


class Learned(NamedTuple):
    """What the checked rows have taught."""

    scores: Scores  # With votes, they have refined the model of the annotators.
    evidence: Evidence


def learn(
    audited: AuditedData, held_out: HeldOut, first: Scores, review: Review, features: np.ndarray
) -> Learned:
    """Returns the evidence as the checked rows revise it.

    Args:
        audited: The N rows.
        held_out: The predictions for them.
        first: Their scores before any row was checked.
        review: The person's work.
        features: [N, D], from `row_features`.
    """
    task = audited.data.task
    labels = audited.data.labels
    scores = first
    evidence = first.evidence
    # [N, I, C]. A label has I items (its class, or each of its tags), with C possible answers each.
    answer_probabilities = None
    if audited.votes is not None:  # The checks show which annotators are right.
        scores = score_votes(task, labels, audited.votes, first.prior_logits, review.labels)
        evidence, answer_probabilities = _cross_fitted_votes(audited, scores, review)
    elif task.voting is not None and held_out.predictions is not None:
        # No votes are given. The task's `voting` only arranges the predictions by item and answer.
        mean_of_members = held_out.predictions.values.mean(0)
        answer_probabilities = task.voting.by_answer(mean_of_members)

    rows = np.flatnonzero(review.teaches)
    checked = CheckedRows(
        rows=rows,
        names=review.labels[rows],
        wrong=review.checks.wrong[rows],
        judges_label=review.judges_label[rows],
        is_hand_picked=review.is_hand_picked[rows],
    )
    prior = as_prior(evidence, labels.is_labelled)
    model = task.review_model(prior, labels, features, answer_probabilities)
    revised_evidence = teach(model, evidence, checked, labels.is_labelled)
    return Learned(scores, revised_evidence)


def _cross_fitted_votes(
    audited: AuditedData, scores: Scores, review: Review
) -> tuple[Evidence, np.ndarray]:
    """Returns the evidence and the posterior [N, I, C], to which no row's own check contributes.

    An annotator's matrix rests on few votes, and so fits the checked rows too well. A model that
    learned from that fit would trust the votes too much. So each fold of checked rows is scored
    with matrices that only the other folds have refined.
    """
    assert audited.votes is not None and scores.crowd is not None
    data = audited.data
    log_odds = scores.evidence.log_odds.copy()
    suggestion = scores.evidence.suggestion.copy()
    p_suggestion = scores.evidence.p_suggestion.copy()
    log_posterior = scores.crowd.log_posterior().copy()

    fold_of_row = folds_of_rows(len(data.y))
    is_checked = review.teaches  # Only the checks from which a model may learn.
    folds_with_checks = np.unique(fold_of_row[is_checked])
    for fold in folds_with_checks:
        in_fold = is_checked & (fold_of_row == fold)
        other_checks = review.labels.copy()
        other_checks[in_fold] = None
        refit = score_votes(
            data.task, data.labels, audited.votes, scores.prior_logits, other_checks
        )
        assert refit.crowd is not None
        log_odds[in_fold] = refit.evidence.log_odds[in_fold]
        suggestion[in_fold] = refit.evidence.suggestion[in_fold]
        p_suggestion[in_fold] = refit.evidence.p_suggestion[in_fold]
        log_posterior[in_fold] = refit.crowd.log_posterior()[in_fold]

    evidence = scores.evidence._replace(
        log_odds=log_odds, suggestion=suggestion, p_suggestion=p_suggestion
    )
    return evidence, np.exp(log_posterior)
