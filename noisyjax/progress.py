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

    def __init__(
        self, runs: int, steps: int, shown: bool, programs: int = 1, is_estimate: bool = False
    ) -> None:
        """Opens the bar.

        Args:
            runs: The number of runs to train.
            steps: The sum of their steps.
            shown: Whether to draw the bar.
            programs: The number of programs that they need.
            is_estimate: Whether the number of runs is only expected, which shows as "~24".
        """
        self._runs = runs
        self._finished_runs = 0
        self._is_estimate = is_estimate
        self._programs = programs
        self._programs_begun = 0
        self._stretches: list[_Stretch] = []
        self._last_update = time.monotonic()
        super().__init__(total=steps, disable=not shown, **_BAR_OPTIONS)

    def set_goal(self, runs: int, steps: int, is_estimate: bool) -> None:
        """Changes the numbers of runs and of steps at which the bar is full."""
        self._runs = runs
        self.total = steps
        self._is_estimate = is_estimate

    def finish_runs(self, count: int) -> None:
        """Notes that so many more runs have ended."""
        self._finished_runs += count

    def begin_program(self) -> None:
        """Notes that another program is about to compile."""
        self._programs_begun += 1

    def skip(self, steps: int) -> None:
        """Counts the steps that a checkpoint already holds. They say nothing of the speed."""
        super().update(steps)

    def update(self, n: int = 1) -> None:
        if n > 0:
            now = time.monotonic()
            self._stretches.append(_Stretch(now - self._last_update, n))
            self._last_update = now
        super().update(n)

    @property
    def format_dict(self) -> dict[str, Any]:
        """What tqdm shows. The time left is "?" at first."""
        values = super().format_dict
        seconds = self.seconds_left()
        left = "?" if seconds is None else self.format_interval(seconds)
        about = "~" if self._is_estimate else ""
        values["prefix"] = f"{self._finished_runs}/{about}{self._runs} runs"
        values["bar_format"] = _BAR.replace("{remaining}", left)
        return values

    def seconds_left(self) -> float | None:
        """Returns the time for the steps and the programs that are left, if it can be told."""
        steps_done = self.n  # This is tqdm's counter.
        if steps_done >= self.total:
            return 0
        # The slowest stretches are taken to be those that paused to compile.
        programs_begun = self._programs_begun
        slowest_first = sorted(self._stretches, reverse=True)
        pauses = slowest_first[: _PAUSES_PER_PROGRAM * programs_begun]
        steady = slowest_first[len(pauses) :]
        if len(steady) < _FEWEST_TIMINGS:
            return None
        steady_seconds = sum(stretch.seconds for stretch in steady)
        steady_steps = sum(stretch.steps for stretch in steady)
        seconds_per_step = steady_seconds / steady_steps

        compile_seconds_so_far = 0.0
        for pause in pauses:
            seconds_in_steps = pause.steps * seconds_per_step
            compile_seconds_so_far += max(pause.seconds - seconds_in_steps, 0)

        steps_left = self.total - steps_done
        programs_left = max(self._programs - programs_begun, 0)  # One may begin a second time.
        compile_seconds_left = programs_left * compile_seconds_so_far / programs_begun
        return steps_left * seconds_per_step + compile_seconds_left
