"""`Engine`, which holds one job's inputs on its devices and starts waves that fit them."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
from absl import logging

from noisyjax.core.inputs import Inputs
from noisyjax.errors import InputError
from noisyjax.training.engine import sizing
from noisyjax.training.engine.feed import BatchSource
from noisyjax.training.engine.lowered import Cache
from noisyjax.training.engine.waves import Resources, Snapshot, Split, Wave
from noisyjax.training.plan import Lane, Plan


class Engine:
    """Chooses the devices for a job, and puts its inputs on them.

    Args:
        inputs: The training rows, and their scaling.
        test: The test rows and their labels, if the runs are scored on any.
        groups: The runs of each plan.
        width: The runs per device in a wave. By default it suits the device and its memory.
        cache: Where traced programs and timings are kept between processes.
    """

    def __init__(
        self,
        inputs: Inputs,
        test: tuple[Any, np.ndarray] | None,
        groups: Mapping[Plan, Sized],
        width: int | None,
        cache: Cache | None = None,
    ) -> None:
        self._width = width
        self.mesh = sizing.check_memory(groups, width)
        test_split = None
        if test is not None:
            x_test, y_test = test
            test_split = Split(BatchSource(self.mesh, inputs._replace(x=x_test)), y_test)
        self._resources = Resources(self.mesh, BatchSource(self.mesh, inputs), test_split, cache)

    def wave_size(self, plan: Plan, runs: int) -> int:
        """Returns how many of a group's runs train at once, over all devices."""
        width = self._width
        if width is None:
            width = sizing.choose_width(self.mesh, runs, sizing.run_bytes(plan))
        return self.mesh.size * width

    def halved(self, size: int) -> int:
        """Returns the size to go on with, after a wave of this size has run out of memory."""
        width = size // self.mesh.size // 2
        if width == 0:
            raise InputError(
                "One run does not fit in a device's memory. Lower batch_size or image_size."
            )
        logging.warning("A wave ran out of memory. Going on with wave_width %d.", width)
        return self.mesh.size * width

    def start(
        self, plan: Plan, lanes: Sequence[Lane], size: int, snapshots: Sequence[Snapshot] = ()
    ) -> Wave:
        """Returns a wave of `size` lanes. Any beyond the given ones are padding."""
        return Wave(self._resources, plan, lanes, size, snapshots)
