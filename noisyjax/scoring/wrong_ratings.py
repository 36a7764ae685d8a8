"""The model of errors for classes that are the steps of a scale, such as ratings from 1 to 10.

A 6 where a 7 is expected is no sign of an error, and a 2 is. So a right rating is the step nearest
to a normal draw around the expected one, and a wrong rating is any step.

Class numbers look just like ratings, so the members' predictions tell the two apart: on a scale,
they confuse steps that are near each other. Where they can tell each step from the next, as with
bands of a column that they read, a 6 for a 7 is an error after all, and this model is not used.
"""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.scoring.evidence import Evidence, rows_to_fit

_FEWEST_STEPS = 5  # On a shorter scale, most classes are neighbours by chance.
# Members whose top probability has a higher mean than this can tell a step from the next.
_MOST_CONFIDENCE = Ambiguity.top
_MOST_POOLED_CONFIDENCE = 0.8  # The same for their pool, which is sharper than their mean.
_NEIGHBOURS = 0.8  # The share of the rows whose two most probable classes must be neighbours.
# Or else the correlation of two classes' confusion with their distance must be this low.
_ORDERLY = -0.8


class _Parameters(NamedTuple):
    """The model's parameters, each free to take any value."""

    offset: float
    slope: float  # On the members' standardised prediction.
    log_spread: float
    redrawn_log_odds: float

    @property
    def redrawn(self) -> float:
        """The share of the ratings that are drawn from all steps alike."""
        return scipy.special.expit(np.clip(self.redrawn_log_odds, -20, 20))

    def p_true(self, standardised: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Returns [N, K]: the probability that each class is a row's true rating.

        Args:
            standardised: [N], the rating that the members expect, with mean 0 and deviation 1.
            steps: [K], each class's place on the scale.
        """
        between_steps = np.arange(len(steps) - 1) + 0.5
        borders = np.r_[-np.inf, between_steps, np.inf]  # The two end steps take the tails.
        centres = self.offset + self.slope * standardised[:, None]
        z_scores = (borders - centres) / np.exp(self.log_spread)  # [N, K + 1]
        p_below_border = scipy.special.ndtr(z_scores)  # The normal distribution function.
        p_step = np.diff(p_below_border)  # [N, K], in the order of the scale.
        p_class = p_step[:, steps]
        return p_class + 1e-12


def tells_steps_apart(as_classes: Evidence, labels: np.ndarray) -> bool:
    """Tests whether the members' pool is sure of each row's step, and the labels bear it out.

    A few members that can tell the steps apart are lost in the mean of all, but not in the pool,
    whose weights are fitted. Yet a pool may also be sure of the commonest rating, and take all
    others for errors. So it must agree with most labels of the average class.

    `labels` [N] are class numbers, or -1 for no label.
    """
    assert as_classes.top_two is not None
    confidence = as_classes.top_two.probabilities[:, 0].mean()
    classes = np.unique(labels[labels >= 0])
    agreement_by_class = [as_classes.agrees[labels == label].mean() for label in classes]
    return bool(confidence > _MOST_POOLED_CONFIDENCE and np.mean(agreement_by_class) > 0.5)


def are_ratings(probabilities: np.ndarray, labels: np.ndarray, steps: np.ndarray) -> bool:
    """Tests whether probabilities [N, K] confuse near classes most, as they do on a scale.

    `steps` [K] is each class's place on that scale, from 0. `labels` [N] are class numbers, or -1
    for no label.
    """
    if len(steps) < _FEWEST_STEPS:
        return False
    mean_confidence = probabilities.max(1).mean()
    if mean_confidence > _MOST_CONFIDENCE:
        return False
    top_two_first = np.argpartition(-probabilities, kth=1, axis=1)
    top_two_classes = top_two_first[:, :2]  # [N, 2]
    top_two_steps = steps[top_two_classes]
    are_neighbours = abs(top_two_steps[:, 0] - top_two_steps[:, 1]) == 1
    if are_neighbours.mean() >= _NEIGHBOURS:
        return True
    # The predictions for single rows may be too rough to show the order. Their sums may still.
    correlation = _confusion_by_distance(probabilities, labels, steps)
    return correlation <= _ORDERLY  # On a scale, confusion falls as the distance grows.


def _confusion_by_distance(
    probabilities: np.ndarray, labels: np.ndarray, steps: np.ndarray
) -> float:
    """Returns the correlation, over pairs of classes, of their confusion with their distance.

    A pair's confusion is the log of how often one class is predicted for the other, relative to
    chance. Pairs of common classes weigh more in the correlation.
    """
    is_labelled = labels >= 0
    joint = np.full((len(steps), len(steps)), 1e-12)  # [label, predicted class]
    np.add.at(joint, labels[is_labelled], probabilities[is_labelled])
    # The same table, if labels and predictions were independent.
    by_chance = np.outer(joint.sum(1), joint.sum(0)) / joint.sum()
    joint = joint + joint.T  # A pair's confusion counts both directions.
    by_chance = by_chance + by_chance.T

    first, second = np.triu_indices(len(steps), k=1)  # The two classes of each pair.
    confusion = np.log(joint / by_chance)[first, second]
    distance = abs(steps[first] - steps[second])
    pair_weights = by_chance[first, second]
    covariance = np.cov(confusion, distance, aweights=pair_weights)
    product_of_variances = covariance[0, 0] * covariance[1, 1]
    return covariance[0, 1] / np.sqrt(product_of_variances + 1e-24)


def score_ratings(
    as_classes: Evidence, probabilities: np.ndarray, labels: np.ndarray, steps: np.ndarray
) -> Evidence:
    """Returns evidence that judges each rating by how far it lies from the expected one.

    Args:
        as_classes: The evidence that ignores the order. Its other fields are kept.
        probabilities: [N, K], the mean of the members.
        labels: [N], class numbers, or -1 for no label.
        steps: [K], each class's place on the scale.
    """
    is_labelled = labels >= 0
    expected = probabilities @ steps  # [N], the mean step under each row's probabilities.
    standardised = (expected - expected.mean()) / expected.std()
    rows = rows_to_fit(is_labelled)

    def loss(vector: np.ndarray) -> float:
        parameters = _Parameters._make(vector)
        p_true = parameters.p_true(standardised[rows], steps)
        p_kept = p_true[np.arange(len(rows)), labels[rows]]
        redrawn = parameters.redrawn
        likelihoods = (1 - redrawn) * p_kept + redrawn / len(steps)
        return -np.log(likelihoods).sum()

    start = _Parameters(
        offset=expected.mean(), slope=expected.std(), log_spread=0, redrawn_log_odds=-3
    )
    optimum = scipy.optimize.minimize(loss, start, method="Nelder-Mead")
    fitted = _Parameters._make(optimum.x)

    p_true = fitted.p_true(standardised, steps)
    is_label = labels[:, None] == np.arange(len(steps))
    p_others = np.where(is_label, 0, p_true)
    p_label = p_true[np.arange(len(labels)), labels]
    p_drawn = fitted.redrawn / len(steps)  # The chance that a rating is redrawn as a certain step.
    p_label_and_wrong = p_drawn * p_others.sum(1)
    p_label_and_right = (1 - fitted.redrawn + p_drawn) * p_label  # It was kept, or drawn by luck.
    log_odds = np.log(p_label_and_wrong / p_label_and_right)
    return as_classes._replace(
        log_odds=log_odds,
        suggestion=p_others.argmax(1),
        p_suggestion=p_others.max(1) / p_others.sum(1),
        share=float(scipy.special.expit(log_odds[is_labelled]).mean()),
    )
