"""The audit beside cleanlab, in the same run and on the same labels.

    python -m benchmarks.audit --data=path/to/data --groups=unseen_tables,unseen_tags

cleanlab gets five-fold predictions from a competent scikit-learn model for each kind of data, on
the audit's own features. With votes it is CROWDLAB.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
from absl import app, flags, logging

import noisyjax
from benchmarks.cases import audits
from benchmarks.cases.audits import Case
from benchmarks.peers import cleanlab_peer
from benchmarks.peers.cleanlab_peer import Row
from noisyjax.audit.scoring.evidence import Share
from noisyjax.audit.scoring.level import Checked, updated

_DRAWS = 200

FLAGS = flags.FLAGS
flags.DEFINE_string(
    "data", None, "The folder that docs/audit-accuracy.md describes.", required=True
)
flags.DEFINE_list("groups", ["tables", "tags", "numbers"], "Functions of cases/audits.py.")
flags.DEFINE_list("only", None, "Only the data sets of these names.")
flags.DEFINE_integer("verified", 0, "Also test the interval from so many random verified rows.")
flags.DEFINE_bool("peer", True, "Run cleanlab too.")


def _is_right(labels: pd.Series, case: Case) -> np.ndarray:
    return labels.astype(float if case.truth.dtype == float else str).to_numpy() == case.truth


def _ours(case: Case, result: noisyjax.AuditResult) -> Row:
    rows, known = result.labels.sort_index(), pd.notna(case.truth)
    wrong, mends = ~_is_right(rows["given_label"], case), _is_right(rows["suggested_label"], case)
    flagged, p_wrong = (rows[name].fillna(0).to_numpy()[known] for name in ("flagged", "p_wrong"))
    row = cleanlab_peer.scores(wrong[known], flagged == 1, p_wrong)
    if "consensus_label" in rows:
        row["consensus"] = mends[known].mean()
    changed, (low, high) = result.changes().index, result.summary["noise_rate_interval"]
    return row | {
        "changes": len(changed),
        "repairs": int(mends[changed].sum()),
        "share": result.summary["noise_rate"],
        "error": abs(result.summary["noise_rate"] - row["wrong"]),
        "covers": float(low <= row["wrong"] <= high),
        "width": high - low,
    }


def _with_random_rows(result: noisyjax.AuditResult, wrong: np.ndarray) -> Row:
    """How often the interval holds the true share, and its mean width."""
    log_odds = scipy.special.logit(result.labels.sort_index()["p_wrong"].clip(1e-15, 1 - 1e-15))
    low, high = result.summary["noise_rate_interval"]
    prior, random, draws = (
        Share(low, result.summary["noise_rate"], high),
        np.random.default_rng(0),
        [],
    )
    for _ in range(_DRAWS):
        rows, every = (
            random.choice(len(wrong), FLAGS.verified, False),
            np.ones(FLAGS.verified, bool),
        )
        low, _, high = updated(
            log_odds.to_numpy(), prior, Checked(rows, wrong[rows], every, every)
        ).share
        draws.append((low <= wrong.mean() <= high, high - low))
    return dict(zip(("verified covers", "verified width"), np.mean(draws, 0), strict=True))


def _features(data: noisyjax.Dataset) -> np.ndarray:
    return data.x[:].reshape(len(data.x), -1).astype(np.float32)


def _compare(case: Case, group: str) -> Row:
    data = case.load()
    result = noisyjax.run_audit(data, progress=False)
    row, theirs = _ours(case, result), dict[str, Any]()
    wrong = ~_is_right(result.labels.sort_index()["given_label"], case)
    if FLAGS.verified and wrong.any():
        row |= _with_random_rows(result, wrong)
    if FLAGS.peer and data.source.votes:
        theirs = cleanlab_peer.crowdlab(data, case.truth)
    elif FLAGS.peer and wrong.any() and data.has_classes:
        theirs = cleanlab_peer.audit(wrong, _features(data), data.y, *cleanlab_peer.models(group))
    elif FLAGS.peer and wrong.any():
        peer = cleanlab_peer.audit_tags if data.tags else cleanlab_peer.audit_numbers
        theirs = peer(wrong, _features(data), data.target_table[data.y])
    return row | {f"cleanlab's {k}": theirs[k] for k in ("AP", "F1", "consensus") if k in theirs}


def main(_: list[str]) -> None:
    """Prints a line for each audit, and then the means for each kind of error."""
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore")
    rows = []
    for group in FLAGS.groups:
        for case in getattr(audits, group)(Path(FLAGS.data)):
            if not FLAGS.only or case.name in FLAGS.only:
                rows.append({"data": case.name, "errors": case.noise} | _compare(case, group))
                said = (
                    f"{k} {v:.3f}" if k not in ("data", "errors") else v
                    for k, v in rows[-1].items()
                )
                print(*said, sep=", ", flush=True)
    by_errors = pd.DataFrame(rows).groupby("errors")
    means = by_errors.mean(numeric_only=True).assign(width=by_errors["width"].median())
    print("Means, and the median width:", means.round(3).to_string(na_rep=""), sep="\n")


if __name__ == "__main__":
    app.run(main)
