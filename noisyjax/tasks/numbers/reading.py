"""Reading a column of numbers. Its form is found once, from all of its cells."""

import collections
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import NamedTuple, TypeVar

import numpy as np

from noisyjax.errors import InputError, listing
from noisyjax.tasks.cells import MOSTLY, LabelCells, LabelColumn, Storage
from noisyjax.tasks.numbers.form import NumberForm
from noisyjax.tasks.numbers.parts import (
    IN_LAKHS,
    MARK_NAMES,
    OTHER_MARK,
    SPACING,
    WrittenNumber,
    as_fraction,
    is_currency,
    split_number,
)

_ENGLISH_CURRENCIES = ("$", "£", "₹")  # Amounts in these have a decimal point.
# Among amounts such as 1.659, so many rows such as 882 show that the point marks thousands.
_FEWEST_HUNDREDS = 3
_UNPADDED_SHARE = 0.02  # So many cells may lack the zeros with which the others are padded.
_LAKHS = re.compile(IN_LAKHS)
_PLAIN = re.compile(r"(-?[0-9]+(\.[0-9]+)?)?")  # A number as programs write it, or an empty cell.
_TO_SHAPE = str.maketrans("23456789", "11111111")  # The shape of -27.50 is -11.10.

_Trait = TypeVar("_Trait", bound=Hashable)


class ReadNumbers(NamedTuple):
    """A column of D distinct cells, as numbers."""

    form: NumberForm
    values: np.ndarray  # [D] float64, with NaN for no label.
    notes: list[str]


class _Cell(NamedTuple):
    """A distinct cell that is one number."""

    place: int  # Among the column's distinct cells.
    text: str
    rows: int  # How many have it.
    number: WrittenNumber


def read_numbers(cells: LabelCells) -> ReadNumbers:
    """Reads the labels as numbers. Refuses a column that is unclear, or is mostly words."""
    if len(cells.columns) > 1:
        raise InputError(f"{cells.what} has {len(cells.columns)} columns. A number takes one.")
    column = cells.columns[0]
    if column.storage in (Storage.NUMBERS, Storage.BOOLEANS):
        is_finite = np.isfinite(column.numbers)
        is_whole = column.numbers[is_finite] % 1 == 0
        form = NumberForm(whole=bool(is_whole.all()))
        numbers = ReadNumbers(form, np.where(is_finite, column.numbers, np.nan), notes=[])
    elif all(_PLAIN.fullmatch(text) for text in column.texts):
        numbers = _read_plain_text(cells.what, column, cells.table_decimal_marks)
    else:
        numbers = _read_text(cells.what, column, cells.table_decimal_marks)

    is_word = np.isnan(numbers.values) & ~column.is_blank
    if not is_word.any():
        return numbers
    word_rows = column.counts[is_word].sum()
    examples = _examples([column.texts[place] for place in np.flatnonzero(is_word)])
    fault = f"{cells.what} is no number in {word_rows:,} of its cells ({examples})."
    number_rows = column.counts[np.isfinite(numbers.values)].sum()
    if word_rows >= number_rows:
        raise InputError(f"{fault} Write each as a number, in one unit.")
    return numbers._replace(notes=[*numbers.notes, f"{fault} They count as no label."])


def _read_plain_text(what: str, column: LabelColumn, table_marks: Set[str]) -> ReadNumbers:
    """Reads text such as -12.50 as `_read_text` would, but takes only a few cells apart.

    The form depends only on the cells' shapes. A shape is a cell with every digit but 0 turned
    into 1, such as -11.10 for -27.50. So one cell of each shape stands for all.
    """
    first_place_of_shape: dict[str, int] = {}
    rows_at_place: collections.Counter[int] = collections.Counter()
    row_counts = column.counts.tolist()
    for place, text in enumerate(column.texts):
        shape = text.translate(_TO_SHAPE)
        first_place = first_place_of_shape.setdefault(shape, place)
        rows_at_place[first_place] += row_counts[place]
    cell_of_each_shape = _split_cells(column, rows_at_place)
    form = _find_form(what, cell_of_each_shape, table_marks)
    values = np.where(np.isfinite(column.numbers), column.numbers, np.nan)
    return ReadNumbers(form, values, notes=[])


def _split_cells(column: LabelColumn, rows_at_place: Mapping[int, int]) -> list[_Cell]:
    """Takes the distinct cells at these places apart, and leaves out any that is no number.

    `rows_at_place` says how many rows each of them stands for.
    """
    cells = []
    for place, rows in rows_at_place.items():
        number = split_number(column.texts[place])
        if number is not None:
            cells.append(_Cell(place, column.texts[place], rows, number))
    return cells


def _read_text(what: str, column: LabelColumn, table_marks: Set[str]) -> ReadNumbers:
    """Reads numbers that are written as text, in the form that most of them have."""
    rows_at_place = dict(enumerate(column.counts.tolist()))
    cells = _split_cells(column, rows_at_place)
    form = _find_form(what, cells, table_marks)

    unit = form.unit
    values = np.full(len(column.texts), np.nan)
    unconverted = []  # Cells that lack the column's unit, but are read all the same.
    for cell in cells:
        if not _fits_unit(unit, cell.number):  # Among kg, "5 lb" is skipped, and "5" is read.
            continue
        value = cell.number.value(form.decimal)
        is_per_cent = cell.number.suffix.strip() == "%"
        values[cell.place] = as_fraction(value) if is_per_cent else value
        if cell.number.unit != unit and abs(value) > 0:  # Zero is the same in any unit.
            unconverted.append(cell)

    notes = []
    if unconverted:
        examples = _examples([cell.text for cell in unconverted])
        notes.append(
            f"{what} has {_rows(unconverted):,} cells with another sign or unit than the rest "
            f"({examples}). Each is read as it stands, and is not converted."
        )
    return ReadNumbers(form, values, notes)


def _fits_unit(unit: str, number: WrittenNumber) -> bool:
    """Tests whether a number has the column's unit, no unit, a per cent sign or a currency."""
    return number.unit in (unit, "", "%") or is_currency(number.unit)


def _find_form(what: str, cells: list[_Cell], table_marks: Set[str]) -> NumberForm:
    """Returns the form of most cells."""
    if not cells:
        return NumberForm()
    unit = _commonest(cells, lambda number: number.unit)
    _check_one_unit(what, cells, unit)
    # The decimal mark is found from every cell that will be read, even one that lacks the unit.
    readable = [cell for cell in cells if _fits_unit(unit, cell.number)]
    decimal = _decimal_mark(what, readable, unit, table_marks)

    # The rest of the form is copied from the cells that have exactly that unit and that mark.
    in_unit = [cell for cell in readable if cell.number.unit == unit]
    usual = [cell for cell in in_unit if cell.number.is_readable_with(decimal)]
    if not usual:
        return NumberForm()
    suffix = _commonest(usual, lambda number: number.suffix)
    values = [cell.number.value(decimal) for cell in usual]
    large = [cell for cell, value in zip(usual, values, strict=True) if abs(value) >= 1000]
    form = NumberForm(
        prefix=_commonest(usual, lambda number: number.prefix),
        suffix=suffix,
        decimal=decimal,
        thousands=_thousands_mark(large, decimal),
        lakhs=any(_LAKHS.match(cell.number.bare) for cell in usual),
        decimals=_fewest_decimals(usual, decimal),
        per_cent=suffix.strip() == "%",
        whole=all(value.is_integer() for value in values),
    )
    negative = [cell for cell in usual if cell.number.is_negative]
    if not negative:
        return form
    head, tail = _commonest(negative, lambda number: (number.head, number.tail))
    return form._replace(negative_prefix=head, negative_suffix=tail)


def _check_one_unit(what: str, cells: list[_Cell], unit: str) -> None:
    """Refuses a column in which many numbers have another unit than the commonest."""
    others = [cell for cell in cells if not _fits_unit(unit, cell.number)]
    rows_in_unit = _rows(cells) - _rows(others)
    if unit and rows_in_unit < MOSTLY * _rows(cells):
        usual = next(cell for cell in cells if cell.number.unit == unit)
        raise InputError(
            f"{what} has numbers in several units, such as {usual.text!r} and "
            f"{others[0].text!r}. Write them all in one."
        )


def _decimal_mark(what: str, cells: list[_Cell], unit: str, table_marks: Set[str]) -> str:
    """Returns the column's decimal mark. Refuses numbers that can be read with either."""
    # The rows that can be read with only one of the marks, as 1,5 can, vote for that mark.
    rows_with_mark = _count_rows(cells, WrittenNumber.certain_decimal_mark)
    decimal = "," if rows_with_mark[","] > rows_with_mark["."] else "."
    is_the_only_mark = rows_with_mark[decimal] > 0 and rows_with_mark[OTHER_MARK[decimal]] == 0
    if is_the_only_mark:
        return decimal

    # A number such as 1,234 can be read with either. It is refused unless its mark is settled.
    cells_and_marks = [(cell, cell.number.unclear_mark()) for cell in cells]
    unsettled_marks = {mark for _, mark in cells_and_marks if mark is not None}
    if rows_with_mark[decimal] > 0:
        # The column mixes both marks. Its commoner decimal mark is trusted, and the other is not.
        unsettled_marks.discard(decimal)
    elif len(unsettled_marks) == 1:
        [mark] = unsettled_marks
        settled = _settle_by_context(mark, cells, unit, table_marks)
        if settled is not None:
            return settled

    for cell, unclear_mark in cells_and_marks:
        if unclear_mark is not None and unclear_mark in unsettled_marks:
            raise InputError(
                f"{what} has {cell.text!r}, whose {MARK_NAMES[unclear_mark]} may mark decimals or "
                "thousands. Save the numbers with no thousands mark, and any decimals to 2 or 4 "
                "places."
            )
    return decimal


def _settle_by_context(
    mark: str, cells: list[_Cell], unit: str, table_marks: Set[str]
) -> str | None:
    """Returns the decimal mark of a column such as 1,234 and 5,440, or None if it is unclear.

    Three digits follow every `mark`, so the cells alone do not tell. Their `unit` may, and so may
    `table_marks`, the decimal marks that the table's other columns clearly use.
    """
    is_money = is_currency(unit)
    if is_money and _are_whole_amounts(cells, mark):
        return OTHER_MARK[mark]
    usual_prefix = _commonest(cells, lambda number: number.prefix)
    is_english = usual_prefix in _ENGLISH_CURRENCIES
    if mark == ",":
        if is_english:
            return "."
        if len(table_marks) == 1:
            [table_mark] = table_marks
            return table_mark
        return None

    # A point marks decimals, unless something suggests that it marks thousands.
    has_whole_numbers = any(mark not in cell.number.bare for cell in cells)
    is_other_money = is_money and not is_english
    if has_whole_numbers or table_marks == {","} or is_other_money:
        return None
    return "."


def _are_whole_amounts(cells: list[_Cell], mark: str) -> bool:
    """Tests whether the mark in amounts of money such as 5.440 parts thousands, and not decimals.

    It does in a column that has both 5.440 and 882. If the last zero of 5.440 were a decimal that
    the column pads, then 882 would have been written 882.000.
    """
    unmarked = [cell for cell in cells if mark not in cell.number.bare]
    marked = [cell for cell in cells if mark in cell.number.bare]
    keeps_zeros = any(cell.number.bare.endswith("0") for cell in marked)
    rows_by_digit_count = _count_rows(unmarked, lambda number: len(number.bare))
    # The amounts with no mark must reach the hundreds, and stop short of the thousands.
    has_hundreds = rows_by_digit_count[3] >= _FEWEST_HUNDREDS
    has_thousands = any(length > 3 for length in rows_by_digit_count)
    return keeps_zeros and has_hundreds and not has_thousands


def _thousands_mark(large: list[_Cell], decimal: str) -> str:
    """Returns the thousands mark of most of these numbers, which are large enough to have one."""
    written_out = [cell for cell in large if not cell.number.exponent]
    if not written_out:
        return ""
    marks = OTHER_MARK[decimal] + SPACING

    def mark_of(number: WrittenNumber) -> str:
        after_leading_digits = number.digits.lstrip("0123456789")  # ",345.6" for 12,345.6.
        first_other_character = after_leading_digits[:1]
        return first_other_character if first_other_character in marks else ""

    return _commonest(written_out, mark_of)


def _fewest_decimals(cells: list[_Cell], decimal: str) -> int:
    """Returns the fewest decimals that the column writes.

    In a column that pads its decimals with zeros, a few cells that were typed without do not count.
    """
    fractions = [cell.number.bare.partition(decimal)[2] for cell in cells]  # What follows the mark.
    lengths = np.array([len(fraction) for fraction in fractions])
    row_counts = [cell.rows for cell in cells]
    row_lengths = np.sort(lengths.repeat(row_counts))  # One entry for each row, shortest first.
    # The usual length is the shortest but for the first few rows, which may be unpadded.
    skipped_rows = math.floor(_UNPADDED_SHARE * (len(row_lengths) - 1))
    usual_length = row_lengths[skipped_rows]
    usual_fractions = [fraction for fraction in fractions if len(fraction) == usual_length]
    is_padded = any(fraction.endswith("0") for fraction in usual_fractions)  # As 12.50 is.
    return int(usual_length if is_padded else lengths.min())


def _rows(cells: list[_Cell]) -> int:
    """Returns the number of rows that have any of these cells."""
    return sum(cell.rows for cell in cells)


def _count_rows(
    cells: list[_Cell], trait: Callable[[WrittenNumber], _Trait]
) -> collections.Counter[_Trait]:
    """Counts the rows that have each value of a trait."""
    counts: collections.Counter[_Trait] = collections.Counter()
    for cell in cells:
        counts[trait(cell.number)] += cell.rows
    return counts


def _commonest(cells: list[_Cell], trait: Callable[[WrittenNumber], _Trait]) -> _Trait:
    """Returns the value of a trait that most rows have."""
    [(value, _)] = _count_rows(cells, trait).most_common(1)
    return value


def _examples(texts: Sequence[str]) -> str:
    distinct_texts = dict.fromkeys(texts)
    return listing(map(repr, distinct_texts), 3)
