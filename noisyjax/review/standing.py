"""What verified rows may be taken to say of the others, going by how they were picked."""

import numpy as np
import pandas as pd
import scipy

from noisyjax.audit.case import Case
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.review.verified import Sample, Verified
from noisyjax.scoring.assumptions import CHOSEN_ROWS
from noisyjax.scoring.calibration import with_share
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import SAMPLE_ROWS, Checks, Orders, Review, leading

_NEARLY_ALL = 0.9
_LIKELY_WRONG = 0.81  # Rows with this mean p_wrong may well all be wrong.
_NO_ACCIDENT = 10  # Fewer rows from the top of to_verify.csv may be in any file by chance.
_NOT_RANDOM = 1e-3  # The p-value under which a sample's ranks or places rule out chance.


def draw_orders(case: Case, seed: int) -> Orders:
    """They follow the rows if the data is sorted, and are drawn afresh if its labels change.

    Otherwise a corrected table would get the very rows that were corrected as its sample.
    """
    keys = case.fingerprints.row_keys
    rows = np.argsort(pd.util.hash_array(keys, categorize=False), kind="stable")
    labelled = rows[case.data.y[rows] != UNLABELLED]
    version = int(case.question.version, 16)
    return Orders(
        sample=labelled[shuffled(seed, Stream.SAMPLE, len(labelled), version)],
        spot_checks=rows[shuffled(seed, Stream.SPOT_CHECKS, len(rows), version)],
    )


def weigh_review(data: Dataset, evidence: Evidence, verified: Verified, orders: Orders) -> Review:
    """Settles which verified rows are a random sample of the labels as they now are."""
    count = len(data.y)
    known = data.y != UNLABELLED
    labels = np.full(count, None, object)
    labels[verified.rows] = verified.labels
    decided = _mask(data, verified.rows)
    skipped = _mask(data, verified.skipped)
    wrong = _mask(data, verified.overturned(data))
    random, warnings = _random_sample(data, evidence, verified, wrong, orders.sample)
    if not (random & decided).any():
        random = np.zeros(count, bool)
    if passed_over := np.sum(random & ~decided):
        warnings.append(
            f"{passed_over:,} rows of the random sample were passed over. Such rows are often the "
            "hard ones, so the interval allows for all of them being right, or all wrong. To "
            "narrow it, fill in the gaps of to_verify.csv in its own order."
        )

    chosen = decided & known & ~random & ~_mask(data, verified.stale)
    if _only_corrections(evidence.log_odds[known], evidence.share, chosen[known], wrong[known]):
        chosen = np.zeros(count, bool)
        warnings.append(
            "Nearly all chosen rows are wrong, so they do not calibrate the flags. If you listed "
            "only corrections, add the rows that you checked and found right."
        )
    weights = np.zeros(count)
    weights[random & decided] = 1
    weights[chosen] = CHOSEN_ROWS / (CHOSEN_ROWS + chosen.sum())
    checks = Checks(decided, wrong, skipped, random)
    return Review(checks, labels, weights, orders, warnings)


def _mask(data: Dataset, rows: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(data.y)), rows)


def _random_sample(
    data: Dataset,
    evidence: Evidence,
    verified: Verified,
    wrong: np.ndarray,
    sample_order: np.ndarray,
) -> tuple[np.ndarray, list[str]]:
    """[N]: the rows that can be trusted to be a random sample of today's labels. Also warnings."""
    known = data.y != UNLABELLED
    stated = known & _mask(data, verified.of_sample(Sample.RANDOM))
    claimed = known & _mask(data, verified.of_sample(Sample.CLAIMED))
    stated = _up_to_last_answer(data, stated, _mask(data, verified.rows), sample_order)
    top_of_to_verify = _mask(data, leading(sample_order, stated | claimed))
    trusted = top_of_to_verify & (top_of_to_verify.sum() >= _NO_ACCIDENT)
    warnings = []

    sample = stated | claimed
    if (claimed & ~top_of_to_verify).any() and not wrong[claimed].any():
        sample = stated | trusted
        warnings.append(
            "Your random rows give no interval, because they may have been corrected already: all "
            "agree with the data, and their file does not say which labels it was made for. Check "
            "the rows of to_verify.csv. Or, if yours were drawn from these very labels, copy its "
            "column made_for into your file."
        )
    if (sample & ~top_of_to_verify).any() and not _looks_random(
        evidence.log_odds[known], sample[known]
    ):
        sample = trusted
        warnings.append(
            "The verified rows do not look like a random sample, going by their ranks and their "
            "places in the data. Only those from the top of to_verify.csv count towards an "
            "interval."
        )
    return sample, warnings


def _up_to_last_answer(
    data: Dataset, stated: np.ndarray, decided: np.ndarray, sample_order: np.ndarray
) -> np.ndarray:
    """Rows of this audit's to_verify.csv stand for all that were drawn up to the last answered one.

    The person may have sorted that file or deleted rows from it, so its own order shows no gaps.
    """
    handed_out = sample_order[:SAMPLE_ROWS]
    answered = np.flatnonzero((stated & decided)[handed_out])
    if not len(answered) or stated[handed_out].sum() < stated.sum():  # Or another seed drew them.
        return stated
    return _mask(data, handed_out[: answered[-1] + 1])


def _looks_random(log_odds: np.ndarray, sample: np.ndarray) -> bool:
    """Whether the rows of this mask are as suspect as any, and leave out no long stretch.

    A stretch is left out by someone who checked the top of a file, or added rows since.
    """
    p_ranks = scipy.stats.ks_2samp(log_odds[sample], log_odds, method="asymp").pvalue
    places = np.flatnonzero(sample)
    gaps = np.diff(places, prepend=-1, append=len(sample)) - 1
    p_gap = len(gaps) * scipy.stats.hypergeom.pmf(0, len(sample), gaps.max(), len(places))
    return not (p_ranks < _NOT_RANDOM or p_gap < _NOT_RANDOM)


def _only_corrections(
    log_odds: np.ndarray, share: float, chosen: np.ndarray, wrong: np.ndarray
) -> bool:
    """Whether the rows seem listed because they were wrong, which would teach that every label is.

    The top suspects, taken in order, may well all be wrong.
    """
    if not chosen.any() or wrong[chosen].mean() < _NEARLY_ALL:
        return False
    top = np.argsort(-log_odds, kind="stable")[: int(chosen.sum() / _NEARLY_ALL)]
    expected = scipy.special.expit(with_share(log_odds, share)[chosen]).mean()
    return expected < _LIKELY_WRONG and chosen[top].sum() < _NEARLY_ALL * chosen.sum()
