"""Lists that were saved as text, by Python, JSON, NumPy, Spark or PostgreSQL.

A token is one item as it is written, with any quotes. A tick is an item that says yes, no or
unknown.
"""

import ast
import json
import re
import warnings
from typing import NamedTuple

NO = 0
YES = 1
UNKNOWN = -1
_TICKS = {
    **dict.fromkeys(["1", "true", "yes", "t", "y", "x"], YES),
    **dict.fromkeys(["0", "false", "no", "f", "n"], NO),
    "-1": UNKNOWN,
}

_BRACKETS = ("[]", "()", "{}")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""  # Such as 'calm' or "a \"big\" cat".
# Such as -1.5e3, True or null.
_PLAIN_VALUE = r"(?i:[+-]?\d+(?:\.\d*)?(?:e[+-]?\d+)?|true|false|none|null|nan)"
_NUMPY_SCALAR = rf"np\.\w+\((?:{_QUOTED}|{_PLAIN_VALUE})\)"  # Such as np.str_('calm').
# A token as a program writes it. After a plain value comes a space, a comma or the end.
_LITERAL = re.compile(rf"{_NUMPY_SCALAR}|{_QUOTED}|{_PLAIN_VALUE}(?![^\s,])")
# A token that is quoted or is bare words, as in [calm, very sad]. Bare words hold no comma and no
# square or curly bracket, have no outer spaces, and do not start with a quote.
_WORDS = re.compile(rf"""{_QUOTED}|[^\s,'"\[\]{{}}](?:[^,\[\]{{}}]*[^\s,\[\]{{}}])?""")
_GAP = re.compile(r"\s*,\s*|\s+|$")  # What follows a token: a comma, spaces or the end.
_DICT_KEY = re.compile(rf"\s*(?:{_QUOTED})\s*:")  # Such as 'calm':
_ZERO_DECIMALS = re.compile(r"(?<=\d)[.,]0*$")  # The ending of "1.0", "1,00" or "1.".
_NO_ITEM = ("None", "null", "NULL", "nan", "NaN")


class ListText(NamedTuple):
    """One cell, taken apart."""

    brackets: str
    tokens: list[str]
    separator: str | None  # What stands between the first two tokens.
    is_literal: bool  # Whether each token is a number or is quoted, unlike those of [calm, sad].


def parse_list(cell: str) -> ListText | None:
    """Takes the text of a flat list, tuple or set apart. Returns None for any other text."""
    if cell in ("set()", "frozenset()"):
        return ListText("{}", tokens=[], separator=None, is_literal=True)
    if cell.startswith("frozenset("):
        argument = cell[len("frozenset(") : -1]
        return parse_list(argument)
    brackets = cell[:1] + cell[-1:]
    inside = cell[1:-1]
    is_dict = brackets == "{}" and _DICT_KEY.match(inside) is not None
    if brackets not in _BRACKETS or is_dict:
        return None

    matches = _match_tokens(inside, _LITERAL)
    is_literal = matches is not None
    if matches is None:
        matches = _match_tokens(inside, _WORDS)
    if matches is None:
        return None

    separator = None
    if len(matches) > 1:
        first_gap = inside[matches[0].end() : matches[1].start()]
        separator = re.sub(r"\s+", " ", first_gap)  # Any run of white space becomes one space.
    tokens = [match.group() for match in matches if match.group() not in _NO_ITEM]
    return ListText(brackets, tokens, separator, is_literal)


def _match_tokens(inside: str, pattern: re.Pattern[str]) -> list[re.Match[str]] | None:
    """Returns the tokens, if the text is nothing but such tokens between commas or spaces."""
    tokens = []
    place = len(inside) - len(inside.lstrip())  # Past any leading spaces.
    while place < len(inside):
        token = pattern.match(inside, place)
        if token is None:
            return None
        gap = _GAP.match(inside, token.end())
        if gap is None:
            return None
        tokens.append(token)
        place = gap.end()
    return tokens


def item_of(token: str) -> str:
    """Returns the text that a token stands for."""
    if re.fullmatch(_NUMPY_SCALAR, token):
        token = token[token.index("(") + 1 : -1]  # From np.str_('calm') to 'calm'.
    is_quoted = token[0] in ("'", '"')
    if not is_quoted:
        return token
    if "\\" not in token:
        return token[1:-1].strip()
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of escapes that it lacks.
            text = json.loads(token) if token[0] == '"' else ast.literal_eval(token)
    except (ValueError, SyntaxError):
        text = token[1:-1]
    return text.strip()


def token_like(item: str, example: str) -> str:
    """Returns the token for a new item, quoted as the example is."""
    if example.endswith('"'):
        return json.dumps(item, ensure_ascii=False)
    if example.endswith(("'", "')")):  # As 'calm' and np.str_('calm') do.
        return repr(item)
    return item


def tick_of(text: str) -> int | None:
    """Returns YES, NO or UNKNOWN, or None for text that is no tick."""
    text = text.lower().replace("\N{MINUS SIGN}", "-")
    without_decimals = _ZERO_DECIMALS.sub("", text)
    return _TICKS.get(without_decimals)
