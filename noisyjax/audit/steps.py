"""The audit in three steps: predict out of sample, score, decide.

1. Each row gets predictions from models that did not train on it, and so cannot have learned its
   label. By default those are a few networks and, on tables and text, scikit-learn's models.
2. Each kind of label, or task, has a model of errors. It compares the predictions with the labels,
   and gives the odds that each is wrong. For classes, that is `scoring/wrong_classes.py`.
3. The odds become `p_wrong` and flags, in `scoring/verdict.py`. If a person has checked some rows,
   `audit/learning.py` first adjusts the odds from those.

Say that a row is labelled dog. Step 1 gives cat 0.9 and dog 0.1. Step 2 estimates from all rows
that 20% of cats and 80% of dogs are labelled dog. So the odds that the label is wrong are 0.9 * 0.2
to 0.1 * 0.8, or 2.25. Step 2 also guesses the share of wrong labels, and step 3 multiplies all odds
by the one factor that makes the mean of `p_wrong` equal that share. If the factor is 4/3, the odds
become 3, and the row's `p_wrong` is 0.75.

Each step takes values and returns values. The caller says how models train, and may store them.
`audit/audit.py` calls the first step, and `audit/reviewing.py` the other two.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisyjax.audit.predicting.crossfit import CrossFit
from noisyjax.audit.predicting.leaks import Leak
from noisyjax.audit.predicting.plan import PredictionPlan
from noisyjax.audit.votes import RowVotes
from noisyjax.scoring.consensus import Crowd, fit_crowd, score_answers
from noisyjax.scoring.evidence import Evidence, Predictions, either_error
from noisyjax.scoring.looked_up import score_hidden_by_leaks, suspects_added
from noisyjax.scoring.sampling import Review
from noisyjax.scoring.verdict import AuditedRows, Verdict, reach_verdict
from noisyjax.tasks.base import RowLabels, Task


class HeldOut(NamedTuple):
    """The result of the first step."""

    predictions: Predictions | None  # It is None if there are votes, and nothing to learn from.
    leaks: list[Leak]  # The columns of a table that may give its labels away.
    # From models that trained without those columns. It is None if no other column is left.
    without_leaks: Predictions | None = None


class Scores(NamedTuple):
    """The result of the second step."""

    evidence: Evidence
    crowd: Crowd | None = None  # With votes, the model of the annotators,
    prior_logits: np.ndarray | None = None  # and any prior that the features give its items.
    # Without votes, the evidence before leaks are allowed for.
    with_all_columns: Evidence | None = None
    # [N] bool, if the labels were judged twice: those that only the second judgement suspects.
    added_suspects: np.ndarray | None = None


class Decisions(NamedTuple):
    """The result of the third step."""

    verdict: Verdict
    suggested: np.ndarray  # [N], the name of the label that each row should have, or None.


def predict_out_of_sample(
    plan: PredictionPlan, train: Callable[[CrossFit], Predictions]
) -> HeldOut:
    """Returns the user's own predictions, or those of models that `train` fits to the folds."""
    if plan.crossfit is None:
        return HeldOut(plan.given, leaks=[])

    crossfit = plan.crossfit
    task = crossfit.data.task
    labels = crossfit.data.labels
    if task.recipe.drops_outliers:
        # A wild label drags its neighbours' predictions along, so one model finds those first.
        rough_predictions = train(plan.rough_crossfit())
        log_odds = task.score(rough_predictions, labels).log_odds
        # Labels that are more likely wrong than right are dropped, but never more than half.
        threshold = max(np.median(log_odds[labels.is_labelled]), 0)
        crossfit = plan.crossfit_without_rows(log_odds > threshold)
    predictions = train(crossfit)

    # If a column may give the labels away, the models train a second time without it.
    leaks = plan.find_leaks()
    blind_crossfit = plan.crossfit_without_leaks(leaks) if leaks else None
    if blind_crossfit is None:
        return HeldOut(predictions, leaks)
    return HeldOut(predictions, leaks, without_leaks=train(blind_crossfit))


def score(task: Task, labels: RowLabels, held_out: HeldOut, votes: RowVotes | None) -> Scores:
    """Returns the evidence against each label, before any row is checked.

    Args:
        task: Its model of errors is applied.
        labels: The labels of the N rows.
        held_out: The predictions for those rows.
        votes: Any annotators' votes. The predictions are then only their prior.
    """
    if votes is not None:
        # A model that can look the consensus up in a leaking column would only echo the votes.
        predictions = held_out.without_leaks if held_out.leaks else held_out.predictions
        no_checks = np.full(len(labels.y), None, object)
        prior_logits = votes.prior_logits(predictions)
        return score_votes(task, labels, votes, prior_logits, checked=no_checks)

    assert held_out.predictions is not None
    with_all_columns = task.score(held_out.predictions, labels)
    if held_out.without_leaks is None:  # The usual case.
        return Scores(evidence=with_all_columns, with_all_columns=with_all_columns)

    # A column that repeats a wrong label hides it from the models that read that column.
    without_leaks = task.score(held_out.without_leaks, labels)
    hidden_errors = score_hidden_by_leaks(
        with_all_columns,
        without_leaks,
        labels.is_labelled,
        classes=task.class_numbers(labels.y),
        only_times=all(leak.is_time for leak in held_out.leaks),
    )
    evidence = either_error(with_all_columns, hidden_errors, labels.is_labelled)
    added_suspects = suspects_added(with_all_columns, evidence, labels.is_labelled)
    return Scores(evidence, with_all_columns=with_all_columns, added_suspects=added_suspects)


def score_votes(
    task: Task,
    labels: RowLabels,
    votes: RowVotes,
    prior_logits: np.ndarray | None,
    checked: np.ndarray,
) -> Scores:
    """Fits the model of the annotators, and scores the labels by its posterior.

    `checked` [N] has the name of the label that a person gave each row, or None. `audit/votes.py`
    explains items and answers.
    """
    voting = task.voting
    assert voting is not None
    checked_answers = voting.answers_of(checked)
    crowd = fit_crowd(votes.ballots, prior_logits, checked_answers)

    label_answers = voting.answers_of(_names(task, labels.y))
    evidence = score_answers(crowd.log_posterior(), label_answers, labels.unknown)
    suggested_answers = evidence.suggestion  # [N, I]. They are turned back into labels.
    evidence = evidence._replace(
        suggestion=voting.values_of(suggested_answers),
        top_two=voting.top_two(crowd.fitted.log_posterior),
    )
    return Scores(evidence, crowd=crowd, prior_logits=prior_logits)


def decide(
    task: Task,
    labels: RowLabels,
    first: Evidence,
    learned: Evidence,
    review: Review,
    votes: RowVotes | None,
) -> Decisions:
    """Returns each row's `p_wrong`, flag and suggested label, and the share of wrong labels.

    `first` is the evidence before any row was checked, and `learned` is what the checks made of it.
    """
    given = _names(task, labels.y)
    first_suggestions = task.names_of(first.suggestion)
    suggestions = first_suggestions if learned is first else task.names_of(learned.suggestion)
    needs_label = ~labels.is_labelled
    if labels.is_odd is not None:  # A cell such as Cat;Dog is no label, but is left as it is.
        needs_label &= ~labels.is_odd
    rows = AuditedRows(
        is_labelled=labels.is_labelled,
        needs_label=needs_label,
        classes=task.class_numbers(labels.y),
        change=_number_changes(task, given, first_suggestions),
        confirmed=review.checks.decided & (review.labels == first_suggestions),
        keeps_suggestion=suggestions == first_suggestions,
        has_votes=votes is not None,
        is_majority_of_votes=votes is not None and votes.are_the_labels,
    )
    verdict = reach_verdict(rows, first, learned, review)

    by_model = np.where(verdict.flagged | needs_label, suggestions, given)
    suggested = np.where(review.checks.decided, review.labels, by_model)
    return Decisions(verdict, suggested)


def _names(task: Task, y: np.ndarray) -> np.ndarray:
    """Returns [N]: the name of each row's label, or None if it has no label."""
    names_then_none = np.array([*task.names, None], object)
    return names_then_none[y]  # A row with no label has y = -1, which takes the last entry.


def _number_changes(task: Task, given: np.ndarray, suggestions: np.ndarray) -> np.ndarray:
    """Returns [N]: a number shared by the rows whose suggestion makes the same change."""
    change_of = functools.cache(task.change)
    number_of: dict[tuple[str | None, str], int] = {}
    numbers = np.empty(len(given), int)
    for row, (old, new) in enumerate(zip(given, suggestions, strict=True)):
        change = change_of(old, new)
        if change not in number_of:
            number_of[change] = len(number_of)
        numbers[row] = number_of[change]
    return numbers
