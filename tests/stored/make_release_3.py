"""How `release_3/` was written, by the code of commit 09b2652. Never run it on later code."""

import contextlib
import dataclasses
import os
import signal
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pandas as pd

import noisyjax
from tests.synthetic import make_blobs, make_pictures, make_prices


def classes():
    """Twenty random rows, one of them passed over, two chosen ones and a skipped one."""
    x, truth = make_blobs(90)
    names = np.array(["ant", "bee", "cow"])
    given = np.where(np.arange(90) % 6 == 0, (truth + 1) % 3, truth)
    table = pd.DataFrame(x[:, :3].round(2), columns=list("abc"))
    table.assign(id=[f"c{n}" for n in range(90)], label=names[given]).to_csv(
        "table.csv", index=False
    )
    sample = noisyjax.run_audit("table.csv", folds=2, out="audit").to_verify
    checked = sample.head(23).assign(label=names[truth[sample.index[:23]]])
    checked["sample"] = ["random"] * 20 + ["chosen", "chosen", "skipped"]
    checked.loc[checked.index[[3, 22]], "label"] = None
    checked.to_csv("verified.csv", index=False)
    noisyjax.run_audit("table.csv", folds=2, out="audit", verified="verified.csv", save_model=True)
    p = noisyjax.load_model("audit/model.npz").predict_proba(pd.read_csv("table.csv"))
    np.save("audit_probabilities.npy", p)


def per_cents():
    """That release read 64.03% as 0.6403000000000001 or the like."""
    x, expected, truth, given = make_prices(60)
    table = pd.DataFrame({"x": x[:, 0], "label": [f"{value}%" for value in given]})
    table.to_csv("shares.csv", index=False)
    np.save("shares.npy", expected / 100)
    rows = np.arange(10, 40)
    checked = pd.DataFrame({"id": rows, "label": [f"{truth[row]}%" for row in rows]})
    verified = checked.assign(sample="chosen")
    noisyjax.run_audit("shares.csv", probabilities="shares.npy", verified=verified, out="shares")


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x)


@dataclasses.dataclass(frozen=True)
class Scaled(noisyjax.Method):
    """Cross-entropy on logits that are divided by a temperature."""

    temperature: float = 2.0

    def loss(self, logits, labels):
        log_p = jax.nn.log_softmax(logits / self.temperature)
        return -(log_p * jax.nn.one_hot(labels, logits.shape[-1])).sum(-1)


def blobs():
    return noisyjax.Dataset.from_arrays(*make_blobs(300), *make_blobs(60, seed=1))


def pictures():
    return noisyjax.Dataset.from_arrays(*make_pictures(), *make_pictures(30, seed=1))


def finished_sweep(out, **options):
    """Built-in methods on a built-in CNN, with a crop, which has a revision of its own."""
    grid = noisyjax.Grid(methods=["plain", "posterior_q"], noise_levels=[0.3], seeds=[0])
    training = noisyjax.Training(steps=20, batch_size=32, evaluations=2, crop=1)
    return noisyjax.run_sweep(pictures(), grid, training, out=out, save_models=True, **options)


def own_sweep(out, **options):
    """A user's own method on a user's own module. Both are known by hashes of their programs."""
    grid = noisyjax.Grid(methods=[Scaled()], noise_levels=[0.3], seeds=[0])
    training = noisyjax.Training(steps=20, evaluations=1, learning_rate=0.05)
    options |= {"model": Linear(), "save_models": True}
    return noisyjax.run_sweep(blobs(), grid, training, out=out, **options)


def stoppable_sweep(out, method="posterior_q", **options):
    grid = noisyjax.Grid(methods=[method], noise=["pair"], noise_levels=[0.3], seeds=[0])
    training = noisyjax.Training(steps=80, batch_size=32, evaluations=4)
    return noisyjax.run_sweep(blobs(), grid, training, out=out, **options)


def sweeps():
    finished_sweep("sweep", plots=False)
    own_sweep("own_sweep", plots=False)


def stopped_sweeps():
    """Two are stopped by a signal at step 40. The second of them is also run to its end."""

    def stop_half_way(spec, step, metrics):
        if step == 40:
            signal.raise_signal(signal.SIGTERM)

    with contextlib.suppress(KeyboardInterrupt):
        stoppable_sweep("interrupted", plots=False, on_evaluation=stop_half_way)
    with contextlib.suppress(KeyboardInterrupt):
        stoppable_sweep("interrupted_elr", "elr", plots=False, on_evaluation=stop_half_way)
    stoppable_sweep("uninterrupted_elr", "elr", plots=False)


def main(root, parts):
    """Writes the named parts, or all of them."""
    os.chdir(root)
    for write in (classes, per_cents, sweeps, stopped_sweeps):
        if not parts or write.__name__ in parts:
            write()
    for view in [*Path().glob("*/report.html"), *Path().glob("*/.*.lock")]:
        view.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
