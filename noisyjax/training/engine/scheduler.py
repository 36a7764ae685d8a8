"""`Engine`, which holds one job's inputs on its devices and starts waves that fit them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import logging
from jax.sharding import Mesh

from noisyjax.core.inputs import Inputs
from noisyjax.errors import InputError
from noisyjax.training.engine import sizing
from noisyjax.training.engine.feed import BatchSource
from noisyjax.training.engine.lowered import Cache
from noisyjax.training.engine.waves import Resources, Snapshot, Split, Wave
from noisyjax.training.plan import Lane, Plan


class Engine:
    """Puts a job's inputs on some devices, and starts waves there. Threads may share it.

    Args:
        mesh: The devices, from `sizing.choose_devices`.
        inputs: The training rows, and their scaling.
        test: The test rows and their labels, if the runs are scored on any.
        width: The runs per device in a wave. By default it suits the device and its memory.
        cache: Where traced programs are kept between processes.
    """

    def __init__(
        self,
        mesh: Mesh,
        inputs: Inputs,
        test: tuple[Any, np.ndarray] | None,
        width: int | None,
        cache: Cache | None = None,
    ) -> None:
        self._width = width
        self.mesh = mesh
        test_split = None
        if test is not None:
            x_test, y_test = test
            test_split = Split(BatchSource(self.mesh, inputs._replace(x=x_test)), y_test)
        self._resources = Resources(self.mesh, BatchSource(self.mesh, inputs), test_split, cache)

    def wave_size(self, plan: Plan, runs: int) -> int:
        """Returns how many of a group's runs train at once, over all devices."""
        width = self._width
        if width is None:
            width = sizing.choose_width(self.mesh, plan, runs)
        return self.mesh.size * width

    def halved(self, size: int) -> int:
        """Returns the size to go on with, after a wave of this size has run out of memory."""
        width = size // self.mesh.size // 2
        if width == 0:
            raise InputError(
                "One run does not fit in a device's memory. Lower batch_size or image_size. On a "
                "CPU, JAX_NUM_CPU_DEVICES=1 leaves all the memory to one run at a time."
            )
        logging.warning("A wave ran out of memory. Going on with wave_width %d.", width)
        return self.mesh.size * width

    def start(
        self, plan: Plan, lanes: Sequence[Lane], size: int, snapshots: Sequence[Snapshot] = ()
    ) -> Wave:
        """Returns a wave of `size` lanes. Any beyond the given ones are padding."""
        return Wave(self._resources, plan, lanes, size, snapshots)


def engines_on(
    meshes: Sequence[Mesh],
    inputs: Inputs,
    test: tuple[Any, np.ndarray] | None,
    width: int | None,
    cache: Cache | None = None,
) -> list[Engine]:
    """Returns an engine for each mesh. Equal meshes get the same one, with one copy of the data."""
    engine_of = {mesh: Engine(mesh, inputs, test, width, cache) for mesh in set(meshes)}
    return [engine_of[mesh] for mesh in meshes]
