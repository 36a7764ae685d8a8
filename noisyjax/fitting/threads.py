"""Training several waves at once, each in a thread. The caller's thread runs their callbacks.

XLA runs the programs of different threads at the same time, and holds no GIL while it does.
"""

import collections
import functools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from absl import logging

from noisyjax.fitting.checkpoints import Stopped
from noisyjax.training.engine.scheduler import Engine

_Work = Callable[[Engine], None]

_CALLS_PER_WORKER = 6  # About two evaluations' worth.
_PAUSE_SECONDS = 0.01


class Cancelled(BaseException):
    """Ends a task whose job has failed elsewhere. A user's `except Exception` does not catch it."""


def threads_have_my_options() -> bool:
    """Returns whether a new thread would have the same JAX options as this one.

    It would not within a block such as `with jax.debug_nans():`, which holds only in its thread.
    """
    with ThreadPoolExecutor(1) as thread:
        options_there = thread.submit(lambda: jax.config.values).result()
    return options_there == jax.config.values


class Workers:
    """A thread for each entry of a list of engines, in which one engine may stand many times.

    They serve one call of `run`.
    """

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines = engines
        self._tasks: queue.SimpleQueue[_Work] = queue.SimpleQueue()
        # What the workers leave for the caller's thread to do. None says that a worker has ended.
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        # The queued calls that keep finished work, which are made even after an error.
        self._deliveries: collections.deque[Callable[[], object]] = collections.deque()
        self._errors: list[BaseException] = []
        self._stop: Stopped | None = None
        self._cancelled = threading.Event()

    def run(self, tasks: Sequence[_Work]) -> None:
        """Has the next free worker do each task. Raises the first error that any of them met."""
        for task in tasks:
            self._tasks.put(task)
        threads = ThreadPoolExecutor(len(self._engines))
        try:
            for engine in self._engines:
                threads.submit(self._work, engine)
            self._make_calls()
        finally:
            # If a callback has raised, the workers still run, and some may have finished a wave.
            self._cancelled.set()
            threads.shutdown()
            while self._deliveries:
                try:
                    self._make_next_delivery()
                except Exception as error:  # The first error is the one to raise.
                    logging.warning("Some finished runs could not be stored: %s", error)
        if self._errors:
            raise self._errors[0]
        if self._stop is not None:
            raise self._stop

    def call_back(self, function: Callable[..., object], *arguments: Any) -> None:
        """Queues a call for the thread that called `run`, and returns at once."""
        self._calls.put(functools.partial(function, *arguments))

    def deliver(self, function: Callable[..., object], *arguments: Any) -> None:
        """Queues a call as `call_back` does. It is made even if an earlier callback raises."""
        self._deliveries.append(functools.partial(function, *arguments))
        self.call_back(self._make_next_delivery)

    def keep_pace(self) -> None:
        """Waits until few calls are queued. Raises `Cancelled` if a task or a call has failed.

        A long queue would hold many trained models, and delay the end after a signal.
        """
        most_calls = _CALLS_PER_WORKER * len(self._engines)
        while self._calls.qsize() > most_calls and not self._cancelled.is_set():
            self._cancelled.wait(_PAUSE_SECONDS)
        if self._cancelled.is_set():
            raise Cancelled

    def _make_calls(self) -> None:
        working = len(self._engines)
        while working:
            call = self._calls.get()
            if call is None:
                working -= 1
            else:
                call()

    def _make_next_delivery(self) -> None:
        call = self._deliveries.popleft()
        call()

    def _work(self, engine: Engine) -> None:
        try:
            while self._stop is None:
                self.keep_pace()
                try:
                    task = self._tasks.get_nowait()
                except queue.Empty:
                    return
                task(engine)
        except Cancelled:
            return
        except Stopped as stop:  # The other workers see the same signal, and save their work too.
            self._stop = stop
        except BaseException as error:
            self._errors.append(error)
            self._cancelled.set()
        finally:
            self._calls.put(None)
