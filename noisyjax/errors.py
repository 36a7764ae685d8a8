"""The one exception that stands for a user's mistake, and the checks that raise it."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Mapping


class InputError(ValueError):
    """A setting or a file cannot be used. The message names the cause and the value."""


def listing(values: Iterable[object], most: int = 12, last: int = 0) -> str:
    """Joins values for a message. Of a long list it shows the first `most` and the `last` few."""
    words = [str(value) for value in values]
    if len(words) > most + last:
        ending = words[-last:] if last else []
        words = [*words[:most], "...", *ending]
    return ", ".join(words)


def check_choice(
    name: str, value: object, choices: Collection[str], synonyms: Mapping[str, str] | None = None
) -> None:
    """Refuses a value outside `choices`.

    If it is a synonym or a near spelling of a choice, the message suggests that choice.
    """
    if not isinstance(value, str) or value not in choices:
        word = str(value).lower()
        if synonyms is not None:
            word = synonyms.get(word, word)
        near = difflib.get_close_matches(word, choices, n=1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise InputError(f"Unknown {name} {value!r}.{hint} Choose from: {listing(choices)}.")


def check_float(name: str, value: object, low: float, high: float = math.inf) -> float:
    """Returns `value` as a finite float from `low` to `high`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value) + 0.0  # Adding zero turns -0.0 into 0.0.
        if math.isfinite(number) and low <= number <= high:
            return number
    allowed = f"from {low:g} to {high:g}" if math.isfinite(high) else f"of at least {low:g}"
    raise InputError(f"{name} must be a number {allowed}, not {value!r}.")


def check_int(name: str, value: object, low: int, high: int = 2**31 - 1) -> int:
    """Returns `value` as an int from `low` to `high`."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number <= high:
            return number
    raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")
