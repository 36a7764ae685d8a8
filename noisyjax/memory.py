"""How much more memory this process may take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from noisyjax.errors import InputError

MAX_BYTES = 8 * 2**30
_STREAM = "save the numbers with numpy.savez, from which they stream"
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of Linux's control groups: the limit, the usage, and its reclaimable part.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_V2 = ("memory.max", "memory.current", "")


def check_size(what: str, size: float, copies: float = 1, advice: str = _STREAM) -> None:
    """Refuses data that is past the limit, or of which so many copies would not fit in memory.

    Readers call it with a header's figure, before reading.
    """
    if size > MAX_BYTES:
        raise InputError(
            f"{what} takes {size / 2**30:,.1f} GiB in memory, past the limit of "
            f"{MAX_BYTES // 2**30} GiB. {advice[0].upper()}{advice[1:]}."
        )
    if size * copies > (free := available_bytes()):
        raise InputError(
            f"{what} needs about {size * copies / 2**30:,.1f} GiB of memory, but only "
            f"{free / 2**30:,.1f} GiB are free. Allow the job more, or {advice}."
        )


def check_images(name: str, side: int, size: float) -> None:
    """`size` is that of all splits. Training takes a second copy of the rows that it is given."""
    check_size(f"{name} at {side} pixels", size, 2, "choose a smaller image_size")


def available_bytes() -> int:
    """The machine's free memory, or what a container's or a batch job's limit leaves of it."""
    return max(min([psutil.virtual_memory().available, *_room_in_control_groups()]), 0)


def _room_in_control_groups() -> Iterator[int]:
    """A limit may be set on the process's own group, or on any group above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, files = (_GROUPS / "memory", _V1) if controllers else (_GROUPS, _V2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No such group, or no limit: "max".
                yield _room(root / group, *files)


def _room(group: Path, limit: str, usage: str, prefix: str) -> int:
    room = int((group / limit).read_text()) - int((group / usage).read_text())
    stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return room + sum(int(stats.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
