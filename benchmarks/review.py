"""The review, with a simulated person who always gives the true label.

    python -m benchmarks.review --data=path/to/data
    python -m benchmarks.review --latency

The person goes down the queue, and the model learns after every round. The peer is the audit's own
first ranking, which never learns. `--latency` times the server instead.
"""

import dataclasses
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags, logging

import noisyjax
from benchmarks.cases import real_errors
from benchmarks.cases.case import Case
from noisyjax.audit.export.exports import Exports
from noisyjax.audit.progress import measure_progress, model_accuracy
from noisyjax.audit.reviewing import ScoredAudit
from noisyjax.audit.serving.app import Secrets, make_app
from noisyjax.audit.serving.reopening import reopen
from noisyjax.audit.serving.session import Session
from noisyjax.review.verified import Decision, Sample, Verified
from noisyjax.review.verified_store import as_label

_CHECKS = 300
_ROUND = 20
_FORECAST_AT = 200  # The forecast after so many checks is compared with what the last 100 find.
_TIMED_ROWS = 100_000
_TIMED_DECISIONS = 300
_SECONDS_PER_CARD = 0.1  # A quick person, so that the model is learning at most decisions.

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder that docs/audit-accuracy.md describes.")
flags.DEFINE_list("groups", ["real", "real_held_out", "crowds"], "Of cases/real_errors.py.")
flags.DEFINE_list("only", None, "Only the data sets of these names.")
flags.DEFINE_integer("draws", 20, "The reviews of each data set.")
flags.DEFINE_string("keep", None, "A folder that keeps the audits, so that they train only once.")
flags.DEFINE_bool("latency", default=False, help="Time a decision among 100,000 rows.")


def _answers(case: Case, scored: ScoredAudit) -> np.ndarray:
    """Returns [N]: the name of each true label, or None for a row that the person must skip."""
    data = scored.audited.data
    if case.truth.dtype == float:
        truth = data.task.names_of(case.truth)
    else:
        spellings = {name: as_label(data.task, name) for name in set(case.truth) - {None}}
        truth = np.array([spellings.get(name) for name in case.truth], object)
    if case.wrong is None:
        return truth
    truth[pd.isna(truth)] = data.task.no_label  # All that is known is that the label is wrong.
    return np.where(case.wrong, truth, data.names(data.y))


def _review(scored: ScoredAudit, answers: np.ndarray, wrong: np.ndarray) -> dict[str, Any]:
    """Plays one review, and returns its figures."""
    findings = scored.findings(Verified())
    decisions: dict[int, Decision] = {}
    always_covers = True
    for checks in range(_ROUND, _CHECKS + 1, _ROUND):
        for row in findings.queue.next_rows(_ROUND, findings.review.checks.seen).tolist():
            decisions[row] = Decision(answers[row], Sample.QUEUE)
        findings = scored.findings(Verified(dict(decisions)))
        bounds = findings.decisions.verdict.bounds
        covers = bounds.fewest <= wrong.sum() <= bounds.most
        always_covers = always_covers and covers
        if checks == _FORECAST_AT:
            forecast = measure_progress(findings)

    verdict = findings.decisions.verdict
    accuracy = model_accuracy(findings)
    assert accuracy is not None
    is_repair = findings.decisions.suggested == answers
    return {
        "found": bounds.found,
        "covers": covers,
        "always covers": always_covers,
        "width": (bounds.most - bounds.fewest) / len(wrong),
        "share error": abs(verdict.share - wrong.mean()),
        "forecast": forecast.next_errors,
        "then found": bounds.found - forecast.fixed,
        "right before": accuracy["before"],
        "right after": accuracy["after"],
        "sure": verdict.certainty.sure.sum(),
        "repairs": is_repair[verdict.certainty.sure].sum(),
    }


def _reviews(case: Case, folder: Path) -> pd.DataFrame:
    """Audits the case, and returns a row for each review of it."""
    data = case.load()
    noisyjax.run_audit(data, probabilities=case.probabilities, out=folder, progress=False)
    scored = reopen(folder, data, labels=None, loading={}).scored
    answers = _answers(case, scored)
    given = scored.audited.data.names(scored.audited.data.y)
    wrong = pd.notna(answers) & pd.notna(given) & (answers != given)
    first_order = scored.findings(Verified()).decisions.verdict.order

    seeds = range(FLAGS.draws)
    table = pd.DataFrame(
        _review(dataclasses.replace(scored, seed=seed), answers, wrong) for seed in seeds
    )
    table.insert(0, "unlearned", wrong[first_order[:_CHECKS]].sum())
    table.insert(0, "wrong", wrong.sum())
    table.insert(0, "rows", len(wrong))
    return table.assign(ratio=table["found"] / table["unlearned"])


def _compare(root: Path) -> None:
    """Prints the means of each data set, and then the figures of all reviews together."""
    tables = []
    for group in FLAGS.groups:
        for case in getattr(real_errors, group)(Path(FLAGS.data)):
            if FLAGS.only and case.name not in FLAGS.only:
                continue
            tables.append(_reviews(case, root / f"{group}-{case.name}"))
            shown = [f"{name} {value:.4g}" for name, value in tables[-1].mean().items()]
            print(", ".join([case.name, case.noise, *shown]), flush=True)
    table = pd.concat(tables)
    print("Means:", table.mean().round(3).to_string(), sep="\n")
    print(f"Median width: {table['width'].median():.3f}")


def _time_decisions(folder: Path) -> None:
    """Prints how long the server takes from a decision to the next card."""
    random = np.random.default_rng(0)
    x = random.normal(size=(_TIMED_ROWS, 40))
    probabilities = np.exp(3 * x[:, :10])
    probabilities /= probabilities.sum(1, keepdims=True)
    is_flipped = random.random(_TIMED_ROWS) < 0.1
    labels = (probabilities.argmax(1) + is_flipped) % 10
    frame = pd.DataFrame(x).add_prefix("x").assign(label=labels)
    noisyjax.run_audit(frame, probabilities=probabilities, out=folder, progress=False)

    audit = reopen(folder, frame, labels=None, loading={})
    keys = Secrets()
    seconds = []
    with audit.folder.open():
        session = Session(audit.scored, audit.folder, Verified(), Exports())
        client = make_app(session, keys).test_client()

        def ask(path: str, **fields: Any) -> Any:
            return client.post(path, json=fields, headers={"X-Token": keys.token}).json

        card = ask("/next", filter="", passed=[])["card"]
        for _ in range(_TIMED_DECISIONS):
            start = time.perf_counter()
            ask("/decide", choices={card["key"]: card["suggested"]})
            card = ask("/next", filter="", passed=[])["card"]
            seconds.append(time.perf_counter() - start)
            time.sleep(_SECONDS_PER_CARD)
        session.close()

    start = time.perf_counter()
    audit.scored.findings(audit.folder.verified())
    print(f"To the next card: median {statistics.median(seconds):.3f} s, most {max(seconds):.3f} s")
    print(f"Learning from {_TIMED_DECISIONS} decisions: {time.perf_counter() - start:.2f} s")


def main(_: list[str]) -> None:
    """Runs the comparison, or the timing."""
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore")
    if not FLAGS.latency and FLAGS.data is None:
        raise app.UsageError("Give --data or --latency.")
    with tempfile.TemporaryDirectory() as scratch:
        if FLAGS.latency:
            _time_decisions(Path(scratch))
        else:
            _compare(Path(FLAGS.keep or scratch))


if __name__ == "__main__":
    app.run(main)
