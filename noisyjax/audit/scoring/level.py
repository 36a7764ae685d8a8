"""How high the odds stand. The labels alone bound the share, and verified rows then narrow it."""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.audit.scoring.assumptions import CHOSEN_ROWS, FLOOR, LEVEL, LOWEST_CUT
from noisyjax.audit.scoring.evidence import QUANTILES, Share, quantiles

_SHARES = 1 / (1 + np.exp(np.linspace(10, -6, 400)))  # The grid of the posterior,
_SLOPES = np.geomspace(1 / 64, 2, 15)  # with factors on the odds, which may be too steep.


class Checked(NamedTuple):
    """Arrays over the verified rows that have a label to judge."""

    places: np.ndarray  # Among the rows that have a label.
    wrong: np.ndarray
    random: np.ndarray  # Drawn at random, and not picked by hand.
    telling: np.ndarray  # Whether they say anything of other rows.
    passed: int = 0  # Further rows of the random sample, which were left undecided.


def with_share(log_odds: np.ndarray, share: float) -> np.ndarray:
    """All log odds, shifted until their probabilities have this mean."""
    share, reach = float(np.clip(share, 1e-9, 1 - 1e-9)), abs(log_odds).max() + 25
    return log_odds + scipy.optimize.brentq(
        lambda shift: scipy.special.expit(log_odds + shift).mean() - share, -reach, reach, xtol=1e-6
    )


class Level(NamedTuple):
    """The posterior."""

    log_odds: np.ndarray  # Infinite for a verified row.
    share: Share
    is_interval: bool  # Whether random rows give its bounds, which are otherwise rough.


def updated(log_odds: np.ndarray, prior: Share, checked: Checked) -> Level:
    """Bayes' rule, over a grid.

    Each point of the grid is a version of the odds, scaled and then shifted to give its share.
    """
    places, wrong, random, telling, passed = checked
    rest, total = np.setdiff1d(np.arange(len(log_odds)), places), len(log_odds)
    found = np.zeros(total)
    found[places] = np.where(wrong, np.inf, -np.inf)
    if not len(rest):
        return Level(found, Share(*[float(wrong.mean())] * 3), bool(random.any()))
    if not telling.any():
        found[rest] = with_share(log_odds, prior.guess)[rest]
        gain = (wrong.sum() + scipy.special.expit(found[rest]).sum()) / total - prior.guess
        return Level(found, Share.of(*np.add(prior, gain * bool(len(places)))), False)

    weights = telling * np.where(random, 1, CHOSEN_ROWS / (CHOSEN_ROWS + np.sum(~random)))
    bins, bin_of = np.unique(np.round(4 * log_odds.clip(-40, 40)) / 4, return_inverse=True)
    sizes, left, hits, misses = (
        np.bincount(bin_of[rows], counts, len(bins))
        for rows, counts in (
            (slice(None), None),
            (rest, None),
            (places, weights * wrong),
            (places, weights * ~wrong),
        )
    )
    # A verified row may be a slip of the person's own, so none is ever quite impossible.
    p = np.stack([_versions(slope * bins, sizes) for slope in _SLOPES])  # [slopes, shares, bins]
    fit = np.log(p + FLOOR) @ hits + np.log(1 - p + FLOOR) @ misses
    fit += _log_prior(prior) / (1 + random.sum() / CHOSEN_ROWS)  # An interval must not lean on it.
    fit -= np.log(_SLOPES)[:, None] ** 2 / 2
    # Given its version, each other row is still a throw of the dice.
    throws = scipy.special.ndtri(np.linspace(0.01, 0.99, 50))
    counts = (p @ left)[..., None] + np.sqrt((p * (1 - p)) @ left)[..., None] * throws
    at = [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2] if random.any() else QUANTILES
    ends = quantiles(counts, fit[..., None] + 0 * throws, at).clip(0, len(rest))
    slope = scipy.special.softmax(fit).sum(1) @ _SLOPES
    found[rest] = with_share(slope * log_odds[rest], ends[1] / len(rest))
    (low, guess, high), unseen = (
        (wrong.sum() + ends) / total,
        passed / max(passed + random.sum(), 1),
    )
    low, high = low * (1 - unseen), high + unseen * (1 - high)
    if high - low > prior.high - prior.low and prior.low <= guess <= prior.high + 1 / total:
        return Level(found, Share.of(max(low, prior.low), guess, min(high, prior.high)), False)
    return Level(found, Share.of(low, guess, high), bool(random.any()))


def _versions(log_odds: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[shares, bins]: the probabilities that give each share."""
    shifts = np.linspace(-log_odds.max() - 11, -log_odds.min() + 7, 400)
    means = scipy.special.expit(shifts[:, None] + log_odds) @ sizes / sizes.sum()
    return scipy.special.expit(np.interp(_SHARES, means, shifts)[:, None] + log_odds)


def _log_prior(share: Share) -> np.ndarray:
    """Half lies on each side of the guess, mostly near. Strong evidence can break the bounds."""
    edges = np.r_[0, (_SHARES[1:] + _SHARES[:-1]) / 2, 1]
    way = np.r_[-1, np.interp(edges[1:], np.add(share, [-1e-9, 0, 1e-9]), [-1, 0, 1])]
    return np.log(np.diff(np.sign(way) * np.sqrt(abs(way))) / 2 + FLOOR * np.diff(edges))


def best_cut(p_wrong: np.ndarray) -> float:
    """The cut that maximises the expected F1, which is half of that F1."""
    falling = np.sort(p_wrong)[::-1]
    halves = falling.cumsum() / (np.arange(1, len(falling) + 1) + falling.sum())
    return float(halves.max(initial=LOWEST_CUT))
