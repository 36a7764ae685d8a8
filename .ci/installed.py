"""Tries the installed package, and prints the rows that an audit flags.

Those must not depend on the versions installed. With --with_sweep, it also tries the console
command, the fast layers and an NNX model.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import noisyjax


def try_the_command(folder: Path) -> None:
    """The console command must work beside a user's own package called `experiments`."""
    (folder / "experiments").mkdir()
    (folder / "experiments/__init__.py").touch()
    out = folder / "out"
    program = Path(sys.executable).with_name("noisyjax")
    flags = ["--methods=counted_q", "--noise_levels=0,0.9", "--seeds=0", "--steps=100"]
    command = [program, "sweep", *flags, "--noprogress", f"--out={out}"]
    subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
    assert noisyjax.load_results(out).breaking_points()["breaking_point"].notna().all()
    assert (out / "plots/accuracy.png").exists()


def try_an_nnx_model(x: np.ndarray, y: np.ndarray) -> None:
    from flax import nnx

    [run] = noisyjax.run_sweep(
        noisyjax.Dataset.from_arrays(x, y),
        noisyjax.Grid(methods=["plain"], noise_levels=[0.2], seeds=[0]),
        noisyjax.Training(learning_rate=0.02),
        model=lambda rngs: nnx.Linear(8, 3, rngs=rngs),
        progress=False,
    ).runs
    assert run.test_accuracy > 0.95


random = np.random.default_rng(0)
y = random.integers(3, size=600)
x = 5 * np.eye(3, 8)[y] + random.normal(size=(600, 8))
noisy_y = np.where(random.random(600) < 0.1, (y + 1) % 3, y)

labels = noisyjax.run_audit(x, noisy_y, progress=False).labels
assert labels["flagged"].sum() > 40
print(*sorted(labels.query("flagged == 1").index), sep="\n")

if "--with_sweep" in sys.argv:
    try_an_nnx_model(x, y)
    with tempfile.TemporaryDirectory() as folder:
        try_the_command(Path(folder))
