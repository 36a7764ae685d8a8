"""The audit beside its peers, in the same run and on the same labels.

    python -m benchmarks.audit --data=path/to/data --groups=real,real_held_out,crowds

The peers are cleanlab and a plain residual. They get five-fold predictions from competent
scikit-learn models, on the audit's own features. With votes the peer is CROWDLAB.
"""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags, logging

import noisyjax
from benchmarks.cases import drawn_errors, real_errors
from benchmarks.cases.case import Case
from benchmarks.peers import cleanlab_peer
from benchmarks.peers.cleanlab_peer import Row
from noisyjax.scoring.sampling import Checks, bound_errors

_DRAWS = 2000

FLAGS = flags.FLAGS
flags.DEFINE_string(
    "data", None, "The folder that docs/audit-accuracy.md describes.", required=True
)
flags.DEFINE_list(
    "groups", ["real", "crowds"], "Functions of cases/real_errors.py or cases/drawn_errors.py."
)
flags.DEFINE_list("only", None, "Only the data sets of these names.")
flags.DEFINE_integer("verified", 0, "Also check so many random rows, and a round of spot checks.")
flags.DEFINE_integer("finetune", None, "Fine-tune so many blocks of the encoder. It needs text.")
flags.DEFINE_bool("peer", default=True, help="Run the peers too.")


def _our_figures(case: Case, result: noisyjax.AuditResult) -> Row:
    """Scores the audit on the rows whose true label is known."""
    rows = result.labels.sort_index()
    is_known = pd.notna(case.truth)
    figures = cleanlab_peer.scores(
        wrong=case.wrong_labels(result)[is_known],
        flagged=rows["flagged"].to_numpy()[is_known] == 1,
        suspicion=rows["p_wrong"].fillna(0).to_numpy()[is_known],
    )
    if "consensus_label" in rows:
        figures["consensus"] = case.is_true(rows["suggested_label"])[is_known].mean()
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
        nobody = np.zeros_like(drawn)
        checks = Checks(drawn, drawn & wrong, skipped=nobody, random=drawn, queued=nobody)
        bounds = bound_errors(ranking, result.queue_state.queue.draws, checks)
        width = (bounds.most - bounds.fewest) / len(wrong)
        draws.append((bounds.fewest <= wrong.sum() <= bounds.most, width))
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
    mends = case.is_true(result.labels.sort_index()["suggested_label"])
    return {"sure": len(sure), "repairs": int(mends[sure].sum())}


def _peers_figures(case: Case, data: noisyjax.Dataset, wrong: np.ndarray) -> Row:
    """Scores the peers on the same labels."""
    if data.source.labels.votes:
        return cleanlab_peer.crowdlab(data, case.truth)
    if not wrong.any():
        return {}
    if case.probabilities is not None:
        return cleanlab_peer.audit_probabilities(wrong, data.y, case.probabilities)
    return cleanlab_peer.audit_dataset(wrong, data)


def _compare(case: Case, folder: str) -> Row:
    data = case.load()
    out = folder if FLAGS.verified else None  # Spot checks reuse the folder's models.
    training = noisyjax.Training(finetune=FLAGS.finetune) if FLAGS.finetune else None
    started = time.process_time()
    result = noisyjax.run_audit(
        data, probabilities=case.probabilities, training=training, out=out, progress=False
    )
    figures = _our_figures(case, result) | {"CPU seconds": time.process_time() - started}
    wrong = case.wrong_labels(result)
    if FLAGS.verified and wrong.any():
        figures |= _with_random_rows(result, wrong)
        if case.wrong is None:  # Otherwise the truth cannot say whether a suggestion is right.
            figures |= _with_spot_checks(case, data, result)
    if FLAGS.peer:
        for name, value in _peers_figures(case, data, wrong).items():
            if name in ("AP", "F1", "consensus"):
                figures[f"peer's {name}"] = value
    return {"task": data.task.name} | figures


def main(_: list[str]) -> None:
    """Prints a line for each audit, and then the means for each kind of label and of error."""
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore")
    rows = []
    for group in FLAGS.groups:
        module = real_errors if hasattr(real_errors, group) else drawn_errors
        for case in getattr(module, group)(Path(FLAGS.data)):
            if FLAGS.only and case.name not in FLAGS.only:
                continue
            with tempfile.TemporaryDirectory() as folder:
                figures = _compare(case, folder)
            kind = "real" if module is real_errors else case.noise
            rows.append({"errors": kind} | figures)
            shown = [f"{name} {value:.3f}" for name, value in figures.items() if name != "task"]
            print(", ".join([case.name, case.noise, *shown]), flush=True)
    means = pd.DataFrame(rows).groupby(["task", "errors"]).mean()
    print("Means:", means.round(3).to_string(na_rep=""), sep="\n")


if __name__ == "__main__":
    app.run(main)
