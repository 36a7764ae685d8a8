"""One job on several processes. Runs never communicate, so the processes share only a folder."""

from collections.abc import Sequence
from typing import TypeVar

import jax

Item = TypeVar("Item")


def leads() -> bool:
    """Returns whether this is the process that writes the files that all share."""
    return jax.process_index() == 0


def my_part(items: Sequence[Item]) -> list[Item]:
    """Returns this process's share of the items. Each process must pass the same list."""
    # The items are dealt out in turn, like cards.
    return list(items[jax.process_index() :: jax.process_count()])
