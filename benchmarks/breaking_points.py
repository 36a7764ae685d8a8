"""Breaking points from the default noise levels, beside those from a grid of step 0.05.

python -m benchmarks.breaking_points --data=path/to/data
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags, logging

import noisyjax

_STEP = 0.05
_LABEL_COLUMNS = {"letter": "letter", "penguins": "Species"}

FLAGS = flags.FLAGS
flags.DEFINE_string(
    "data", None, "The folder that docs/audit-accuracy.md describes.", required=True
)
flags.DEFINE_list("only", ["mnist_sample", *_LABEL_COLUMNS], "The data sets.")


def _data_sets() -> Iterator[tuple[str, noisyjax.Dataset]]:
    for name in FLAGS.only:
        if name in _LABEL_COLUMNS:
            path = Path(FLAGS.data, "tables", f"{name}.csv")
            yield name, noisyjax.load_dataset(path, clean_column=_LABEL_COLUMNS[name])
        else:
            yield name, noisyjax.load_dataset(name)


def main(_: list[str]) -> None:
    """Prints both breaking points of each default method, and the runs that each sweep took."""
    logging.set_verbosity(logging.WARNING)
    for name, data in _data_sets():
        by_default = noisyjax.run_sweep(data, progress=False)
        highest_level = by_default.table()["noise_level"].max()
        fine_levels = np.arange(0, highest_level + _STEP, _STEP).round(2).clip(max=1)
        fine = noisyjax.run_sweep(data, noisyjax.Grid(noise_levels=[*fine_levels]), progress=False)
        points = {
            title: result.breaking_points().set_index("method")["breaking_point"]
            for title, result in {"default": by_default, "fine": fine}.items()
        }
        print(f"{name}: {len(by_default.runs)} runs, and {len(fine.runs)} on the fine grid")
        print(pd.DataFrame(points).round(3).to_string(), flush=True)


if __name__ == "__main__":
    app.run(main)
