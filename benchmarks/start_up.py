"""The default sweep's time to its first step, beside the time to import JAX, Flax and Optax.

python -m benchmarks.start_up
"""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.peers.contenders import seconds

_ROUNDS = 7
_IMPORTS = "import jax, flax.linen, optax, os; os._exit(0)"
_FIRST_STEP = """
import gc, os, sys
gc.set_threshold(50_000)  # The command does this before its imports.
from noisyjax.cli.main import main
from noisyjax.training.engine.waves import Wave
train_until = Wave.train_until
Wave.train_until = lambda wave, stop: (list(train_until(wave, 1)), os._exit(0))
main(["sweep", *sys.argv[1:]])
"""


def main() -> None:
    """Prints the medians. The first sweep fills a new cache."""
    with tempfile.TemporaryDirectory() as folder:

        def timed(code: str) -> float:
            command = [sys.executable, "-c", code, "--noprogress", f"--out={folder}/sweep"]
            own_cache = os.environ | {"XDG_CACHE_HOME": folder}
            return seconds(lambda: subprocess.run(command, env=own_cache, check=True))

        cold = timed(_FIRST_STEP)
        pairs = [(timed(_IMPORTS), timed(_FIRST_STEP)) for _ in range(_ROUNDS)]
    imports, warm = map(statistics.median, zip(*pairs, strict=True))
    print(f"Imports {imports:.1f} s. First step: cold {cold:.1f} s, warm {warm:.1f} s.")
    print(f"The warm start takes {warm / imports:.2f} times the imports.")


if __name__ == "__main__":
    main()
