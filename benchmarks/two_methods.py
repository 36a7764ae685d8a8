"""The time of two methods at one seed, over that of one method at two seeds.

    python -m benchmarks.two_methods

Both are two runs. On two cores the ratio is 1, unless a core idles or a second program costs much.
"""

import os
import subprocess
import sys
import tempfile

from absl import app, flags

from benchmarks.peers.contenders import seconds

FLAGS = flags.FLAGS
flags.DEFINE_integer("rounds", 2, "Turns that each sweep takes. The first finds the cache empty.")
flags.DEFINE_integer("steps", 1000, "Steps in each run.")


def _sweep_seconds(methods: str, seeds: str, cache: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "noisyjax", "sweep", f"--out={out}"]
        command += [f"--methods={methods}", f"--seeds={seeds}", f"--steps={FLAGS.steps}"]
        command += ["--noise_levels=0.2", "--noplots", "--noprogress"]
        settings = os.environ | {"XDG_CACHE_HOME": cache}
        return seconds(lambda: subprocess.check_output(command, env=settings))


def main(_: list[str]) -> None:
    """Prints a line for each round."""
    with tempfile.TemporaryDirectory() as caches:
        for _turn in range(FLAGS.rounds):
            two_methods = _sweep_seconds("plain,gce", seeds="0", cache=f"{caches}/methods")
            two_seeds = _sweep_seconds("plain", seeds="0,1", cache=f"{caches}/seeds")
            print(
                f"Two methods {two_methods:.1f} s, two seeds {two_seeds:.1f} s, "
                f"ratio {two_methods / two_seeds:.2f}.",
                flush=True,
            )


if __name__ == "__main__":
    app.run(main)
