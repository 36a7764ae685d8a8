"""What verified rows teach: calibrated odds, a cut, and an interval for the share."""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.audit.evidence import Evidence

Z = 1.96
_FOLDS = 5
_LOWEST_CUT = 1 / 3  # Below it, nearly clean data would have mostly false alarms.
_MOST_ODDS = 9.0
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
