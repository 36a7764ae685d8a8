"""The progress bars of the sweep and the audit."""

import time
from typing import Any, NamedTuple

from tqdm.auto import tqdm

_BAR = "{percentage:3.0f}%|{bar}| {desc}, {elapsed} gone, {remaining} left"
_BAR_OPTIONS: dict[str, Any] = {"bar_format": _BAR, "smoothing": 0, "mininterval": 1}
# A new program stops twice to compile: before its first step, and at its first evaluation.
_PAUSES_PER_PROGRAM = 2
_FEWEST_TIMINGS = 3  # The time left is shown once so many stretches had no such pause.


def progress_bar(description: str, steps: int, shown: bool) -> tqdm:
    """Returns a bar on standard error over so many steps, which shows the time left."""
    return tqdm(desc=description, total=steps, disable=not shown, **_BAR_OPTIONS)


class _Stretch(NamedTuple):
    """Some steps, and their time. That includes whatever else was done since the last ones."""

    seconds: float
    steps: int


class TrainingBar(tqdm):
    """A bar whose time left counts the pauses to compile once for each program, and not by step."""

    def __init__(self, description: str, steps: int, shown: bool, programs: int = 1) -> None:
        self._programs = programs
        self._stretches: list[list[_Stretch]] = []  # For each program that has begun.
        self._last_update = time.monotonic()
        super().__init__(desc=description, total=steps, disable=not shown, **_BAR_OPTIONS)

    def begin_program(self) -> None:
        """Notes that the next steps are those of another program."""
        self._stretches.append([])

    def update(self, n: int = 1) -> None:
        if n > 0:
            now = time.monotonic()
            self._stretches[-1].append(_Stretch(now - self._last_update, n))
            self._last_update = now
        super().update(n)

    @property
    def format_dict(self) -> dict[str, Any]:
        """What tqdm shows. The time left is "?" at first."""
        values = super().format_dict
        seconds = self.seconds_left()
        left = "?" if seconds is None else self.format_interval(seconds)
        values["bar_format"] = _BAR.replace("{remaining}", left)
        return values

    def seconds_left(self) -> float | None:
        """Returns the time for the steps and the programs that are left, if it can be told."""
        if self.n >= self.total:
            return 0
        pauses = []
        steady = []
        for stretches in self._stretches:
            slowest_first = sorted(stretches, reverse=True)
            pauses += slowest_first[:_PAUSES_PER_PROGRAM]
            steady += slowest_first[_PAUSES_PER_PROGRAM:]
        if len(steady) < _FEWEST_TIMINGS:
            return None
        step_seconds = sum(part.seconds for part in steady) / sum(part.steps for part in steady)
        compiling = sum(max(pause.seconds - pause.steps * step_seconds, 0) for pause in pauses)
        programs_begun = sum(len(stretches) > 0 for stretches in self._stretches)
        programs_left = self._programs - programs_begun
        return (self.total - self.n) * step_seconds + programs_left * compiling / programs_begun
