"""The progress bar of both jobs."""

import statistics
import time
from typing import Any

from tqdm.auto import tqdm

_BAR = "{percentage:3.0f}%|{bar}| {desc}, {elapsed} gone, {remaining} left"
_LOOK: dict[str, Any] = {"bar_format": _BAR, "smoothing": 0, "mininterval": 1}
_FEWEST_PACES = 5  # So that most of them hold no compilation.


def progress_bar(description: str, steps: int, shown: bool) -> tqdm:
    """A bar on standard error over so many steps, with the time left."""
    return tqdm(desc=description, total=steps, disable=not shown, **_LOOK)


class TrainingBar(tqdm):
    """A bar whose time left goes by the median pace, so a pause to compile does not count."""

    def __init__(self, description: str, steps: int, shown: bool) -> None:
        self._paces: list[float] = []
        self._since = time.monotonic()
        super().__init__(desc=description, total=steps, disable=not shown, **_LOOK)

    def update(self, n: int = 1) -> None:
        now = time.monotonic()
        self._paces.append((now - self._since) / max(n, 1))
        self._since = now
        super().update(n)

    @property
    def format_dict(self) -> dict[str, Any]:
        if len(self._paces) < _FEWEST_PACES and self.n < self.total:
            return super().format_dict | {"bar_format": _BAR.replace("{remaining}", "?")}
        return super().format_dict | {"rate": 1 / max(statistics.median(self._paces or [1]), 1e-9)}
