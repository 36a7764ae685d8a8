"""One job on several processes. Runs never communicate, so the processes share only a folder."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax

T = TypeVar("T")
_POLL_SECONDS = 0.5


def leads() -> bool:
    """Whether this process writes the files that all share."""
    return jax.process_index() == 0


def my_part(items: Sequence[T]) -> list[T]:
    """This process's items. Each process must pass the same list."""
    return list(items[jax.process_index() :: jax.process_count()])


def wait_until(done: Callable[[], bool], seconds: float = float("inf")) -> bool:
    """Waits for the work of other processes. If one dies, JAX's heartbeat ends this one too."""
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
