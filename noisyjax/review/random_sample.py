"""Drawing rows for a person to check, and settling which checked rows are a random sample.

Only rows that were drawn at random from today's labels can bound the share of wrong ones. The
queue's draws need no word from the person's file, since their order follows from the data and the
seed. A sample of the person's own does. Rows that were *chosen* by hand bound nothing, but
still teach the model.
"""

import numpy as np
import pandas as pd
import scipy

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.review.label_summary import ReviewedData
from noisyjax.review.verified import Sample, Verified
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.sampling import SAMPLE_ROWS, Checks, Orders, Review, leading
from noisyjax.tasks.base import UNLABELLED

_NEARLY_ALL = 0.9
_LIKELY_WRONG = 0.81  # Rows with this mean p_wrong may well all be wrong.
_FEWEST_TOP_ROWS = 10  # Fewer rows from the top of to_verify.csv may be in any file by chance.
_NOT_RANDOM_P_VALUE = 1e-3  # Under this, a sample's ranks or places rule out a random draw.


def draw_orders(reviewed: ReviewedData, seed: int) -> Orders:
    """Returns the random orders in which rows are handed out for checking.

    They stay the same if the data is sorted, and are drawn afresh if its labels change. Otherwise
    a corrected table would get the very rows that were corrected as its sample.
    """
    key_hashes = pd.util.hash_array(reviewed.fingerprints.row_keys, categorize=False)
    rows = np.argsort(key_hashes, kind="stable")  # In an order that no sorting of the data changes.
    labelled_rows = rows[reviewed.data.y[rows] != UNLABELLED]
    version = int(reviewed.label_summary.version, base=16)  # A hash of the labels.
    sample_order = shuffled(seed, Stream.SAMPLE, len(labelled_rows), turn=version)
    spot_check_order = shuffled(seed, Stream.SPOT_CHECKS, len(rows), turn=version)
    generator = np.random.default_rng([seed, Stream.QUEUE_DRAWS.value, version])
    clocks = np.zeros(len(rows))  # Random waiting times, from which the queue's draws follow.
    clocks[labelled_rows] = generator.exponential(size=len(labelled_rows))
    return Orders(
        sample=labelled_rows[sample_order], spot_checks=rows[spot_check_order], clocks=clocks
    )


def weigh_review(data: Dataset, evidence: Evidence, verified: Verified, orders: Orders) -> Review:
    """Turns the decisions into arrays over all rows: which are random, and which can teach."""
    row_count = len(data.y)
    is_labelled = data.y != UNLABELLED
    is_decided = _mask(data, verified.rows)
    is_wrong = _mask(data, verified.overturned(data))

    is_random, warnings = _random_sample(data, evidence, verified, is_wrong, orders.sample)
    if not (is_random & is_decided).any():  # A sample with no answer yet counts as none.
        is_random = np.zeros(row_count, bool)
    passed_over = np.sum(is_random & ~is_decided)
    if passed_over:
        warnings.append(
            f"{passed_over:,} rows of the random sample were passed over. Such rows are often the "
            "hard ones, so the interval allows for all of them being right, or all wrong. To "
            "narrow it, fill in the gaps of to_verify.csv in its own order."
        )

    is_stale = _mask(data, verified.stale)
    is_queued = _mask(data, verified.of_sample(Sample.QUEUE)) & ~is_stale
    is_chosen = is_decided & is_labelled & ~is_random & ~is_queued & ~is_stale
    teaches = is_decided
    p_wrong = scipy.special.expit(evidence.log_odds_at_share(is_labelled))  # NaN for no label.
    if _are_only_corrections(
        log_odds=evidence.log_odds[is_labelled],
        p_wrong=p_wrong[is_labelled],
        is_chosen=is_chosen[is_labelled],
        is_wrong=is_wrong[is_labelled],
    ):
        teaches = is_decided & ~is_chosen
        is_chosen = np.zeros(row_count, bool)
        warnings.append(
            "Nearly all chosen rows are wrong, so the audit does not learn from them. If you "
            "listed only corrections, add the rows that you checked and found right."
        )

    # If the chosen rows hold more errors than the model expected, the person favoured wrong labels.
    person_favoured_errors = is_wrong[is_chosen].sum() > p_wrong[is_chosen].sum()
    # A stale decision may be about a label that has been corrected since. But the random sample is
    # always drawn from today's labels.
    may_be_of_earlier_label = is_stale & ~is_random
    labels = verified.labels_by_row(row_count)
    checks = Checks(
        decided=is_decided,
        wrong=is_wrong,
        skipped=_mask(data, verified.skipped),
        random=is_random,
        queued=is_queued,
    )
    return Review(
        checks=checks,
        labels=labels,
        teaches=teaches,
        judges_label=teaches & is_labelled & ~may_be_of_earlier_label,
        is_hand_picked=is_chosen & person_favoured_errors,
        orders=orders,
        warnings=warnings,
    )


def _mask(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """Returns [N] bool, which is true at these rows."""
    mask = np.zeros(len(data.y), bool)
    mask[rows] = True
    return mask


def _random_sample(
    data: Dataset,
    evidence: Evidence,
    verified: Verified,
    is_wrong: np.ndarray,
    sample_order: np.ndarray,
) -> tuple[np.ndarray, list[str]]:
    """Returns [N] bool, the rows that pass for a random sample of today's labels, and warnings.

    Rows are *drawn* if their file says that they are a random sample of these very labels, and
    *claimed* if it only says that they are random.

    Args:
        data: The N rows.
        evidence: Its log odds show whether the sample is as suspect as the other rows.
        verified: The person's decisions.
        is_wrong: [N] bool, the labels that the person overturned.
        sample_order: The labelled rows, in the order of to_verify.csv.
    """
    is_labelled = data.y != UNLABELLED
    is_claimed = is_labelled & _mask(data, verified.of_sample(Sample.CLAIMED))
    is_drawn = is_labelled & _mask(data, verified.of_sample(Sample.RANDOM))
    is_drawn = _up_to_last_answer(data, is_drawn, _mask(data, verified.rows), sample_order)
    in_sample = is_drawn | is_claimed

    # An unbroken run from the top of to_verify.csv is random, whatever its file says.
    in_top_run = _mask(data, leading(sample_order, in_sample))
    run_is_long_enough = in_top_run.sum() >= _FEWEST_TOP_ROWS
    is_proven = in_top_run & run_is_long_enough

    warnings = []
    has_claims_outside_run = (is_claimed & ~in_top_run).any()
    claimed_rows_are_all_right = not is_wrong[is_claimed].any()
    if has_claims_outside_run and claimed_rows_are_all_right:
        in_sample = is_drawn | is_proven
        warnings.append(
            "Your random rows give no interval, because they may have been corrected already: all "
            "agree with the data, and their file does not say which labels it was made for. Check "
            "the rows of to_verify.csv. Or, if yours were drawn from these very labels, copy its "
            "column made_for into your file."
        )
    exceeds_run = (in_sample & ~in_top_run).any()
    if exceeds_run and not _looks_random(evidence.log_odds[is_labelled], in_sample[is_labelled]):
        in_sample = is_proven
        warnings.append(
            "The verified rows do not look like a random sample, going by their ranks and their "
            "places in the data. Only those from the top of to_verify.csv count towards an "
            "interval."
        )
    return in_sample, warnings


def _up_to_last_answer(
    data: Dataset, is_drawn: np.ndarray, is_decided: np.ndarray, sample_order: np.ndarray
) -> np.ndarray:
    """Returns [N] bool: all rows of to_verify.csv, from its top to the last one that was answered.

    This goes by the order in which the rows were handed out, because a person who sorts the file
    or deletes lines from it hides which rows they passed over.

    `is_drawn` [N] marks the rows that the person gave back as random. It is returned unchanged if
    none of them is answered, or if some are not from this audit's to_verify.csv.
    """
    handed_out = sample_order[:SAMPLE_ROWS]
    is_answered = is_drawn & is_decided
    answered_places = np.flatnonzero(is_answered[handed_out])  # Positions in to_verify.csv.
    is_handed_out = _mask(data, handed_out)
    has_rows_of_another_file = (is_drawn & ~is_handed_out).any()
    if len(answered_places) == 0 or has_rows_of_another_file:
        return is_drawn
    last_answer = answered_places[-1]
    return _mask(data, handed_out[: last_answer + 1])


def _looks_random(log_odds: np.ndarray, in_sample: np.ndarray) -> bool:
    """Returns whether the sample is as suspect as the other rows, and leaves out no long stretch.

    A stretch is left out by someone who checked the top of a file, or who added rows since.
    """
    # A Kolmogorov-Smirnov test of whether the sample's log odds are spread as those of all rows.
    p_ranks = scipy.stats.ks_2samp(log_odds[in_sample], log_odds, method="asymp").pvalue
    places = np.flatnonzero(in_sample)
    # The numbers of rows left out before, between and after the sampled ones.
    gaps = np.diff(places, prepend=-1, append=len(in_sample)) - 1
    # The chance that a random draw misses one given stretch as long as the longest gap.
    p_one_gap = scipy.stats.hypergeom.pmf(0, len(in_sample), gaps.max(), len(places))
    p_any_gap = len(gaps) * p_one_gap  # At most, since any of the gaps could be that long.
    fails_a_test = p_ranks < _NOT_RANDOM_P_VALUE or p_any_gap < _NOT_RANDOM_P_VALUE
    return not fails_a_test


def _are_only_corrections(
    log_odds: np.ndarray, p_wrong: np.ndarray, is_chosen: np.ndarray, is_wrong: np.ndarray
) -> bool:
    """Returns whether the chosen rows seem to be listed because they were wrong.

    Such a list would teach that every label is wrong. But an honest list is all wrong too if the
    model found its rows: if their mean `p_wrong` is high, or if they are its top suspects.
    """
    if not is_chosen.any() or is_wrong[is_chosen].mean() < _NEARLY_ALL:
        return False
    chosen_count = is_chosen.sum()
    ranking = np.argsort(-log_odds, kind="stable")
    rows_seen = int(chosen_count / _NEARLY_ALL)  # The person may have skipped a few.
    top_suspects = ranking[:rows_seen]
    are_top_suspects = is_chosen[top_suspects].sum() >= _NEARLY_ALL * chosen_count
    mean_p_wrong = p_wrong[is_chosen].mean()
    return mean_p_wrong < _LIKELY_WRONG and not are_top_suspects
