"""What an audit of votes reports: each row's consensus, and each annotator's record."""

import numpy as np
import pandas as pd

from noisyjax.core.annotators import value_of_a_vote
from noisyjax.data.dataset import Dataset
from noisyjax.scoring.consensus import Crowd
from noisyjax.scoring.evidence import Evidence
from noisyjax.scoring.verdict import Verdict

_MOST_CONFUSIONS = 3


def consensus_columns(crowd: Crowd, evidence: Evidence, verdict: Verdict) -> dict[str, np.ndarray]:
    """Those that `labels.csv` gains, beside the consensus itself, which is the suggestion."""
    p, shared = np.exp(crowd.fitted.log_posterior), crowd.fitted.counts.sum(0) + 1e-3
    moved = np.nan_to_num(verdict.p_wrong, nan=1) * evidence.p_rival
    kept = ~verdict.flagged & ~np.isnan(verdict.p_wrong)
    return {
        "confidence": np.where(kept, 1 - verdict.p_wrong, moved),
        "votes": np.bincount(crowd.ballots.row, minlength=len(p))[:: crowd.items],
        "needs_vote": crowd.by_row(value_of_a_vote(p, shared / shared.sum(0))).sum(1),
    }


def annotator_table(crowd: Crowd, data: Dataset) -> pd.DataFrame:
    """`annotators.csv`, the least accurate first."""
    votes, counts, classes = crowd.ballots, crowd.fitted.counts, _answers(data)
    right = np.exp(crowd.by_row(crowd.fitted.log_posterior[votes.row, votes.label]).sum(1))
    who = votes.annotator[:: crowd.items]
    cast = np.bincount(who, minlength=len(crowd.names))
    mistakes = (counts * (1 - np.eye(len(classes)))).reshape(len(counts), -1)

    def confusions(annotator: int) -> str:
        worst = np.argsort(-mistakes[annotator], kind="stable")[:_MOST_CONFUSIONS]
        pairs = (divmod(cell, len(classes)) for cell in worst if mistakes[annotator, cell] >= 1)
        return "; ".join(
            f"{classes[true]} as {classes[vote]} ({counts[annotator, vote, true]:.0f} of "
            f"{counts[annotator, :, true].sum():.0f})"
            for vote, true in pairs
        )

    table = pd.DataFrame(
        {
            "annotator": crowd.names,
            "labels": cast,
            "accuracy": np.bincount(who, right, len(cast)) / np.maximum(cast, 1),
            "confusions": [*map(confusions, range(len(cast)))],
        }
    )
    return table[cast > 0].sort_values("accuracy", kind="stable", ignore_index=True)


def confusion_table(crowd: Crowd, data: Dataset) -> pd.DataFrame:
    """`confusions.csv`: each annotator's transition matrix, where a vote stands behind it."""
    counts, names = crowd.fitted.counts, np.array(_answers(data), object)
    who, vote, true = cells = np.nonzero(counts >= 0.5)
    return pd.DataFrame(
        {
            "annotator": np.array(crowd.names, object)[who],
            "true_label": names[true],
            "vote": names[vote],
            "probability": crowd.fitted.q[cells],
            "votes": counts[cells].round(1),
        }
    )


def _answers(data: Dataset) -> tuple[str, ...]:
    return data.classes if data.has_classes else ("no tag", "a tag")
