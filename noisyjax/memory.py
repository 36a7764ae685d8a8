"""How much more memory this process may take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from noisyjax.errors import InputError

MAX_BYTES = 8 * 2**30
_ADVICE_TO_STREAM = "save the numbers with numpy.savez, from which they stream"

# Linux limits the memory of a container or a batch job through control groups.
_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


class _GroupFiles(NamedTuple):
    """The names that one version of control groups uses in a group's folder."""

    limit: str
    usage: str
    cache_entries: tuple[str, str]  # In memory.stat: the file cache, which the system can free.


_VERSION_1 = _GroupFiles(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_VERSION_2 = _GroupFiles("memory.max", "memory.current", ("active_file", "inactive_file"))


def check_size(what: str, size: float, copies: float = 1, advice: str = _ADVICE_TO_STREAM) -> None:
    """Refuses a `size` above `MAX_BYTES`, or one that does not fit `copies` times in memory.

    `size` is in bytes. A reader takes it from the file's header, and calls this before it reads.
    """
    if size > MAX_BYTES:
        capitalised_advice = advice[0].upper() + advice[1:]
        raise InputError(
            f"{what} takes {size / 2**30:,.1f} GiB in memory, past the limit of "
            f"{MAX_BYTES // 2**30} GiB. {capitalised_advice}."
        )
    free = available_bytes()
    if size * copies > free:
        raise InputError(
            f"{what} needs about {size * copies / 2**30:,.1f} GiB of memory, but only "
            f"{free / 2**30:,.1f} GiB are free. Allow the job more, or {advice}."
        )


def check_images(name: str, side: int, size: float) -> None:
    """Refuses images of `size` bytes unless they fit in memory twice, as training copies them."""
    check_size(f"{name} at {side} pixels", size, copies=2, advice="choose a smaller image_size")


def available_bytes() -> int:
    """Returns the machine's free memory, or less if a control group's limit leaves less."""
    free = psutil.virtual_memory().available
    for room in _room_in_control_groups():
        free = min(free, room)
    return max(free, 0)


def _room_in_control_groups() -> Iterator[int]:
    """Yields the bytes left under each limit on this process's group, or on a group above it."""
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        # A line is like "0::/job" in version 2, and like "4:memory:/job" in version 1.
        _, controllers, group_name = line.split(":", 2)
        if not controllers:
            root = _GROUPS
            files = _VERSION_2
        elif "memory" in controllers.split(","):
            root = _GROUPS / "memory"
            files = _VERSION_1
        else:
            continue
        innermost = Path(group_name.lstrip("/"))
        for group in (innermost, *innermost.parents):
            with contextlib.suppress(OSError, ValueError):  # No such group, or the limit is "max".
                yield _room(root / group, files)


def _room(group: Path, files: _GroupFiles) -> int:
    """Returns the bytes left under one group's limit. Its file cache counts as free."""
    limit = int((group / files.limit).read_text())
    usage = int((group / files.usage).read_text())
    lines = (group / "memory.stat").read_text().splitlines()  # Such as "active_file 4096".
    statistics = dict(line.split() for line in lines)
    cache = sum(int(statistics.get(entry, 0)) for entry in files.cache_entries)
    return limit - usage + cache
