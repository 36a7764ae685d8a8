"""Keeping users' text from running as a formula when a spreadsheet opens our CSV files."""

import re

# Text that already starts with apostrophes gets one more, so that taking one off is exact.
_FORMULA = re.compile(r"(?![+-](\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?\Z)'*[=+\-@\t\r]")


def guarded(cell: object) -> object:
    """Puts an apostrophe before a leading =, +, - or @, unless the text is a number."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    """Undoes `guarded`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
