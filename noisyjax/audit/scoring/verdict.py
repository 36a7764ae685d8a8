"""The audit's decisions: each row's flag and suggestion, and the share of wrong labels."""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.audit.review.verified import Verified
from noisyjax.audit.scoring.calibration import (
    Predictors,
    best_cut,
    calibrated,
    share_interval,
    updated_bounds,
)
from noisyjax.audit.scoring.evidence import Evidence, shift_to
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.errors import listing

_ONLY_CORRECTIONS = 0.9
_NEARLY_NONE, _WIDE = 0.002, 0.1
_ENOUGH_ROWS = 100  # With fewer random rows, their estimate is drawn towards the model's.
_NOT_RANDOM = 1e-4  # The p-value under which a sample's ranks rule out chance.


class Verdict(NamedTuple):
    """Arrays are over all N rows."""

    p_wrong: np.ndarray  # NaN for a row with no label, or alone in its class.
    order: np.ndarray  # The rows, most suspect first.
    flagged: np.ndarray
    suggested: np.ndarray
    cut: float
    share: float
    interval: tuple[float, float]
    random_rows: int  # The verified rows behind the interval. With none, it is rough bounds.
    undetermined: bool  # Whether the data allow both no wrong labels, and many.
    warnings: list[str]

    @property
    def sentence(self) -> str:
        """The share and its bounds in words, as every output gives them."""
        low, high = self.interval
        ends = f"{low:.1%} to {max(high, 0.001):.1%}"
        if self.undetermined:
            guess = f", and the flags assume {self.share:.0%}" * (self.share >= 0.01)
            return f"cannot tell. The rough bounds are {ends}{guess}"
        share = f"about {self.share:.1%}" if self.share >= 0.0005 else "under 0.1%"
        return f"{share} ({'95% interval' if self.random_rows else 'rough bounds'}: {ends})"


class _Checked(NamedTuple):
    """Arrays over the verified rows that have a label to judge."""

    rows: np.ndarray
    places: np.ndarray  # Among the rows that have a label.
    wrong: np.ndarray
    random: np.ndarray  # They bear on the share's interval,
    calibrating: np.ndarray  # and these on the odds of other rows.


def decide(data: Dataset, evidence: Evidence, verified: Verified) -> Verdict:
    """The verified rows update the share and its bounds, and the odds are brought to agree."""
    labels, known, warnings = data.y, data.y != UNLABELLED, list[str]()
    checked = _checked(labels, evidence, verified, warnings)
    share, low, high = _share(evidence, known, checked, len(verified.passed), warnings)
    log_odds = _log_odds(labels, evidence, checked, share)
    p_wrong, order = scipy.special.expit(log_odds), np.argsort(-log_odds, kind="stable")
    cut = 0.5 if evidence.from_votes else best_cut(p_wrong[np.isfinite(log_odds)])
    flagged = p_wrong > cut
    if evidence.from_votes:
        flagged &= (evidence.top_two.classes[:, 0] != labels) | np.isinf(log_odds)
    if len(beyond := order[flagged[order]][int(high * known.sum() + 1e-6) :]):
        flagged[beyond], cut = False, float(p_wrong[beyond[0]])
    unchecked = flagged & np.isfinite(log_odds)
    if len(emptied := np.setdiff1d(labels[unchecked], labels[known & ~flagged])):
        flagged &= ~(unchecked & np.isin(labels, emptied))
        warnings.append(
            f"The model doubts every row of {listing(repr(data.classes[k]) for k in emptied)}, "
            "perhaps because it could not learn the class. They keep their label, unless you "
            "verify another."
        )
    suggested = np.where(flagged, evidence.rival, labels)
    suggested[~known] = evidence.top_two.classes[~known, 0]
    suggested[verified.rows] = verified.labels
    vague = low <= checked.wrong.sum() / known.sum() + _NEARLY_NONE and high - low > _WIDE
    undetermined = not checked.random.any() and bool(vague or not evidence.informative)
    figures = cut, share, (low, high), int(checked.random.sum()), undetermined
    return Verdict(p_wrong, order, flagged, suggested, *figures, warnings)


def _checked(
    labels: np.ndarray, evidence: Evidence, verified: Verified, warnings: list[str]
) -> _Checked:
    known = labels != UNLABELLED
    judged, log_odds = known[verified.rows], evidence.log_odds[known]
    rows, random = verified.rows[judged], verified.random[judged]
    wrong, places = verified.labels[judged] != labels[rows], np.cumsum(known)[rows] - 1
    if random.any() and not _look_random(log_odds, log_odds[places[random]]):
        random = np.zeros_like(random)
        warnings.append(
            "The verified rows do not look like a random sample, going by their ranks. They count "
            "as chosen, and give no interval for the share."
        )
    calibrating = np.full(len(rows), not evidence.from_votes)
    if calibrating.any() and _only_corrections(log_odds, places[~random], wrong[~random]):
        calibrating = random
        warnings.append(
            "Nearly all chosen rows are wrong, so they do not calibrate the flags. If you listed "
            "only corrections, add the rows that you checked and found right."
        )
    return _Checked(rows, places, wrong, random, calibrating)


def _share(
    evidence: Evidence, known: np.ndarray, checked: _Checked, passed: int, warnings: list[str]
) -> tuple[float, float, float]:
    """The share of wrong labels and its bounds. `passed` rows of the random sample lack a label."""
    _, places, wrong, random, calibrating = checked
    share, (low, high) = scipy.special.expit(evidence.log_odds[known]).mean(), evidence.bounds
    if passed:
        warnings.append(
            f"{passed:,} rows of the random sample were passed over. Such rows are "
            "often the hard ones, so the interval allows for all of them being right, or all wrong."
        )
    if random.any():
        found, low, high = share_interval(
            Predictors.of(evidence).pick(known), places[random], wrong[random]
        )
        share += (found - share) * min(random.sum() / _ENOUGH_ROWS, 1)
        if random.sum() < _ENOUGH_ROWS and high - low > np.ptp(evidence.bounds):
            warnings.append(
                f"With only {random.sum()} random rows, the interval is wider than the model's "
                f"rough bounds of {evidence.bounds[0]:.1%} to {evidence.bounds[1]:.1%}. Verify "
                f"about {_ENOUGH_ROWS} for a useful one."
            )
        unseen = passed / (passed + random.sum())
        low, high = low * (1 - unseen), high + unseen * (1 - high)
    elif calibrating.any():
        share, low, high = updated_bounds(evidence.log_odds[known], evidence.bounds, places, wrong)
    certain = wrong.sum() / known.sum(), 1 - (~wrong).sum() / known.sum()
    low, high = np.clip([low, high], *certain).tolist()
    return float(np.clip(share, low, high)), low, high


def _log_odds(
    labels: np.ndarray, evidence: Evidence, checked: _Checked, share: float
) -> np.ndarray:
    """Infinite for a verified row, and NaN for one that cannot be judged."""
    rows, _, wrong, _, used = checked
    known, log_odds = labels != UNLABELLED, evidence.log_odds.copy()
    if used.any():
        log_odds = calibrated(Predictors.of(evidence), rows[used], wrong[used])
    log_odds[rows] = np.where(wrong, np.inf, -np.inf)
    if used.any() and (rest := known & np.isfinite(log_odds)).any():
        log_odds += shift_to(log_odds[rest], (share * known.sum() - wrong.sum()) / rest.sum())
    # No model has seen another row of a lone one's class.
    lone = (np.bincount(labels[known])[labels] == 1) & np.isfinite(log_odds)
    log_odds[~known | (lone & (not evidence.from_votes))] = np.nan
    return log_odds


def _only_corrections(log_odds: np.ndarray, rows: np.ndarray, wrong: np.ndarray) -> bool:
    """Whether the rows seem listed because they were wrong, which would teach that every label is.

    The top suspects, taken in order, may well all be wrong.
    """
    if not len(rows) or wrong.mean() < _ONLY_CORRECTIONS:
        return False
    top = np.argsort(-log_odds, kind="stable")[: int(len(rows) / _ONLY_CORRECTIONS)]
    expected = scipy.special.expit(log_odds[rows]).mean() >= _ONLY_CORRECTIONS**2
    return not expected and np.isin(rows, top).mean() < _ONLY_CORRECTIONS


def _look_random(scores: np.ndarray, sample: np.ndarray) -> bool:
    return bool(scipy.stats.ks_2samp(sample, scores).pvalue > _NOT_RANDOM)
