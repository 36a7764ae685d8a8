"""The settings of a job that change how it runs, and none of its results."""

from typing import NamedTuple

from noisyjax.devices import local_devices
from noisyjax.errors import check_float, check_int


class ExecutionOptions(NamedTuple):
    """They are described at `run_sweep`."""

    wave_width: int | None = None
    checkpoint_seconds: float = 60
    progress: bool = False

    @classmethod
    def checked(
        cls, wave_width: int | None, checkpoint_seconds: float, progress: bool
    ) -> "ExecutionOptions":
        """Also asks for the devices. Call it first, since the first JAX operation fixes those."""
        local_devices()
        width = None if wave_width is None else check_int("wave_width", wave_width, 1, 4096)
        return cls(width, check_float("checkpoint_seconds", checkpoint_seconds, 0), progress)
