"""The audit beside cleanlab, in the same run and on the same labels.

    python -m benchmarks.audit --data=path/to/data --groups=unseen_tables,unseen_tags

cleanlab gets five-fold predictions from a competent scikit-learn model for each kind of data, on
the audit's own features. With votes it is CROWDLAB.
"""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags, logging

import noisyjax
from benchmarks.cases import audits
from benchmarks.cases.audits import Case
from benchmarks.peers import cleanlab_peer
from benchmarks.peers.cleanlab_peer import Row
from noisyjax.scoring.sampling import Checks, share_interval

_DRAWS = 2000

FLAGS = flags.FLAGS
flags.DEFINE_string(
    "data", None, "The folder that docs/audit-accuracy.md describes.", required=True
)
flags.DEFINE_list("groups", ["tables", "tags", "numbers"], "Functions of cases/audits.py.")
flags.DEFINE_list("only", None, "Only the data sets of these names.")
flags.DEFINE_integer("verified", 0, "Also check so many random rows, and a round of spot checks.")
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
    return row | {
        "changes": len(result.changes()),
        "share": result.summary["noise_rate"],
        "error": abs(result.summary["noise_rate"] - row["wrong"]),
    }


def _with_random_rows(result: noisyjax.AuditResult, wrong: np.ndarray) -> Row:
    """How often the interval holds the true share, and its mean width."""
    ranking = result.labels.index.to_numpy()
    random = np.random.default_rng(0)
    draws = []
    for _ in range(_DRAWS):
        drawn = random.permutation(len(wrong)) < FLAGS.verified
        checks = Checks(drawn, drawn & wrong, skipped=np.zeros_like(drawn), random=drawn)
        low, high = share_interval(ranking, checks)
        draws.append((low <= wrong.mean() <= high, high - low))
    covers, width = np.mean(draws, 0)
    return {"covers": covers, "width": width}


def _with_spot_checks(case: Case, data: noisyjax.Dataset, first: noisyjax.AuditResult) -> Row:
    """What the default copy changes unseen, once one round of spot checks is answered truly."""
    rows = first.to_settle
    labels = pd.Series(case.truth[rows.index], rows.index).replace("", "(no tags)")
    if labels.isna().any() or rows.empty:
        return {}
    result = noisyjax.run_audit(data, out=first.folder, verified=rows.assign(label=labels))
    sure = result.changes().query("verified == 0").index
    mends = _is_right(result.labels.sort_index()["suggested_label"], case)
    return {"sure": len(sure), "repairs": int(mends[sure].sum())}


def _features(data: noisyjax.Dataset) -> np.ndarray:
    return data.x[:].reshape(len(data.x), -1).astype(np.float32)


def _compare(case: Case, group: str, folder: str) -> Row:
    data = case.load()
    result = noisyjax.run_audit(data, out=folder, progress=False)
    row, theirs = _ours(case, result), dict[str, Any]()
    wrong = ~_is_right(result.labels.sort_index()["given_label"], case)
    if FLAGS.verified and wrong.any():
        row |= _with_random_rows(result, wrong) | _with_spot_checks(case, data, result)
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
                with tempfile.TemporaryDirectory() as folder:
                    figures = _compare(case, group, folder)
                rows.append({"data": case.name, "errors": case.noise} | figures)
                said = (
                    f"{k} {v:.3f}" if k not in ("data", "errors") else v
                    for k, v in rows[-1].items()
                )
                print(*said, sep=", ", flush=True)
    means = pd.DataFrame(rows).groupby("errors").mean(numeric_only=True)
    print("Means:", means.round(3).to_string(na_rep=""), sep="\n")


if __name__ == "__main__":
    app.run(main)
