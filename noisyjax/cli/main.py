"""The `noisyjax` command, which picks one of the subcommands and runs it.

This module imports nothing heavy, so that `noisyjax --help` and `--version` answer at once.
"""

import contextlib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence

from noisyjax.errors import InputError, check_choice
from noisyjax.version import __version__

# Each name is a module of this package, which defines a `COMMAND`.
COMMANDS = {
    "sweep": "Measure how accuracy falls as label noise grows, for several methods.",
    "audit": "Find the labels of your data that are probably wrong.",
    "review": "Check those labels in your browser, and write a corrected copy.",
    "predict": "Label new data with a model that an audit or a sweep saved.",
}

_HELP_FLAGS = {"-h", "-?", "-help", "--help", "--helpshort", "--helpfull"}

# Tracing makes many objects and little garbage, so the collector should run rarely.
_ALLOCATIONS_PER_COLLECTION = 50_000


def main(words: Sequence[str] | None = None) -> None:
    """Runs the subcommand that the first word names, with the other words as its flags.

    Args:
        words: The command line after `noisyjax`. By default it is that of this process.
    """
    if words is None:
        words = sys.argv[1:]
    if not words or words[0] == "help" or words[0] in _HELP_FLAGS:
        print(_overview())
        return
    name, *flag_words = words
    if name == "--version":
        print(f"noisyjax {__version__}")
        return
    try:
        _check_command(name)
    except InputError as error:
        sys.exit(f"Error: {error}")

    gc.disable()  # Importing makes many objects, and next to no garbage.
    with _exiting_on_ctrl_c():
        command = importlib.import_module(f"noisyjax.cli.{name}").COMMAND
    gc.freeze()  # The imported modules stay to the end, so the collector need not search them.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
    if _HELP_FLAGS.intersection(flag_words):
        print(command.help_text())
    else:
        command.run_as_main(flag_words)


def _overview() -> str:
    """Returns the text of `noisyjax --help`."""
    lines = [
        "Learning with noisy labels.",
        "",
        "Usage: noisyjax COMMAND [--flag=value ...]",
        "",
        "Commands:",
    ]
    for name, summary in COMMANDS.items():
        lines.append(f"  {name:10}{summary}")
    lines += [
        "",
        "Examples:",
        "  noisyjax sweep",
        "  noisyjax audit --dataset=mine.csv --label_column=species --out=results/mine",
        "  noisyjax review results/mine",
        "",
        "`noisyjax COMMAND --help` lists its flags. `noisyjax --version` shows the release.",
    ]
    return "\n".join(lines)


def _check_command(name: str) -> None:
    """Refuses a first word that names no subcommand."""
    if name.startswith("-"):
        raise InputError(
            f"A command must come before {name}, as in `noisyjax audit {name}`. "
            f"Choose from: {', '.join(COMMANDS)}."
        )
    check_choice("command", name, COMMANDS)


@contextlib.contextmanager
def _exiting_on_ctrl_c() -> Iterator[None]:
    """Makes Ctrl-C end the process at once, with one word.

    This is for the time of the imports, where a KeyboardInterrupt can be swallowed or turned into
    another error with a traceback.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # The caller has chosen what Ctrl-C does, as a shell does for a background job.
        return

    def exit_now(signal_number: int, _frame: object) -> None:
        os.write(sys.stderr.fileno(), b"Stopped.\n")
        os._exit(128 + signal_number)  # A shell's exit code for a process that a signal ended.

    signal.signal(signal.SIGINT, exit_now)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
