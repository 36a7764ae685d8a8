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

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The folder that docs/methods.md describes.", required=True)
flags.DEFINE_string("out", "results/methods", "Finished runs are kept here.")
flags.DEFINE_list("groups", ["development"], "Any of development and unseen.")
flags.DEFINE_list("methods", [*METHODS], "Default: all.")
flags.DEFINE_string("only", "", "Only the cases whose name this regular expression matches.")
flags.DEFINE_bool("cost", default=False, help="Instead, time each method beside plain.")


def _runs(case: Case) -> pd.DataFrame:
    """A method that needs clean rows takes part only where the case has rows to spare."""
    data, out = case.load(), Path(FLAGS.out, re.sub(r"\W+", "_", case.name))
    training = noisyjax.Training(epochs=case.epochs, evaluations=1)
    for use in dict.fromkeys(map(_CLEAN_USE.get, FLAGS.methods)):
        methods = [name for name in FLAGS.methods if _CLEAN_USE.get(name) == use]
        clean: dict = {"clean_size": [_CLEAN_ROWS], "clean_use": use} if use else {}
        for noise, levels in case.noise.items() if case.rows or not use else ():
            grid = noisyjax.Grid(
                methods=methods, noise=[noise], noise_levels=levels, train_size=[case.rows], **clean
            )
            noisyjax.run_sweep(data, grid, training, out=out, plots=False, progress=False)
    table = noisyjax.load_results(out).table().query("method in @FLAGS.methods")
    level = table["noise"] + " " + table["noise_level"].map("{:g}".format)
    return table.assign(cell=f"{case.name}: " + level.mask(table["noise_level"] == 0, "as given"))


def _report(runs: pd.DataFrame) -> str:
    accuracy = 100 * runs.fillna({"test_accuracy": 0}).pivot_table(
        "test_accuracy", "cell", "method", sort=False
    )
    summary = pd.DataFrame({"cells": accuracy.count(), "mean": accuracy.mean()})
    if "plain" in accuracy:
        gains = accuracy.sub(accuracy["plain"], axis=0)
        summary = summary.assign(mean_gain=gains.mean(), least_gain=gains.min())
    summary["q_error"] = runs.groupby("method")["q_error"].mean()
    accuracy.round(1).to_csv(Path(FLAGS.out, f"{'-'.join(FLAGS.groups)}.csv"))
    return f"{accuracy.round(1).to_string()}\n\n{summary.round(3).to_string()}"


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
    for case in cases if FLAGS.cost else ():
        print(case.name, dict(_costs(case)), flush=True)
    if not FLAGS.cost:
        print(_report(pd.concat(map(_runs, cases), ignore_index=True)))


if __name__ == "__main__":
    app.run(lambda _: run_job(_benchmark))
