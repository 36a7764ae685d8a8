"""Which suggestions are safe to apply without a person's word.

A flag only asks someone to look, so it may be wrong as often as right. A correction changes the
user's data, so it has to hold under the most cautious reading of that data.
"""

import numpy as np
import scipy

from noisyjax.audit.scoring.evidence import Evidence
from noisyjax.audit.scoring.verdict import Verdict
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED

_SURE = 0.9  # Nine times as probable as all other classes together.


def sure_rows(data: Dataset, evidence: Evidence, verdict: Verdict) -> np.ndarray:
    """[N] bool: the rows whose suggestion is sure, even at the lowest share that the data allow."""
    bare, share = data.y == UNLABELLED, verdict.share
    lowest = 0.0 if verdict.undetermined else verdict.interval[0]
    # What lies between the two shares may be no noise, but an outcome that is uncertain.
    settled = 1 - evidence.near_misses * (share - lowest)
    guess = evidence.top_two.probabilities[:, 0] * settled
    filled = bare & (guess >= _SURE) & (not verdict.undetermined)
    if evidence.from_votes and data.source.label_column is None:
        # The user gave no label that could be spoilt, and the consensus beats the majority.
        return verdict.flagged | filled
    if not lowest:
        return filled
    fewer = scipy.special.logit(lowest) - scipy.special.logit(share) if lowest < share else 0
    p_wrong = scipy.special.expit(scipy.special.logit(verdict.p_wrong) + evidence.withheld + fewer)
    return filled | (verdict.flagged & (p_wrong * evidence.p_rival * settled >= _SURE))
