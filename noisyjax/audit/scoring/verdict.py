"""The audit's decisions: each row's flag and suggestion, and the share of wrong labels."""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.audit.review.verified import Verified
from noisyjax.audit.scoring.assumptions import SURE, WIDE
from noisyjax.audit.scoring.evidence import Evidence, Share
from noisyjax.audit.scoring.level import Checked, best_cut, updated
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED


class Verdict(NamedTuple):
    """Arrays are over all N rows."""

    p_wrong: np.ndarray  # NaN for a row with no label, or alone in its class.
    order: np.ndarray  # The rows, most suspect first.
    flagged: np.ndarray
    sure: np.ndarray  # Whether the suggestion holds even at the lowest share that the data allow.
    suggested: np.ndarray  # As text.
    cut: float
    share: Share
    is_interval: bool  # Whether random rows give its bounds, which are otherwise rough.
    undetermined: bool  # Whether the data allow both no wrong labels, and many.
    doubted: np.ndarray  # The classes in which every label was over the cut.

    @property
    def sentence(self) -> str:
        """The share and its bounds in words, as every output gives them."""
        low, guess, high = self.share
        ends = f"{low:.1%} to {max(high, 0.001):.1%}"
        if self.undetermined:
            assumed = f", and the flags assume {guess:.0%}" * (guess >= 0.01)
            return f"cannot tell. The rough bounds are {ends}{assumed}"
        share = f"about {guess:.1%}" if guess >= 0.0005 else "under 0.1%"
        return f"{share} ({'95% interval' if self.is_interval else 'rough bounds'}: {ends})"


def decide(data: Dataset, evidence: Evidence, verified: Verified, checked: Checked) -> Verdict:
    """All of it follows from one posterior, so that no part can contradict another."""
    labels, known, voted = data.y, data.y != UNLABELLED, bool(data.source.votes)
    log_odds = np.full(len(labels), np.nan)
    log_odds[known], share, is_interval = updated(evidence.log_odds[known], evidence.share, checked)
    if data.has_classes and not voted:  # No model has seen another row of a lone one's class.
        log_odds[(np.bincount(labels[known])[labels] == 1) & np.isfinite(log_odds)] = np.nan
    p_wrong, order = scipy.special.expit(log_odds), np.argsort(-log_odds, kind="stable")
    is_open = np.isfinite(log_odds)
    cut = 0.5 if voted else best_cut(p_wrong[is_open])
    flagged = (p_wrong > cut) & ~(is_open & voted & evidence.agrees)
    if len(beyond := order[flagged[order]][int(share.high * known.sum() + 1e-6) :]):
        flagged[beyond], cut = False, float(p_wrong[beyond[0]])
    doubted = np.setdiff1d(labels[flagged & is_open & data.has_classes], labels[known & ~flagged])
    for label in doubted:  # Else a copy with all suggestions would lose the class.
        rows = order[((labels == label) & is_open)[order]]
        flagged[rows[len(rows) // 2 :]] = False

    # Verified rows can settle a doubt, but never raise one.
    found = checked.wrong.sum() / known.sum()
    undetermined = not is_interval and all(
        ends.low <= least + 1 / known.sum() and (ends.high > WIDE or not evidence.informative)
        for ends, least in ((evidence.share, 0), (share, found))
    )
    lowest, guess = (max(x - found, 1e-12) for x in (share.low, share.guess))
    p_sure = scipy.special.expit(log_odds + np.log(lowest / guess)) * evidence.p_rival
    sure = flagged & (p_sure >= SURE) & ~np.isin(labels, doubted)
    if voted and data.source.label_column is None:
        sure = flagged  # The user gave no label that could be spoilt.
    sure = sure | (~known & (evidence.p_rival >= SURE) & (not undetermined))
    suggested = np.where(flagged | ~known, evidence.rival, data.names(labels))
    suggested[verified.rows] = verified.labels
    figures = cut, share, is_interval, bool(undetermined), doubted
    return Verdict(p_wrong, order, flagged, sure, suggested, *figures)
