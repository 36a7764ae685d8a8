"""Training several waves at once, each in a thread, while the caller's thread hears of them.

XLA runs the programs of different threads at the same time, and Python's lock is free meanwhile.
"""

import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import jax

from noisyjax.fitting.checkpoints import Stopped
from noisyjax.training.engine.scheduler import Engine

Task = Callable[[Engine], None]

_MOST_CALLS_WAITING = 32  # They may hold trained models, so no task starts while there are more.
_PAUSE_SECONDS = 0.01


def threads_have_my_options() -> bool:
    """Returns whether a new thread would have the same JAX options as this one.

    It would not within a block such as `with jax.debug_nans():`, which holds only in its thread.
    """
    with ThreadPoolExecutor(1) as thread:
        options_there = thread.submit(lambda: jax.config.values).result()
    return options_there == jax.config.values


class Workers:
    """A thread for each engine. They serve one call of `run`."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines = engines
        # What the workers leave for the caller's thread to do. None says that a worker has ended.
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._errors: list[BaseException] = []
        self._abandoned = threading.Event()

    def run(self, tasks: Sequence[Task]) -> None:
        """Has the next free worker do each task. Raises the first error that any of them met."""
        waiting_tasks = iter(tasks)
        with ThreadPoolExecutor(len(self._engines)) as threads:
            try:
                for engine in self._engines:
                    threads.submit(self._work, engine, waiting_tasks)
                self._make_calls()
            finally:
                self._abandoned.set()
        if self._errors:
            raise self._errors[0]

    def call_in_main_thread(self, function: Callable[..., object], *arguments: Any) -> None:
        """Leaves a call for the thread that called `run`, or ends the task of a failed job."""
        if self._abandoned.is_set():
            raise CancelledError
        self._calls.put(functools.partial(function, *arguments))

    def _make_calls(self) -> None:
        working = len(self._engines)
        while working:
            call = self._calls.get()
            if call is None:
                working -= 1
            else:
                call()

    def _work(self, engine: Engine, waiting_tasks: Iterator[Task]) -> None:
        try:
            for task in waiting_tasks:
                while self._calls.qsize() > _MOST_CALLS_WAITING and not self._abandoned.is_set():
                    self._abandoned.wait(_PAUSE_SECONDS)
                if self._errors or self._abandoned.is_set():
                    return
                task(engine)
        except Stopped as stop:  # The other workers see the same signal, and save their work too.
            self._errors.append(stop)
        except BaseException as error:
            self._errors.append(error)
            self._abandoned.set()
        finally:
            self._calls.put(None)
