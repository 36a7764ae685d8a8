"""The audit beside cleanlab, in the same run and on the same labels.

    python -m benchmarks.audit --data=path/to/data --groups=tables,texts,crowds,features,mnist

cleanlab gets five-fold probabilities from a competent scikit-learn model for each kind of data, on
the audit's own features. Its time includes that training. With votes it is CROWDLAB.
"""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags, logging

import noisyjax
from benchmarks.cases import audits as audit_cases
from benchmarks.cases.audits import Case
from benchmarks.peers import cleanlab_peer
from benchmarks.peers.cleanlab_peer import Row
from noisyjax.audit.beliefs.crossfit import CrossFit
from noisyjax.audit.scoring.calibration import Predictors, Z, share_interval
from noisyjax.audit.scoring.evidence import pool_members, score_labels
from noisyjax.training.pace import Pace

_DRAWS = 1000

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder that docs/audit-method.md describes.", required=True)
flags.DEFINE_list(
    "groups", ["tables", "texts", "crowds"], "Any of the functions in audit_cases.py."
)
flags.DEFINE_list("only", None, "Only the data sets of these names.")
flags.DEFINE_integer("verified", 0, "Also test the interval from so many random verified rows.")
flags.DEFINE_bool("peer", True, "Run cleanlab too.")


def _ours(case: Case, data: noisyjax.Dataset, p: np.ndarray | None = None) -> Row:
    started = time.perf_counter()
    result = noisyjax.run_audit(data, probabilities=p, progress=False)
    seconds, rows, known = (
        time.perf_counter() - started,
        result.labels.sort_index(),
        pd.notna(case.truth),
    )
    wrong = (rows["given_label"].astype(str).to_numpy(object) != case.truth)[known]
    flagged, p_wrong = (rows[name].fillna(0).to_numpy()[known] for name in ("flagged", "p_wrong"))
    row = cleanlab_peer.scores(wrong, flagged == 1, p_wrong)
    if "consensus_label" in rows:
        row["consensus"] = np.mean((rows["consensus_label"].astype(str) == case.truth)[known])
    corrected = result.corrected()["label"].astype(str).to_numpy(object)
    row["changes"] = len(result.changes())
    row["repairs"] = int(np.sum(wrong & (corrected == case.truth)[known]))
    low, high = result.summary["noise_rate_interval"]
    return row | {"share": result.summary["noise_rate"], "low": low, "high": high, "s": seconds}


def _coverage(data: noisyjax.Dataset, wrong: np.ndarray) -> Row:
    """How often the interval holds the true share, and its width beside Wilson's."""
    count, random, draws = FLAGS.verified, np.random.default_rng(0), []
    crossfit = CrossFit(data, np.arange(len(wrong)), None, noisyjax.Training(), 5, 0)
    pool = pool_members(*crossfit.train(Pace()), data.y)
    predictors = Predictors.of(score_labels(pool, data.y))
    for _ in range(_DRAWS):
        rows = random.choice(len(wrong), count, replace=False)
        _, low, high = share_interval(predictors, rows, wrong[rows])
        spread = np.sqrt(count * wrong[rows].var() + Z**2 / 4) / (count + Z**2)
        draws.append((low <= wrong.mean() <= high, high - low, 2 * Z * spread))
    return dict(zip(("covered", "width", "rows alone"), np.mean(draws, axis=0), strict=True))


def _compare(case: Case, group: str) -> Iterator[tuple[str, Row]]:
    data = case.load()
    yield "noisyjax", _ours(case, data)
    wrong = np.array(data.classes)[data.y] != case.truth
    if FLAGS.verified and wrong.any():
        yield f"noisyjax, {FLAGS.verified} verified", _coverage(data, wrong)
    if FLAGS.peer and data.source.votes:
        yield "cleanlab", cleanlab_peer.crowdlab(data, case.truth)
    elif FLAGS.peer and wrong.any():
        x = data.x[:].reshape(len(data.x), -1).astype(np.float32)
        row, p = cleanlab_peer.audit(wrong, x, data.y, *cleanlab_peer.models(group))
        yield "cleanlab", row
        yield "noisyjax, same probabilities", _ours(case, data, p)


def main(_: list[str]) -> None:
    """Prints a line for each audit, then all as a table, and how well the bounds held."""
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore")
    rows = []
    for group in FLAGS.groups:
        for case in getattr(audit_cases, group)(Path(FLAGS.data)):
            if FLAGS.only and case.name not in FLAGS.only:
                continue
            named = {"data": case.name, "noise": case.noise}
            for by, row in _compare(case, group):
                rows.append(named | {"by": by} | row)
                print(
                    *(f"{k} {v:.4f}" if isinstance(v, float) else v for k, v in rows[-1].items()),
                    sep=", ",
                    flush=True,
                )
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
    ours = table[table["by"] == "noisyjax"]
    held, width = ours["wrong"].between(ours["low"], ours["high"]), ours["high"] - ours["low"]
    print(f"The bounds hold on {held.sum()} of {len(ours)}; median width {width.median():.3f}.")


if __name__ == "__main__":
    app.run(main)
