"""Splitting each group of runs into waves that fit the devices."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import TypeVar

import jax
import numpy as np
from absl import logging

from noisyjax.core.inputs import Inputs
from noisyjax.data.streamed import Stored
from noisyjax.errors import InputError
from noisyjax.fitting.checkpoints import Checkpoints
from noisyjax.training.engine import sizing
from noisyjax.training.engine.feed import BatchSource
from noisyjax.training.engine.waves import Shared, Wave
from noisyjax.training.step import Lane, Plan

Item = TypeVar("Item")
Result = TypeVar("Result")


class Engine:
    """Holds one job's inputs on its devices, and starts waves on them."""

    def __init__(
        self,
        inputs: Inputs,
        test: tuple[Stored, np.ndarray] | None,
        groups: Mapping[Plan, Sized],
        width: int | None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        """`groups` holds the runs of each plan. `width`, runs per device, overrides the choice."""
        self._shape, self._width = inputs.x.shape[1:], width
        self.mesh = mesh = sizing.check_memory(groups, self._shape, width)
        scoring = test and (BatchSource(mesh, inputs._replace(x=test[0])), test[1])
        self._shared = Shared(mesh, BatchSource(mesh, inputs), scoring, checkpoints)

    def wave_size(self, plan: Plan, runs: int) -> int:
        """How many of a group's runs train at once, over all devices."""
        size = sizing.run_bytes(plan, self._shape)
        return self.mesh.size * (self._width or sizing.choose_width(self.mesh, runs, size))

    def start(self, plan: Plan, lanes: Sequence[Lane], size: int) -> Wave:
        """A wave of `size` lanes, those beyond the given ones being padding."""
        return Wave(self._shared, plan, lanes, size)

    def in_waves(
        self, plan: Plan, items: Sequence[Item], work: Callable[[Sequence[Item], int], list[Result]]
    ) -> Iterator[list[Result]]:
        """Yields `work(some items, wave size)` for all items. A wave that overflows is halved.

        `work` gives a result for each item, or only for the first few. The rest come again.
        """
        size, start = self.wave_size(plan, len(items)), 0
        while start < len(items):
            try:
                result = work(items[start : start + size], size)
            except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
                if not sizing.is_out_of_memory(error):
                    raise
                width = size // self.mesh.size // 2
                if width == 0:
                    raise InputError(
                        "One run does not fit in a device's memory. Lower batch_size or image_size."
                    ) from error
                logging.warning("A wave ran out of memory. Going on with wave_width %d.", width)
                size = width * self.mesh.size
            else:
                start += len(result)
                yield result
