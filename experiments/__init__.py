"""Command-line mains and their named presets. All flags live here."""

import gc
import os
import signal
import sys


def stop_at_once(number: int, _: object) -> None:
    """Ends a command that is still importing. A KeyboardInterrupt there would show a traceback."""
    os.write(2, b"Stopped.\n")
    os._exit(128 + number)


# While Python looks for the module of `python -m`, the first argument is "-m".
_IS_COMMAND = sys.argv[:1] == ["-m"] and any(
    word.removeprefix("-m").startswith(f"{__name__}.") for word in sys.orig_argv
)
if _IS_COMMAND and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, stop_at_once)
if _IS_COMMAND:
    gc.set_threshold(50_000)  # Importing and tracing make many objects, and little garbage.
