"""What every model of label errors takes and returns, and the tools that those models share.

A model of errors takes the `Predictions` of an ensemble, and the labels. The classifiers or
regressors in that ensemble are its members. It returns `Evidence`: what speaks against each label
before a person has checked any.
"""

import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from noisyjax.core.ambiguity import TopTwo
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.scoring.assumptions import FITTED_ROWS, HIDDEN, LEVEL, PER_SLIP, UNSEEN
from noisyjax.scoring.calibration import with_share

FALSE_ALARMS = (1 - LEVEL) / 2  # How often a one-sided test may find what is not there.
_CRITICAL_Z = statistics.NormalDist().inv_cdf(1 - FALSE_ALARMS)
FITTED_CELLS = 2**21  # Rows times their width. It bounds the time that many classes take.


class Predictions(NamedTuple):
    """What each member of an ensemble predicts for each row, without having trained on that row."""

    values: np.ndarray  # [E, N, outputs]: probabilities of classes or of tags, or numbers.
    is_plain: np.ndarray  # [E] bool: the member was fitted to the labels as if all were right.
    # Whether the members read a text. They have then seen all that the labeller saw, whereas the
    # columns of a table may leave a right label in doubt.
    from_text: bool = False


class Evidence(NamedTuple):
    """What the predictions say about each label.

    Attributes:
        log_odds: [N], that the label is wrong. They rank the rows, and hold up to a constant.
        suggestion: [N, ...], the most probable label other than the row's own. It is a class
            number, a 0/1 vector of tags or a number. A row with no label gets the most probable.
        p_suggestion: [N], its probability, given that the row's own label is wrong or missing.
        share: The model's guess at the share of wrong labels. It sets the constant in `log_odds`.
        informative: Whether the members predict the labels better than chance.
        agrees: [N] bool, whether the label is what the members expect.
        top_two: For classes, each row's two most probable ones, whatever its label.
        is_prediction: [N] bool, the suggestions that are mere estimates, and no exact repair. It
            is None if all suggestions are exact.
        columns: More arrays [N] to show beside each row, by name.
        source_columns: If the labels have sources, arrays [S] to show beside each source, by name.
    """

    log_odds: np.ndarray
    suggestion: np.ndarray
    p_suggestion: np.ndarray
    share: float
    informative: bool
    agrees: np.ndarray
    top_two: TopTwo | None = None
    is_prediction: np.ndarray | None = None
    columns: Mapping[str, np.ndarray] = {}
    source_columns: Mapping[str, np.ndarray] = {}

    def log_odds_at_share(self, is_labelled: np.ndarray) -> np.ndarray:
        """Returns [N]: the log odds with their constant set, and NaN for a row with no label."""
        log_odds = np.full(len(is_labelled), np.nan)
        log_odds[is_labelled] = with_share(self.log_odds[is_labelled], self.share)
        return log_odds


def either_error(first: Evidence, second: Evidence, is_labelled: np.ndarray) -> Evidence:
    """Joins the evidence of two kinds of error, each at its own share: a label's two odds add up.

    A label gets the suggestion of the kind that has the higher odds. The suggestion for a row with
    no label is that of `first`.
    """
    if not second.informative or second.share == 0:
        return first
    first_log_odds = with_share(first.log_odds[is_labelled], first.share)
    second_log_odds = with_share(second.log_odds[is_labelled], second.share)
    log_odds = first.log_odds.copy()
    log_odds[is_labelled] = np.logaddexp(first_log_odds, second_log_odds)
    p_second = np.zeros(len(log_odds))  # That a wrong label is of the second kind.
    p_second[is_labelled] = scipy.special.expit(second_log_odds - first_log_odds)

    second_wins = p_second > 0.5
    suggestion = first.suggestion.copy()
    suggestion[second_wins] = second.suggestion[second_wins]
    p_if_first = _p_of_suggestion(suggestion, first)
    p_if_second = _p_of_suggestion(suggestion, second)
    p_suggestion = (1 - p_second) * p_if_first + p_second * p_if_second
    is_prediction = None
    if first.is_prediction is not None and second.is_prediction is not None:
        is_prediction = np.where(second_wins, second.is_prediction, first.is_prediction)
    columns = {
        name: np.where(second_wins, second.columns[name], values)
        for name, values in first.columns.items()
    }
    return first._replace(
        log_odds=log_odds,
        suggestion=suggestion,
        p_suggestion=p_suggestion,
        share=float(scipy.special.expit(log_odds[is_labelled]).mean()),
        informative=True,
        is_prediction=is_prediction,
        columns=columns,
    )


def _p_of_suggestion(suggestion: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Returns [N]: the evidence's probability of these suggestions, or 0 where it has another."""
    equal_parts = suggestion == evidence.suggestion
    equal_parts = equal_parts.reshape(len(suggestion), -1)  # [N, 1], or [N, K] for a set of tags.
    return np.where(equal_parts.all(axis=1), evidence.p_suggestion, 0)


def hidden_share(
    doubt: float, visible_share: float, is_labelled: np.ndarray, *, from_text: bool
) -> float:
    """Returns the share of errors that the members have learned, and show only as their doubt.

    `doubt` is the mean chance that two draws from a row's predicted probabilities differ.
    On text all of it is taken for errors, and elsewhere only the fraction `HIDDEN`.
    `visible_share` is the share of errors that the members do find. At most `PER_SLIP` errors
    hide for each of those, plus `UNSEEN` errors in all.
    """
    hidden_in_doubt = doubt if from_text else HIDDEN * doubt
    labelled_count = is_labelled.sum()
    highest_share = PER_SLIP * visible_share + UNSEEN / labelled_count
    return min(hidden_in_doubt, highest_share)


def rows_to_fit(is_labelled: np.ndarray, width: int = 1) -> np.ndarray:
    """Returns a fixed random sample of the labelled rows, on which to fit a model of errors.

    `width` is how many numbers the fit holds for each row. The wider the rows, the fewer are taken.
    """
    rows = np.flatnonzero(is_labelled)
    count = min(FITTED_ROWS, FITTED_CELLS // width)
    order = shuffled(0, Stream.ROWS, len(rows))
    return rows[order[:count]]


def beats_chance(predicted: np.ndarray, observed: np.ndarray) -> bool:
    """Tests whether two arrays [N, K] go together more than if the rows of one were shuffled.

    The statistic is the sum of the products of the centred arrays. Under shuffling it is about
    normal with mean 0, and its variance has a closed form.
    """
    predicted = predicted - predicted.mean(0)
    observed = observed.astype(np.float32)
    observed = observed - observed.mean(0)
    statistic = np.sum(predicted * observed)
    predicted_scatter = predicted.T @ predicted  # [K, K]: N times the covariance matrix.
    observed_scatter = observed.T @ observed
    variance = np.sum(predicted_scatter * observed_scatter) / len(predicted)
    return bool(variance > 0 and statistic > _CRITICAL_Z * np.sqrt(variance))


def ranks_agree(predicted: np.ndarray, observed: np.ndarray) -> bool:
    """Tests whether the order of two arrays [N] of numbers agrees more than by chance."""
    ranks = scipy.stats.rankdata([predicted, observed], axis=1) / len(observed)
    return beats_chance(ranks[0, :, None], ranks[1, :, None])


def minimise(
    loss_and_gradient: Callable[..., Any],
    start: Any,
    arguments: tuple[Any, ...],
    *,
    steps: int,
    bounds: Any = None,
) -> tuple[np.ndarray, float]:
    """Minimises `loss_and_gradient(vector, *arguments)` by L-BFGS. Returns vector and loss."""
    arguments = jax.device_put(arguments)

    def on_host(vector: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = loss_and_gradient(vector.astype(np.float32), *arguments)
        return float(loss), np.asarray(gradient, float)

    result = scipy.optimize.minimize(
        on_host,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        tol=1e-6,
        options={"maxiter": steps},
    )
    return result.x.astype(np.float32), result.fun
