"""The audit beside cleanlab, in the same run and on the same labels.

    python -m benchmarks.audit --data=path/to/data --groups=unseen_tables,unseen_tags

cleanlab gets five-fold predictions from a competent scikit-learn model for each kind of data, on
the audit's own features. With votes it is CROWDLAB.
"""

import tempfile
import warnings
from pathlib import Path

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
flags.DEFINE_bool("peer", default=True, help="Run cleanlab too.")


def _is_right(labels: pd.Series, case: Case) -> np.ndarray:
    """Returns [N] bool: whether each label is the true one."""
    return labels.astype(float if case.truth.dtype == float else str).to_numpy() == case.truth


def _our_figures(case: Case, result: noisyjax.AuditResult) -> Row:
    """Scores the audit on the rows whose true label is known."""
    rows = result.labels.sort_index()
    is_known = pd.notna(case.truth)
    figures = cleanlab_peer.scores(
        wrong=~_is_right(rows["given_label"], case)[is_known],
        flagged=rows["flagged"].to_numpy()[is_known] == 1,
        suspicion=rows["p_wrong"].fillna(0).to_numpy()[is_known],
    )
    if "consensus_label" in rows:
        figures["consensus"] = _is_right(rows["suggested_label"], case)[is_known].mean()
    return figures | {
        "changes": len(result.changes()),
        "share": result.summary["noise_rate"],
        "error": abs(result.summary["noise_rate"] - figures["wrong"]),
    }


def _with_random_rows(result: noisyjax.AuditResult, wrong: np.ndarray) -> Row:
    """Returns how often the interval holds the true share, and its mean width."""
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
    """Answers one round of spot checks truly, and counts what the default copy changes unseen."""
    rows = first.to_settle
    labels = pd.Series(case.truth[rows.index], rows.index).replace("", "(no tags)")
    if labels.isna().any() or rows.empty:
        return {}
    result = noisyjax.run_audit(data, out=first.folder, verified=rows.assign(label=labels))
    sure = result.changes().query("verified == 0").index
    mends = _is_right(result.labels.sort_index()["suggested_label"], case)
    return {"sure": len(sure), "repairs": int(mends[sure].sum())}


def _peers_figures(case: Case, data: noisyjax.Dataset, wrong: np.ndarray, group: str) -> Row:
    """Scores cleanlab on the same labels. It has another entry point for each kind of label."""
    if data.source.labels.votes:
        return cleanlab_peer.crowdlab(data, case.truth)
    if not wrong.any():
        return {}
    x = data.x[:].reshape(len(data.x), -1).astype(np.float32)
    if data.task.name == "tags":
        return cleanlab_peer.audit_tags(wrong, x, data.task.values[data.y])
    if data.task.name == "number":
        return cleanlab_peer.audit_numbers(wrong, x, data.task.values[data.y])
    return cleanlab_peer.audit(wrong, x, data.y, *cleanlab_peer.models(group))


def _compare(case: Case, group: str, folder: str) -> Row:
    data = case.load()
    result = noisyjax.run_audit(data, out=folder, progress=False)
    figures = _our_figures(case, result)
    wrong = ~_is_right(result.labels.sort_index()["given_label"], case)
    if FLAGS.verified and wrong.any():
        figures |= _with_random_rows(result, wrong) | _with_spot_checks(case, data, result)
    if FLAGS.peer:
        for name, value in _peers_figures(case, data, wrong, group).items():
            if name in ("AP", "F1", "consensus"):
                figures[f"cleanlab's {name}"] = value
    return figures


def main(_: list[str]) -> None:
    """Prints a line for each audit, and then the means for each kind of error."""
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore")
    rows = []
    for group in FLAGS.groups:
        for case in getattr(audits, group)(Path(FLAGS.data)):
            if FLAGS.only and case.name not in FLAGS.only:
                continue
            with tempfile.TemporaryDirectory() as folder:
                figures = _compare(case, group, folder)
            rows.append({"data": case.name, "errors": case.noise} | figures)
            shown = [f"{name} {value:.3f}" for name, value in figures.items()]
            print(", ".join([case.name, case.noise, *shown]), flush=True)
    means = pd.DataFrame(rows).groupby("errors").mean(numeric_only=True)
    print("Means:", means.round(3).to_string(na_rep=""), sep="\n")


if __name__ == "__main__":
    app.run(main)
