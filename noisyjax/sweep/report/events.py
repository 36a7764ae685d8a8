"""Each run's curve as TensorBoard's event files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.sweep.grid import RunSpec

Point = tuple[int, dict[str, float]]  # A step, and the scores at that step.


def step_and_scalars(values: Mapping[str, Any]) -> Point:
    """Returns one evaluation of a curve as a point, without its arrays and its NaNs."""
    scalars = {}
    for name, value in values.items():
        is_scalar_score = name != "step" and np.ndim(value) == 0
        if is_scalar_score and not np.isnan(value):
            scalars[name] = float(value)
    return int(values["step"]), scalars


def points_of(curve: Mapping[str, np.ndarray]) -> list[Point]:
    """Returns a point for each evaluation of a curve."""
    points = []
    for evaluation in range(len(curve["step"])):
        values = {name: array[evaluation] for name, array in curve.items()}
        points.append(step_and_scalars(values))
    return points


def event_folder(out: Path, spec: RunSpec, run_id: str) -> Path:
    """Returns the folder of a run's events. TensorBoard lists the run under that folder's name."""
    noise = Path(spec.noise).stem  # The noise may be the path of a matrix.
    name = f"{spec.method}-{noise}{spec.noise_level:g}-seed{spec.seed}-{run_id[:8]}"
    safe_name = re.sub(r"[^\w.-]+", "_", name)  # "gce #2" becomes "gce_2".
    return out / "tensorboard" / safe_name


def write_events(folder: Path, points: Sequence[Point]) -> None:
    """Adds these points to the folder, in a new file that is named after their first step."""
    from tensorboardX import SummaryWriter  # It is slow to import, and seldom needed.

    first_step, _ = points[0]
    with SummaryWriter(str(folder), filename_suffix=f".{first_step:09}") as writer:
        for step, scalars in points:
            for name, value in scalars.items():
                writer.add_scalar(name, value, step)
