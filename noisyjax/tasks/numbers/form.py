"""How a column writes its numbers, so that a correction can be typed and written alike."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from noisyjax.errors import InputError
from noisyjax.tasks.numbers.parts import (
    MARK_NAMES,
    WrittenNumber,
    as_fraction,
    is_currency,
    spell_number,
    split_number,
)

_MOST_PLACES = 20  # A number that is more orders of magnitude from 1 keeps its exponent.
_BETWEEN_LAKHS = re.compile(r"(?<=\d)(?=(\d\d)*\d{3}$)")  # Where 1234567 is parted as 12,34,567.


class NumberForm(NamedTuple):
    """The form of a column. Its fields are plain JSON values, and default to a numeric column's."""

    prefix: str = ""  # With any space, as in "CHF ".
    suffix: str = ""  # Such as " €", " kg" or "%".
    decimal: str = "."
    thousands: str = ""
    lakhs: bool = False  # Whether it parts the thousands into pairs, as in 12,34,567.
    decimals: int = 0  # The fewest that are written.
    per_cent: bool = False  # Then 0.33 is written as 33, and the suffix has the sign.
    whole: bool = False  # Whether no number of the column has decimals.
    # What stands around a negative number, such as "($" and ")". By default a minus comes first.
    negative_prefix: str | None = None
    negative_suffix: str | None = None

    @property
    def unit(self) -> str:
        """Its prefix and suffix, spelled for comparison with a cell's unit: "day" for " Days"."""
        example = split_number(self.write("12"))  # Any number would do.
        assert example is not None
        return example.unit

    def write(self, name: str) -> str:
        """Turns noisyjax's own spelling of a number into the column's. No digit is lost.

        Example:
            >>> NumberForm(prefix="$", thousands=",", decimals=2).write("-5100.4")
            '-$5,100.40'
        """
        number = Decimal(name)
        if self.per_cent:
            number = number.scaleb(2)  # Exactly times 100.
        size = abs(number).normalize()  # Without trailing zeros.
        digits = self._digits(size)
        if number >= 0:
            return self.prefix + digits + self.suffix
        if self.negative_prefix is None or self.negative_suffix is None:
            return "-" + self.prefix + digits + self.suffix
        return self.negative_prefix + digits + self.negative_suffix

    def _digits(self, size: Decimal) -> str:
        """Writes a number that has no sign, with the column's marks and its fewest decimals."""
        order_of_magnitude = size.adjusted()
        if abs(order_of_magnitude) > _MOST_PLACES:
            return f"{size:e}".replace(".", self.decimal)
        whole, _, fraction = f"{size:,f}".partition(".")  # The whole part is like 1,234,567.
        if self.lakhs:  # In India's grouping, that is 12,34,567.
            whole = _BETWEEN_LAKHS.sub(",", whole.replace(",", ""))
        whole = whole.replace(",", self.thousands)
        fraction = fraction.ljust(self.decimals, "0")
        if not fraction:
            return whole
        return whole + self.decimal + fraction


def read_typed(what: str, texts: Sequence[str], form: NumberForm) -> list[str | None]:
    """Turns each typed number into noisyjax's own spelling, and any other text into None.

    The column's currency, unit or per cent sign may be left out.

    Raises:
        InputError: If a number has another unit, or can be read in two ways.

    Example:
        >>> read_typed("verified", ["33%", "33.1", "high"], NumberForm(suffix="%", per_cent=True))
        ['0.33', '0.331', None]
    """
    number_of = {}
    for text in texts:
        number = split_number(text.strip())
        if number is not None:
            _check_unit(what, text, number, form)
            number_of[text] = number
    # The decimal marks that are beyond doubt in some typed number, as the comma is in 1,5.
    certain_marks = {number.certain_decimal_mark() for number in number_of.values()}
    typed_marks = {mark for mark in certain_marks if mark is not None}

    name_of = {}
    for text, number in number_of.items():
        unclear_mark = number.unclear_mark()  # The comma of 1,234 may part decimals or thousands.
        if unclear_mark is None:
            value = number.likeliest_value()
        else:
            decimal_mark = _typed_decimal_mark(what, text, unclear_mark, typed_marks, form)
            value = number.value(decimal_mark)
        if not math.isnan(value):
            name_of[text] = spell_number(as_fraction(value) if form.per_cent else value)
    return [name_of.get(text) for text in texts]


def _check_unit(what: str, text: str, number: WrittenNumber, form: NumberForm) -> None:
    """Refuses a unit that is not the column's. A column with no unit takes any currency."""
    if number.unit in ("", form.unit):
        return
    if not form.unit and is_currency(number.unit):
        return
    example = form.write("0.12" if form.per_cent else "12")
    raise InputError(
        f"{what} has {text!r}, but the data's numbers are written like {example!r}. Write it so, "
        "in the data's own unit."
    )


def _typed_decimal_mark(
    what: str, text: str, unclear_mark: str, typed_marks: set[str], form: NumberForm
) -> str:
    """Returns the decimal mark of a typed number such as 19,105, or refuses it.

    Its `unclear_mark` may part decimals or thousands. The column's form may settle which. So may
    `typed_marks`, the decimal marks that the other typed numbers clearly have.
    """
    is_the_columns_decimal = unclear_mark == form.decimal and not form.whole
    column_marks_thousands = form.thousands in (".", ",")
    column_tells = is_the_columns_decimal or column_marks_thousands
    # A spreadsheet in another language saves every number with the other mark than the column's.
    others_contradict_column = len(typed_marks) > 0 and form.decimal not in typed_marks
    if column_tells and not others_contradict_column:
        return form.decimal
    others_agree = len(typed_marks) == 1
    if not column_tells and others_agree:
        [mark] = typed_marks
        return mark
    raise InputError(
        f"{what} has {text!r}, whose {MARK_NAMES[unclear_mark]} may mark decimals or thousands. "
        "Write it with no thousands mark, and any decimals to 2 or 4 places."
    )
