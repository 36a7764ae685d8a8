"""Every method on the same cells, with its defaults. Repeat the command to resume it.

python -m benchmarks.methods --data=FOLDER --out=results/methods
"""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags

import noisyjax
from benchmarks.cases import trainings
from benchmarks.cases.trainings import Case
from noisyjax.cli.running import run_job
from noisyjax.methods import METHODS

# These read true labels, so they get so many beside the noisy rows, and do not compete.
_CLEAN_USE = {"estimated_q": "estimate", "two_model_q": "estimate", "reweight": "train"}
_CLEAN_ROWS = 1000
_ROUNDS = 3
_SCORES = ["test_accuracy", "balanced_accuracy", "rarest_recall"]

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder that docs/methods.md describes.", required=True)
flags.DEFINE_string("out", "results/methods", "Finished runs are kept here.")
flags.DEFINE_list("groups", ["common"], "Any of common, difficult, unseen and overlapping.")
flags.DEFINE_list("methods", [*METHODS], "Default: all.")
flags.DEFINE_integer("seeds", 3, "How many seeds each cell has.")
flags.DEFINE_string("only", "", "Only the cases whose name this regular expression matches.")
flags.DEFINE_bool("cost", default=False, help="Instead, time each method beside plain.")


def _sweep(case: Case) -> noisyjax.SweepResult:
    """A method that needs clean rows takes part only where the case has rows to spare."""
    data = case.load()
    out = Path(FLAGS.out, re.sub(r"\W+", "_", case.name))
    training = noisyjax.Training(
        epochs=case.epochs, learning_rate=case.learning_rate, evaluations=1
    )
    for clean_use in dict.fromkeys(map(_CLEAN_USE.get, FLAGS.methods)):
        if clean_use and not case.rows:
            continue
        methods = [name for name in FLAGS.methods if _CLEAN_USE.get(name) == clean_use]
        clean: dict = {"clean_size": [_CLEAN_ROWS], "clean_use": clean_use} if clean_use else {}
        for noise, levels in case.noise.items():
            grid = noisyjax.Grid(
                methods=methods,
                noise=[noise],
                noise_levels=levels,
                seeds=range(FLAGS.seeds),
                train_size=[case.rows],
                imbalance=[case.imbalance],
                **clean,
            )
            noisyjax.run_sweep(data, grid, training, out=out, plots=False, progress=False)
    return noisyjax.load_results(out)


def _runs(case: Case) -> pd.DataFrame:
    """Returns a row for each run, with its cell and perhaps the rarest class's recall."""
    result = _sweep(case)
    runs = result.table()
    runs = runs[runs["method"].isin(FLAGS.methods) & (runs["seed"] < FLAGS.seeds)]

    classes = result.class_table()
    rarest = classes.sort_values("training_rows").drop_duplicates("run_id")  # Of each run.
    recalls = rarest.set_index("run_id")["test_accuracy"] if case.shows_rarest else {}

    noise = runs["noise"] + " " + runs["noise_level"].map("{:g}".format)
    noise = noise.mask(runs["noise_level"] == 0, "as given")
    return runs.assign(cell=f"{case.name}: " + noise, rarest_recall=runs["run_id"].map(recalls))


def _summary(scores: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each method, from `scores` with a row for each cell."""
    summary = pd.DataFrame({"cells": scores.count(), "mean": scores.mean()})
    if "plain" not in scores:
        return summary
    gains = scores.sub(scores["plain"], axis=0)
    return summary.assign(mean_gain=gains.mean(), least_gain=gains.min())


def _report(runs: pd.DataFrame) -> None:
    runs = runs.fillna({"test_accuracy": 0, "balanced_accuracy": 0})  # These runs failed.
    for score in _SCORES:
        scores = 100 * runs.pivot_table(score, "cell", "method", sort=False)
        scores.round(1).to_csv(Path(FLAGS.out, f"{'-'.join(FLAGS.groups)}-{score}.csv"))
        print(score, scores.round(1).to_string(), _summary(scores).round(2).to_string(), sep="\n\n")
    print(runs.groupby("method")["q_error"].mean().dropna().round(3).to_string())


def _costs(case: Case) -> Iterator[tuple[str, float]]:
    """Of whole runs, as the median ratio over rounds in which the methods take turns."""
    data, training = case.load(), noisyjax.Training(epochs=case.epochs)

    def seconds(method: str) -> float:
        grid = noisyjax.Grid(
            methods=[method], noise_levels=[0.4], seeds=[0, 1], train_size=[case.rows]
        )
        started = time.perf_counter()
        noisyjax.run_sweep(data, grid, training, progress=False)
        return time.perf_counter() - started

    for method in (name for name in FLAGS.methods if name not in ("plain", *_CLEAN_USE)):
        ratios = [seconds(method) / seconds("plain") for _ in range(1 + _ROUNDS)]
        yield method, round(float(np.median(ratios[1:])), 2)  # The first round compiles.


def _benchmark() -> None:
    groups = (getattr(trainings, name)(Path(FLAGS.data)) for name in FLAGS.groups)
    cases = [case for group in groups for case in group if re.search(FLAGS.only, case.name)]
    if FLAGS.cost:
        for case in cases:
            print(case.name, dict(_costs(case)), flush=True)
    else:
        _report(pd.concat(map(_runs, cases), ignore_index=True))


if __name__ == "__main__":
    app.run(lambda _: run_job(_benchmark))
