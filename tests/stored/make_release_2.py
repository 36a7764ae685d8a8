"""How `release_2/` was written, by the code of commit 5ce3c92. Never run it on later code."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import noisyjax
from tests.synthetic import make_blobs, make_pictures

SWEEP = {
    "grid": noisyjax.Grid(
        methods=["plain", "counted_q", "learned_q"], noise_levels=[0.3], seeds=[0]
    ),
    "training": noisyjax.Training(steps=30, evaluations=2, batch_size=32),
    "model": "small_cnn",
    "save_models": True,
}


def pictures():
    return noisyjax.Dataset.from_arrays(*make_pictures(), *make_pictures(30, seed=1))


def main(root):
    os.chdir(root)
    noisyjax.run_sweep(pictures(), **SWEEP, out="sweep", plots=False)
    x, y = make_blobs(90)
    y[::15] = (y[::15] + 1) % 3
    table = pd.DataFrame(x[:, :3].round(2), columns=list("abc")).assign(
        caseId=[f"c{n}" for n in range(90)],
        colour=["red", "blue", None] * 30,
        seen=pd.date_range("2024-01-01", periods=90, freq="7h", tz="Asia/Tokyo"),
        label=np.array(["ant", "bee", "cow"])[y],
    )
    table.to_csv("table.csv", index=False)
    sample = noisyjax.run_audit("table.csv", folds=2, out="audit").to_verify.head(20)
    sample.assign(label=table["label"][sample.index]).to_csv("verified.csv", index=False)
    noisyjax.run_audit("table.csv", folds=2, out="audit", verified="verified.csv", save_model=True)
    p = noisyjax.load_model("audit/model.npz").predict_proba(pd.read_csv("table.csv"))
    np.save("audit_probabilities.npy", p)
    for view in [*Path().glob("*/plots"), *Path().glob("*/report.html"), *Path().glob("*/.*.lock")]:
        shutil.rmtree(view) if view.is_dir() else view.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
