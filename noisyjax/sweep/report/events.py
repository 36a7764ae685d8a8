"""Each run's curve as TensorBoard's event files."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from noisyjax.sweep.grid import RunSpec


def scalars(point: Mapping[str, Any]) -> tuple[int, dict[str, float]]:
    """The step of one point of a curve, and those of its values that are numbers."""
    numbers = {k: float(v) for k, v in point.items() if np.ndim(v) == 0 and not np.isnan(v)}
    return int(numbers.pop("step")), numbers


def event_folder(out: Path, spec: RunSpec, run_id: str) -> Path:
    """TensorBoard lists a run under this folder's name."""
    name = f"{spec.method}-{Path(spec.noise).stem}{spec.noise_level:g}-seed{spec.seed}-{run_id[:8]}"
    return out / "tensorboard" / re.sub(r"[^\w.-]+", "_", name)


def write_events(folder: Path, points: Iterable[tuple[int, Mapping[str, float]]]) -> None:
    """Adds the metrics of these steps, in a file of their own."""
    from tensorboardX import SummaryWriter

    points = list(points)
    with SummaryWriter(str(folder), filename_suffix=f".{points[0][0]:09}") as writer:
        for step, metrics in points:
            for name, value in metrics.items():
                writer.add_scalar(name, value, step)
