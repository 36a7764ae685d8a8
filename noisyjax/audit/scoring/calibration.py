"""What verified rows teach: calibrated odds, a cut, and an interval for the share."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy

from noisyjax.audit.scoring.evidence import Evidence, shift_to

Z = 1.96
_FOLDS = 5
_LOWEST_CUT = 1 / 3  # Below it, nearly clean data would have mostly false alarms.
_MOST_ODDS = 9.0
_ACCOUNTS, _QUANTILES, _SLOPES = 80, 1000, (0.35, 0.6, 1.0, 1.4)
_CLOSE = 0.1  # Half of the prior lies within this share of the way from the guess to a bound.
_SLIP, _DOZENS = 0.02, 50
_PRIOR_PRECISION = np.array([0.25, 1, 1, 1, 1])  # On the intercept, and on each feature.


class Predictors(NamedTuple):
    """What a logistic model of "wrong" reads. With zero coefficients it returns `log_odds`."""

    log_odds: np.ndarray  # [N]
    features: np.ndarray  # [N, 5]

    @classmethod
    def of(cls, evidence: Evidence) -> "Predictors":
        """Each feature spans a few units, so that one prior suits all."""
        odds = np.clip(evidence.log_odds, -_MOST_ODDS, _MOST_ODDS)
        p, top = evidence.p_label, evidence.top_two.probabilities[:, 0]
        features = [np.ones(len(p)), odds / 4, np.log(p + 1e-4) / 4, 2 * p - 1, 4 * top - 3]
        # What was clipped off still breaks ties.
        return cls(odds + 1e-3 * (evidence.log_odds - odds), np.stack(features, axis=1))

    def pick(self, rows: np.ndarray) -> "Predictors":
        """A subset of the rows."""
        return Predictors(self.log_odds[rows], self.features[rows])


def calibrated(predictors: Predictors, rows: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """[N] log odds, corrected by the verified `rows`. A few rows move them little.

    Rows that were chosen by their score serve as well as random ones here.
    """
    offset, features = predictors.pick(rows)

    def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
        z = offset + features @ w
        loss = np.sum(np.logaddexp(0, z) - wrong * z) + _PRIOR_PRECISION @ w**2 / 2
        return loss, (scipy.special.expit(z) - wrong) @ features + _PRIOR_PRECISION * w

    coefficients = scipy.optimize.minimize(objective, np.zeros(features.shape[1]), jac=True).x
    return predictors.log_odds + predictors.features @ coefficients


def updated_bounds(
    log_odds: np.ndarray, bounds: tuple[float, float], rows: np.ndarray, wrong: np.ndarray
) -> tuple[float, float, float]:
    """The share and its bounds, once some `rows` that were chosen by their score are verified.

    Each share between the bounds is an account of the data, with odds that are shifted to give it.
    Bayes' rule weighs the explanations. Their odds may also be too steep or too flat, and are never
    exactly right, so many rows count for no more than a few dozen.
    """
    guess = np.clip(scipy.special.expit(log_odds).mean(), *bounds)
    near = [guess + _CLOSE * (end - guess) for end in bounds]
    marks = [0, bounds[0], near[0], guess, near[1], bounds[1], min(2 * bounds[1] + 0.1, 1)]
    edges = np.linspace(0, 1, _ACCOUNTS + 1)
    share_at: Any = functools.partial(np.interp, xp=[0, 0.025, 0.25, 0.5, 0.75, 0.975, 1], fp=marks)
    typical = np.quantile(log_odds, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    fit = np.zeros((len(_SLOPES), _ACCOUNTS))
    for (i, slope), (j, share) in itertools.product(
        enumerate(_SLOPES), enumerate(share_at((edges[1:] + edges[:-1]) / 2))
    ):
        p = scipy.special.expit(slope * log_odds[rows] + shift_to(slope * typical, share))
        fit[i, j] = np.log(_SLIP + np.where(wrong, p, 1 - p)).sum() / (1 + len(rows) / _DOZENS)
    below = np.r_[0, scipy.special.softmax(fit).sum(0).cumsum()]
    share, low, high = share_at(np.interp([0.5, 0.025, 0.975], below, edges))
    return float(share), float(low), float(high)


def best_cut(p_wrong: np.ndarray) -> float:
    """The cut that maximises the expected F1, which is half of that F1."""
    falling = np.sort(p_wrong)[::-1]
    halves = falling.cumsum() / (np.arange(1, len(falling) + 1) + falling.sum())
    return float(halves.max(initial=_LOWEST_CUT))


def share_interval(
    predictors: Predictors, rows: np.ndarray, wrong: np.ndarray
) -> tuple[float, float, float]:
    """The share of wrong labels and its 95% interval, from randomly drawn verified `rows`.

    This is prediction-powered inference: the model's mean over the unverified rows, plus its mean
    error on verified rows that it was not fitted to. A poor model widens it, and cannot bias it.
    """
    total, count = len(predictors.log_odds), len(rows)
    rest = np.ones(total, bool)
    rest[rows] = False
    fold_of = np.random.default_rng(0).permutation(count) % _FOLDS
    errors, predicted = np.zeros(count), 0.0
    for fold in np.unique(fold_of):
        held = fold_of == fold
        p = scipy.special.expit(calibrated(predictors, rows[~held], wrong[~held]))
        errors[held] = wrong[held] - p[rows[held]]
        predicted += held.mean() * p[rest].sum()
    estimate = (wrong.sum() + predicted + rest.sum() * errors.mean()) / total
    # A good model may make no error on the sample. The added term stands for those not met.
    spread = np.sqrt(np.sum((errors - errors.mean()) ** 2) + Z**2 / 2) / count
    margin = Z * spread * np.sqrt(rest.mean())
    certain = wrong.sum() / total, (wrong.sum() + rest.sum()) / total
    estimate = np.clip(estimate, *certain)
    low, high = np.clip([estimate - margin, estimate + margin], *certain)
    return float(estimate), float(low), float(high)


def expected_margin(share: float, count: int, total: int) -> float:
    """The half width that so many random rows would give with no help from the model."""
    return float(
        Z * np.sqrt((share * (1 - share) * count + Z**2 / 2) * (1 - count / total)) / count
    )
