"""Sparing CPython the memory that it maps and unmaps while JAX traces, a tenth of the tests' time.

CPython keeps its frames in chunks of 16 kB, and frees a chunk whenever the calls return out of it.
Tracing is deep, and crosses those borders all the time. Under one huge frame, it has room enough.
"""

import functools

_SLOTS = 2**16  # The chunk is rounded up to twice this, and later frames get the other half.


def with_room(function):
    """Returns the same function, which runs under a huge frame."""

    def call(*arguments, **keywords):
        return function(*arguments, **keywords)

    call.__code__ = call.__code__.replace(co_stacksize=_SLOTS)
    return functools.wraps(function)(call)
