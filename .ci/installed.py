"""Tries the installed package: a sweep on the fast layers, an NNX model, and an audit.

It prints the rows that the audit flags, which must not depend on the versions installed.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from flax import nnx

import noisyjax

with tempfile.TemporaryDirectory() as folder:
    # The console command must work beside a user's own package of this name.
    Path(folder, "experiments").mkdir()
    Path(folder, "experiments/__init__.py").touch()
    out = Path(folder, "out")
    program = Path(sys.executable).with_name("noisyjax")
    flags = ["--methods=counted_q", "--noise_levels=0,0.9", "--seeds=0", "--steps=100"]
    command = [program, "sweep", *flags, "--noprogress", f"--out={out}"]
    subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
    assert noisyjax.load_results(out).breaking_points()["breaking_point"].notna().all()
    assert (out / "plots/accuracy.png").exists()

random = np.random.default_rng(0)
y = random.integers(3, size=600)
x = 5 * np.eye(3, 8)[y] + random.normal(size=(600, 8))
[run] = noisyjax.run_sweep(
    noisyjax.Dataset.from_arrays(x, y),
    noisyjax.Grid(methods=["plain"], noise_levels=[0.2], seeds=[0]),
    noisyjax.Training(learning_rate=0.02),
    model=lambda rngs: nnx.Linear(8, 3, rngs=rngs),
    progress=False,
).runs
assert run.test_accuracy > 0.95

noisy_labels = np.where(random.random(600) < 0.1, (y + 1) % 3, y)
audited = noisyjax.run_audit(x, noisy_labels, progress=False).labels
assert audited["flagged"].sum() > 40
for row in sorted(audited.query("flagged == 1").index):
    print(row)
