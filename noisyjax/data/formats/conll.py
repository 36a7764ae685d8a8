"""Recognising CoNLL files, so that they are refused with their cause.

Such a file has a token and its labels on each line, and an empty line between sentences.
"""

import itertools
import re
from pathlib import Path

from noisyjax.data.formats.text_files import BOM, encoding_of, open_text, plain_suffix, reading
from noisyjax.data.labels.unsupported import NO_TOKEN_LABELS, TOKEN_LABEL
from noisyjax.errors import InputError

_SUFFIXES = (".conll", ".conllu", ".conllx", ".iob", ".iob2", ".bio")
_FIRST_WORDS = ("-DOCSTART-", "# sent_id", "# newdoc", "# global.columns")
_CHARACTERS_SEARCHED = 20_000
_MAX_FIELDS = 10  # On a token's line, as in CoNLL-U.


def refuse_conll(path: Path) -> None:
    """Refuses a CoNLL file, with the reason. Call it on a file that has no known header."""
    if plain_suffix(path) in _SUFFIXES or _looks_like_conll(path):
        raise InputError(f"{path} is a CoNLL file, with a label for each token. {NO_TOKEN_LABELS}")


def _looks_like_conll(path: Path) -> bool:
    try:
        with reading(path), open_text(path, encoding_of(path)) as file:
            top = file.read(_CHARACTERS_SEARCHED).removeprefix(BOM).strip()
    except InputError:  # It is no text.
        return False
    if top.startswith(_FIRST_WORDS):
        return True
    lines = [line.split() for line in top.splitlines()]
    stretches = itertools.groupby(lines, key=bool)  # Of filled lines and of empty ones, in turn.
    sentence_count = sum(1 for is_filled, _ in stretches if is_filled)
    last_fields = [fields[-1] for fields in lines if 2 <= len(fields) <= _MAX_FIELDS]
    token_labels = [field for field in last_fields if re.fullmatch(TOKEN_LABEL, field)]
    most_lines_have_label = len(token_labels) > len(lines) / 2
    has_entity = any(label != "O" for label in token_labels)  # O marks a token of no entity.
    return sentence_count > 1 and most_lines_have_label and has_entity
