"""One written number, taken apart: its sign, its currency or unit, and its digits with their marks.

A mark is a point or a comma. Either may stand for decimals, and the other then parts the thousands.
"""

import decimal
import functools
import math
import re
import unicodedata
from typing import NamedTuple

OTHER_MARK = {".": ",", ",": "."}
MARK_NAMES = {".": "point", ",": "comma"}
SPACING = " \u00a0\u2009\u202f'\u2019"  # These can only mark thousands.
IN_LAKHS = r"[1-9]\d?(?:,\d{2})+,\d{3}"  # As India groups its digits: 1,23,456.
# East Asian text has full-width twins of the ASCII characters, of the space and of the yen sign.
FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0x3000: 0x20, 0xFFE5: 0xA5}

_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
_WITHOUT_SPACING = str.maketrans("", "", SPACING)
_HAS_FULL_WIDTH = re.compile("[\uff01-\uff5e]")
_HAS_DIGIT = re.compile("[0-9]")
_PLAIN = re.compile(r"(-?)([0-9]+(?:[.,][0-9]+)?)")  # The minus and the digits of -12.5 or 3,25.
_NO_CENTS = re.compile("([0-9])[.,][-\u2013\u2014]+")  # A price such as 882,- is not negative.
_THREE_PLACES = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # Such as 1,234 or 987.654.
_PLURAL = re.compile(r"(\w{3})s$", re.ASCII)  # Such as "days", but not "ms".
_LAST_SIGN = 0x1FFFF  # No currency sign or numeral has a higher code point.


def number_pattern(decimal_mark: str) -> str:
    """Returns a regular expression for the numbers that have this decimal mark."""
    point = re.escape(decimal_mark)
    thousands = re.escape(OTHER_MARK[decimal_mark])
    grouped = rf"[1-9]\d{{0,2}}({thousands}\d{{3}})+"  # Such as 12,345,678.
    if decimal_mark == ".":
        grouped += f"|{IN_LAKHS}"
    with_whole_part = rf"(\d+|{grouped})({point}\d*)?"  # Such as 12, 12. or 1,234.5.
    only_decimals = rf"{point}\d+"  # Such as .5.
    exponent = r"e[+-]?\d+"
    return rf"[+-]?({with_whole_part}|{only_decimals})({exponent})?"


_NUMBER_WITH = {mark: re.compile(number_pattern(mark), re.ASCII) for mark in OTHER_MARK}


class WrittenNumber(NamedTuple):
    """The parts of a number. The examples are those of "-$1 234.5"."""

    digits: str  # "1 234.5"
    bare: str  # "1234.5": the digits without spacing.
    decimal_marks: str  # ".": those with which it is a number. For 1,234 they are ".,".
    is_negative: bool
    head: str = ""  # "-$": all that stands before the digits.
    tail: str = ""  # All that stands after them and any exponent.
    prefix: str = ""  # "$": the head without signs.
    suffix: str = ""  # The tail without signs.
    unit: str = ""  # "$": the prefix and the suffix, spelled so that two units can be compared.
    exponent: str = ""

    def is_readable_with(self, mark: str) -> bool:
        """Tests whether it is a number if this is the decimal mark. `1,234` is one with either."""
        return mark in self.decimal_marks

    def certain_decimal_mark(self) -> str | None:
        """Returns the only decimal mark that it can be read with: a comma for 1,5 and 1.234.567."""
        return self.decimal_marks if len(self.decimal_marks) == 1 else None

    def unclear_mark(self) -> str | None:
        """Returns the mark of a number such as 1,234, where it may part decimals or thousands."""
        if self.exponent or not _THREE_PLACES.fullmatch(self.bare):
            return None
        return self.bare[-4]  # Three digits follow the mark.

    def value(self, mark: str) -> float:
        """Returns its value with this decimal mark, whatever its unit, or NaN if it has none."""
        if mark not in self.decimal_marks:
            return math.nan
        without_thousands = self.bare.replace(OTHER_MARK[mark], "")
        with_point = without_thousands.replace(mark, ".")
        size = float(with_point + self.exponent)
        if math.isinf(size):
            return math.nan
        return -size if self.is_negative else size

    def likeliest_value(self) -> float:
        """Returns its value, taking "." as the decimal mark if that is possible, and else ","."""
        return self.value("." if self.is_readable_with(".") else ",")


def split_number(text: str) -> WrittenNumber | None:
    """Takes one number apart. Returns None for any other text.

    >>> number = split_number("(1.234,5 €)")
    >>> number.value(","), number.unit
    (-1234.5, '€')
    """
    plain = _PLAIN.fullmatch(text)
    if plain:  # Most are, and they need no search for their parts.
        minus, digits = plain.groups()
        return WrittenNumber(
            digits=digits,
            bare=digits,
            decimal_marks=_decimal_marks(digits),
            is_negative=bool(minus),
            head=minus,
        )

    if _HAS_FULL_WIDTH.search(text):
        text = text.translate(FULL_WIDTH)
    if not _HAS_DIGIT.search(text):  # A column of words then never builds the patterns.
        return None
    text = _NO_CENTS.sub(r"\1", text)  # From "882,-" to "882".
    parts = _patterns().number.fullmatch(text)
    if parts is None:
        return None
    # The parts are, in order: opening, prefix, before, digits, exponent, after, suffix, closing.
    # Four of them may hold a sign, as in "-$5", "$-5", "5- €" and "5 €-".
    signs = parts["opening"] + parts["before"] + parts["after"] + parts["closing"]
    signs = signs.translate(_WITHOUT_SPACING)
    is_negative = signs in ("-", "\N{MINUS SIGN}", "()")  # Accountants write (5) for -5.
    if not is_negative and signs not in ("", "+"):
        return None
    bare = parts["digits"].translate(_WITHOUT_SPACING)
    unit = (parts["prefix"].strip() + parts["suffix"].strip()).lower()
    return WrittenNumber(
        digits=parts["digits"],
        bare=bare,
        decimal_marks=_decimal_marks(bare),
        is_negative=is_negative,
        head=parts["opening"] + parts["prefix"] + parts["before"],
        tail=parts["after"] + parts["suffix"] + parts["closing"],
        prefix=parts["prefix"],
        suffix=parts["suffix"],
        unit=_PLURAL.sub(r"\1", unit),  # One day and two days have the same unit.
        exponent=parts["exponent"],
    )


def _decimal_marks(bare: str) -> str:
    """Returns the decimal marks with which these digits are a number."""
    point = "." if _NUMBER_WITH["."].fullmatch(bare) else ""
    comma = "," if _NUMBER_WITH[","].fullmatch(bare) else ""
    return point + comma


def is_bare_number(text: str) -> bool:
    """Tests whether text is one number, with no unit but a currency or a per cent sign."""
    number = split_number(text)
    if number is None or math.isnan(number.likeliest_value()):
        return False
    return number.unit in ("", "%") or is_currency(number.unit)


def is_currency(unit: str) -> bool:
    """Tests whether a unit is a currency's sign or code."""
    return bool(unit) and _patterns().currency.fullmatch(unit) is not None


def as_fraction(per_cent: float) -> float:
    """Returns 4.403 for 440.3, where a division by 100 would give 4.4030000000000005."""
    as_written = decimal.Decimal(repr(float(per_cent)))
    return float(as_written.scaleb(-2))  # Moves the decimal point two places to the left.


def spell_number(value: float) -> str:
    """Returns the one spelling of a number inside noisyjax."""
    return repr(float(value) + 0.0).removesuffix(".0")  # Adding zero turns -0.0 into 0.0.


class _Patterns(NamedTuple):
    number: re.Pattern[str]
    currency: re.Pattern[str]


@functools.cache
def _patterns() -> _Patterns:
    """Builds the patterns that need Unicode's categories, which `re` has no names for."""
    currency_signs = ""
    numerals = ""  # Such as ½, which \w takes for letters.
    for character in map(chr, range(_LAST_SIGN)):
        category = unicodedata.category(character)
        if category == "Sc":
            currency_signs += character
        elif category in ("Nl", "No"):
            numerals += character

    letter = rf"[^\W\d_{numerals}]"  # A word character, but no digit, underscore or numeral.
    # Such as €, US$, CHF or kr.
    currency = rf"[A-Z]{{0,3}}[{currency_signs}]|{_CURRENCY_CODES}|(?:[Kk]r|Rs|Rp|Fr)\.?|zł|Kč"
    unit_start = rf"(?:{letter}|[{currency_signs}%‰°/])"  # The slash is that of 5/day.
    unit_end = rf"(?:{letter}|[{currency_signs}%.²³23])"  # The digits are those of m2 and m3.
    unit_middle = "[^0-9()]{0,11}?"  # Up to 11 characters, and as few as will do.
    unit_rest = f"(?:{unit_middle}{unit_end})??"  # It is left out if the start alone will do.
    unit = unit_start + unit_rest  # Such as %, kg, °C or km/h.
    gap = "[ \t\n\f\r\u00a0\u2009\u202f]*"  # Spaces, also unbreakable and thin ones.
    signs = "[-+\u2212() \t\n\f\r\u00a0\u202f']*"  # Plus, minus and brackets, among spaces.
    # `opening` and `closing` are the outermost signs. `before` and `after` stand by the digits.
    # In "($1,200.50)", `opening` is "(", `prefix` is "$" and `after` is ")".
    # In "$-1.5e3 net", `before` is "-", `exponent` is "e3" and `suffix` is " net".
    number = (
        rf"(?P<opening>{signs})"
        rf"(?P<prefix>(?:(?:{currency}|%){gap})?)"
        rf"(?P<before>{signs})"
        rf"(?P<digits>[.,]?[0-9](?:[0-9.,{SPACING}]*[0-9])?[.,]?)"
        r"(?P<exponent>(?:[eE][+-]?[0-9]+)?)"
        r"(?P<after>[-)]?)"
        rf"(?P<suffix>(?:{gap}{unit})?)"
        rf"(?P<closing>{signs})"
    )
    return _Patterns(re.compile(number), re.compile(currency, re.IGNORECASE))
