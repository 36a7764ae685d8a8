"""What a subcommand is made of: its flags, their parsed values, and its `--help`.

The flags are absl's, but each command line is parsed into a `FlagValues` of its own. So two
commands can both have `--model`, and one process can run any number of them.
"""

import dataclasses
import difflib
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from absl import app, flags

from noisyjax.cli.running import run_job
from noisyjax.errors import InputError

_HELP_WIDTH = 100
_HELP_INDENT = 24


class Flag(NamedTuple):
    """The definition of one flag.

    Attributes:
        define: The function of absl for its type, such as `flags.DEFINE_string`.
        name: Its name, without the dashes.
        default: Its value if the user does not set it.
        help: What it does. A switch that is on by default is listed as `--noNAME`, so its text
            says what turning it off does.
    """

    define: Callable[..., object]
    name: str
    default: Any
    help: str


@dataclasses.dataclass(frozen=True)
class Options:
    """The values of a command's flags. `options.seed` is the value of `--seed`.

    Attributes:
        values: The value of every flag, by its name.
        explicit: The names of the flags that were set, and are not just at their defaults.
    """

    values: Mapping[str, Any]
    explicit: frozenset[str]

    def __getattr__(self, name: str) -> Any:
        if name not in self.values:
            raise AttributeError(f"There is no flag --{name}.")
        return self.values[name]

    def keywords(self, *names: str) -> dict[str, Any]:
        """Returns the values of these flags by name, to pass on as keyword arguments."""
        return {name: self.values[name] for name in names}

    def is_decided(self, name: str) -> bool:
        """Returns whether a flag was set. Setting `--epochs` or `--steps` counts for both."""
        if name in ("epochs", "steps"):
            return "epochs" in self.explicit or "steps" in self.explicit
        return name in self.explicit

    def filled_from(self, fallback: "Options") -> "Options":
        """Returns these options, with each undecided flag taken from `fallback` if it sets one."""
        names = [name for name in fallback.explicit if not self.is_decided(name)]
        values = {**self.values, **fallback.keywords(*names)}
        return Options(values, self.explicit.union(names))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command:
    """A subcommand of `noisyjax`.

    Attributes:
        name: The word that follows `noisyjax`.
        usage: The start of its `--help`: what it does, and examples.
        flag_groups: Its flags, under the headings of `--help`. The most used ones come first.
        epilogue: The end of its `--help`.
        job: The function that does its work.
        argument: The name of its one argument that is no flag, if it has one.
    """

    name: str
    usage: str
    flag_groups: Mapping[str, Sequence[Flag]]
    epilogue: str
    job: Callable[[Options], None]
    argument: str | None = None

    def run(self, words: Sequence[str]) -> None:
        """Parses the flags and does the work. A user's mistake exits with one line."""
        run_job(lambda: self.job(self.parse(words)))

    def run_as_main(self, words: Sequence[str]) -> None:
        """Calls `run` under absl, which sets up logging, reads `--verbosity` and then exits."""
        app.run(
            lambda argv: self.run(argv[1:]),
            argv=[self.name, *words],
            flags_parser=_take_absl_flags,
        )

    def parse(self, words: Sequence[str]) -> Options:
        """Returns the options that words such as `--seed=1` spell.

        Raises:
            InputError: If a word is no flag of this command, or its value has the wrong type.
        """
        parsed = flags.FlagValues()
        for flag in self._flags():
            flag.define(flag.name, flag.default, flag.help, flag_values=parsed)
        try:
            # The call sets the flags, and returns the name and the words that are no flags.
            _, *other_words = parsed([self.name, *words])
        except flags.UnrecognizedFlagError as error:
            raise InputError(self._unknown_flag_message(error.flagname)) from error
        except (flags.Error, ValueError) as error:
            raise InputError(f"Cannot read the flags: {error}") from error
        values = parsed.flag_values_dict()
        if self.argument is not None:
            if not other_words:
                raise InputError(
                    f"The {self.argument} is missing. Give it as in "
                    f"`noisyjax {self.name} {self.argument.upper()}`."
                )
            values[self.argument] = other_words.pop(0)
        if other_words:
            raise InputError(
                f"Unexpected argument {other_words[0]!r}. Write flags like --dataset=mine.csv, and "
                "lists without spaces."
            )
        explicit = frozenset(name for name in parsed if parsed[name].present)
        return Options(values, explicit)

    def help_text(self) -> str:
        """Returns the text of `--help`."""
        sections = [self.usage]
        for heading, group in self.flag_groups.items():
            entries = [help_entry(_spelling(flag), _description(flag)) for flag in group]
            sections.append("\n".join([f"{heading}:", *entries]))
        sections.append(self.epilogue)
        return "\n\n".join(sections)

    def _flags(self) -> Iterator[Flag]:
        for group in self.flag_groups.values():
            yield from group

    def _unknown_flag_message(self, name: str) -> str:
        known_names = [_spelling(flag).removeprefix("--") for flag in self._flags()]
        nearest = difflib.get_close_matches(name, known_names, n=1)
        hint = f" Did you mean --{nearest[0]}?" if nearest else ""
        return f"Unknown flag --{name}.{hint} `noisyjax {self.name} --help` lists the flags."


def help_entry(term: str, description: str) -> str:
    """Returns an entry of `--help`, with the description wrapped beside the term."""
    return textwrap.fill(
        description,
        width=_HELP_WIDTH,
        initial_indent=f"  {term} ".ljust(_HELP_INDENT),
        subsequent_indent=" " * _HELP_INDENT,
        break_on_hyphens=False,
    )


def _spelling(flag: Flag) -> str:
    """Returns the flag as a user would type it."""
    if flag.default is True:
        return f"--no{flag.name}"
    return f"--{flag.name}"


def _description(flag: Flag) -> str:
    """Returns the flag's help, with its default if that is a word or a number."""
    if flag.default is None or isinstance(flag.default, bool | list):
        return flag.help
    return f"{flag.help} Default: {flag.default}."


def _take_absl_flags(argv: list[str]) -> list[str]:
    """Sets absl's own flags, such as `--verbosity`, and returns the words that are left.

    A `--flagfile` is replaced by the flags in it.
    """
    try:
        return flags.FLAGS(argv, known_only=True)
    except (flags.Error, ValueError) as error:
        raise SystemExit(f"Error: Cannot read the flags: {error}") from error
