"""Calibrating the odds of a wrong label: to the model's guess, and then to checked rows."""

import numpy as np
import scipy

from noisyjax.scoring.assumptions import FLOOR, LOWEST_CUT

# The grid on which the odds are calibrated: their mean probability, and a factor on their spread.
_SHARES = scipy.special.expit(np.linspace(-10, 6, 401))
_SLOPES = np.geomspace(1 / 64, 2, 15)


def with_share(log_odds: np.ndarray, share: float) -> np.ndarray:
    """All log odds, shifted until their probabilities have this mean."""
    share, reach = float(np.clip(share, 1e-9, 1 - 1e-9)), abs(log_odds).max() + 25
    return log_odds + scipy.optimize.brentq(
        lambda shift: scipy.special.expit(log_odds + shift).mean() - share, -reach, reach, xtol=1e-6
    )


def calibrated(
    log_odds: np.ndarray, guess: float, wrong: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The log odds, scaled and shifted to fit the checked rows best. Their order stays.

    Args:
        log_odds: [N], of a wrong label, up to a constant.
        guess: The model's share of wrong labels. The prior around it has heavy tails, so that
            checked rows can overrule it.
        wrong: [N] bool, the rows that a person found wrong.
        weights: [N], how much each checked row counts. It is 0 for the others.
    """
    if not weights.any():
        return with_share(log_odds, guess)
    bins, bin_of = np.unique(np.round(4 * log_odds.clip(-40, 40)) / 4, return_inverse=True)
    sizes = np.bincount(bin_of)
    found_wrong = np.bincount(bin_of, weights * wrong)
    found_right = np.bincount(bin_of, weights * ~wrong)

    p = np.stack([_at_each_share(slope * bins, sizes) for slope in _SLOPES])
    # A checked row may be a slip of the person's own, so no outcome is quite impossible.
    log_likelihood = np.log(p + FLOOR) @ found_wrong + np.log(1 - p + FLOOR) @ found_right
    distance = scipy.special.logit(_SHARES) - scipy.special.logit(np.clip(guess, FLOOR, 1 - FLOOR))
    log_prior = -np.log1p(distance**2) - np.log(_SLOPES)[:, None] ** 2 / 2
    slope, share = np.unravel_index(np.argmax(log_likelihood + log_prior), log_prior.shape)
    return with_share(_SLOPES[slope] * log_odds, _SHARES[share])


def _at_each_share(log_odds: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[shares, bins]: the probabilities of bins of these sizes, shifted to give each share."""
    shifts = np.linspace(-log_odds.max() - 11, -log_odds.min() + 7, 400)
    means = scipy.special.expit(shifts[:, None] + log_odds) @ sizes / sizes.sum()
    return scipy.special.expit(np.interp(_SHARES, means, shifts)[:, None] + log_odds)


def best_cut(p_wrong: np.ndarray) -> float:
    """The cut that maximises the expected F1, which is half of that F1."""
    falling = np.sort(p_wrong)[::-1]
    halves = falling.cumsum() / (np.arange(1, len(falling) + 1) + falling.sum())
    return float(halves.max(initial=LOWEST_CUT))
