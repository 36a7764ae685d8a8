"""The progress bars of the sweep and the audit."""

import statistics
import time
from typing import Any

from tqdm.auto import tqdm

_BAR = "{percentage:3.0f}%|{bar}| {desc}, {elapsed} gone, {remaining} left"
_BAR_OPTIONS: dict[str, Any] = {"bar_format": _BAR, "smoothing": 0, "mininterval": 1}
# The time left is shown after so many updates, of which most then include no compiling.
_FEWEST_TIMINGS = 5


def progress_bar(description: str, steps: int, shown: bool) -> tqdm:
    """Returns a bar on standard error over so many steps, which shows the time left."""
    return tqdm(desc=description, total=steps, disable=not shown, **_BAR_OPTIONS)


class TrainingBar(tqdm):
    """A bar that goes by the median time of a step, so that a pause to compile does not count."""

    def __init__(self, description: str, steps: int, shown: bool) -> None:
        self._step_seconds: list[float] = []
        self._last_update = time.monotonic()
        super().__init__(desc=description, total=steps, disable=not shown, **_BAR_OPTIONS)

    def update(self, n: int = 1) -> None:
        now = time.monotonic()
        self._step_seconds.append((now - self._last_update) / max(n, 1))
        self._last_update = now
        super().update(n)

    @property
    def format_dict(self) -> dict[str, Any]:
        """What tqdm shows. The time left is "?" at first, and then follows the median step."""
        values = super().format_dict
        if len(self._step_seconds) < _FEWEST_TIMINGS and self.n < self.total:
            values["bar_format"] = _BAR.replace("{remaining}", "?")
        elif self._step_seconds:
            median_seconds = statistics.median(self._step_seconds)
            values["rate"] = 1 / max(median_seconds, 1e-9)
        return values
