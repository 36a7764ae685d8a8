"""How `release_1/` was written, by the code of commit f34ca4b. Never run it on later code."""

import shutil
import signal
import sys
from pathlib import Path

import flax.linen as nn
import numpy as np
import pandas as pd

import noisyjax
from tests.synthetic import make_blobs

METHODS = [
    "plain",
    "counted_q",
    "known_q",
    "learned_q",
    "estimated_q",
    "two_model_q",
    "top_down",
    "gce",
    "elr",
]
FINISHED = {
    "grid": noisyjax.Grid(methods=METHODS, noise_levels=[0.3], seeds=[0], clean_size=[60]),
    "training": noisyjax.Training(steps=60, evaluations=2, release=0.3, penalty_kind="decay"),
    "ambiguity": noisyjax.Ambiguity(),
}
# Each method was stopped in a job of its own, at step 40, after one point of its curve.
STOPPED_METHODS = ["counted_q", "learned_q", "top_down", "elr"]
STOPPED_TRAINING = noisyjax.Training(steps=80, batch_size=32, evaluations=2, release="plateau")


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x)


def blobs():
    return noisyjax.Dataset.from_arrays(*make_blobs(300), *make_blobs(60, seed=1))


def stopped_sweep(methods, out):
    grid = noisyjax.Grid(methods=methods, noise=["pair"], noise_levels=[0.3], seeds=[0, 1])
    return noisyjax.run_sweep(blobs(), grid, STOPPED_TRAINING, out=out, progress=False)


def own_sweep(out):
    grid = noisyjax.Grid(methods=["plain"], noise_levels=[0.3], seeds=[0])
    training = noisyjax.Training(steps=20, evaluations=1)
    return noisyjax.run_sweep(blobs(), grid, training, model=Linear(), out=out, save_models=True)


def main(root):
    from noisyjax.engine.checkpoints import Checkpoints, Stopped

    noisyjax.run_sweep(blobs(), **FINISHED, out=root / "finished")
    own_sweep(root / "own_module")
    stopped_sweep(STOPPED_METHODS, root / "uninterrupted")

    x, y = make_blobs(90)
    y[::15] = (y[::15] + 1) % 3
    table = pd.DataFrame(x[:, :3].round(2), columns=list("abc"))
    table.assign(label=np.array(["ant", "bee", "cow"])[y]).to_csv(root / "table.csv", index=False)
    noisyjax.run_audit(root / "table.csv", folds=2, out=root / "audit", save_model=True)
    model = noisyjax.load_model(root / "audit/model.npz")
    np.save(root / "audit_probabilities.npy", model.probabilities(table))

    offer = Checkpoints.offer

    def stop_half_way(self, wave, step, snapshot):
        if step:
            signal.raise_signal(signal.SIGTERM)
        offer(self, wave, step, snapshot)

    Checkpoints.offer = stop_half_way
    for method in STOPPED_METHODS:
        try:
            stopped_sweep([method], root / "interrupted")
        except Stopped:
            continue
    for view in [*root.glob("*/plots"), *root.glob("*/report.html"), *root.glob("*/.*.lock")]:
        shutil.rmtree(view) if view.is_dir() else view.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
