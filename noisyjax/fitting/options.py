"""The settings of a job that change how it runs, and none of its results."""

from typing import NamedTuple

from noisyjax.devices import local_devices
from noisyjax.errors import check_float, check_int


class ExecutionOptions(NamedTuple):
    """How wide a job's waves are, how often it saves, and whether it shows its progress."""

    wave_width: int | None = None  # Runs per device at a time. None lets the engine choose.
    checkpoint_seconds: float = 60
    progress: bool = False

    @classmethod
    def checked(
        cls, wave_width: int | None, checkpoint_seconds: float, progress: bool
    ) -> "ExecutionOptions":
        """Checks the options, and asks JAX for a device for each core.

        Call it first in a job, because JAX's first operation fixes the devices.
        """
        local_devices()
        if wave_width is not None:
            wave_width = check_int("wave_width", wave_width, 1, 4096)
        checkpoint_seconds = check_float("checkpoint_seconds", checkpoint_seconds, 0)
        return cls(wave_width, checkpoint_seconds, progress)
