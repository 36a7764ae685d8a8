"""What verified rows may be taken to say of the others, going by how they were picked."""

import numpy as np
import scipy

from noisyjax.audit.review.verified import Verified
from noisyjax.audit.scoring.evidence import Evidence, Share
from noisyjax.audit.scoring.level import Checked, with_share
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED

_ONLY_CORRECTIONS = 0.9
_NOT_RANDOM = 1e-4  # The p-value under which a sample's ranks rule out chance.


def check_sample(
    data: Dataset, evidence: Evidence, verified: Verified
) -> tuple[Checked, list[str]]:
    """The verified rows that have a label to judge, and warnings."""
    known, warnings = data.y != UNLABELLED, []
    judged, log_odds = known[verified.rows], evidence.log_odds[known]
    rows, random = verified.rows[judged], verified.random[judged]
    wrong, places = verified.labels[judged] != data.names(data.y[rows]), np.cumsum(known)[rows] - 1
    if random.any() and scipy.stats.ks_2samp(log_odds[places[random]], log_odds)[1] < _NOT_RANDOM:
        random = np.zeros_like(random)
        warnings.append(
            "The verified rows do not look like a random sample, going by their ranks. They count "
            "as chosen, and give no interval for the share."
        )
    telling = np.ones(len(rows), bool)
    if _only_corrections(log_odds, evidence.share, places[~random], wrong[~random]):
        telling = random
        warnings.append(
            "Nearly all chosen rows are wrong, so they do not calibrate the flags. If you listed "
            "only corrections, add the rows that you checked and found right."
        )
    if verified.passed:
        warnings.append(
            f"{len(verified.passed):,} rows of the random sample were passed over. Such rows are "
            "often the hard ones, so the interval allows for all of them being right, or all wrong."
        )
    return Checked(places, wrong, random, telling, len(verified.passed)), warnings


def _only_corrections(
    log_odds: np.ndarray, share: Share, rows: np.ndarray, wrong: np.ndarray
) -> bool:
    """Whether the rows seem listed because they were wrong, which would teach that every label is.

    The top suspects, taken in order, may well all be wrong.
    """
    if not len(rows) or wrong.mean() < _ONLY_CORRECTIONS:
        return False
    top = np.argsort(-log_odds, kind="stable")[: int(len(rows) / _ONLY_CORRECTIONS)]
    expected = scipy.special.expit(with_share(log_odds, share.guess)[rows]).mean()
    return expected < _ONLY_CORRECTIONS**2 and np.isin(rows, top).mean() < _ONLY_CORRECTIONS
