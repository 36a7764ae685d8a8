"""One job on several processes. Runs never communicate, so the processes share only a folder."""

from collections.abc import Sequence
from typing import TypeVar

import jax

T = TypeVar("T")


def leads() -> bool:
    """Whether this process writes the files that all share."""
    return jax.process_index() == 0


def my_part(items: Sequence[T]) -> list[T]:
    """This process's items. Each process must pass the same list."""
    return list(items[jax.process_index() :: jax.process_count()])
