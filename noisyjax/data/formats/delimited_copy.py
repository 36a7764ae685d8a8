"""Copies of a CSV file with other labels or one more column, in which every other byte stays."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from noisyjax.data.formats.delimited import Layout, find_layout, split_lines
from noisyjax.data.formats.headers import column_names
from noisyjax.data.formats.label_changes import AddedCells, Exemplars, NewCell, rows_involved
from noisyjax.data.formats.text_files import Edit, open_text, write_edited
from noisyjax.storage.spreadsheet import escape_formula

# Such as -$5.10 or -3 kg. With no bracket, bar or operator, it can call nothing as a formula.
_NEGATIVE_AMOUNT = re.compile(
    r"-[^\d\s=+(|!@-]{0,4} ?"  # The minus, and any currency.
    r"\d[\d.,'\u2019\s]*"  # The digits, with any marks between them.
    r"[^\d=+(|!@-]{0,12}"  # Any unit.
)


def copy_csv(
    source: Path, target: Path, label: str, exemplars: Exemplars, encoding: str | None
) -> None:
    """Gives each of these rows its new label, quoted and padded as its old one was."""
    layout = find_layout(source, [label], encoding)
    head, body = _head_and_body(source, layout)
    label_place = column_names(layout.names).index(label)
    involved = rows_involved(exemplars)
    all_spans = enumerate(_cell_spans(body, layout, label_place))
    spans = {row: span for row, span in all_spans if row in involved}

    edits = []
    for row, exemplar in sorted(exemplars.items()):
        if exemplar is None:
            # A lone empty cell needs quotes, or its line would be skipped as blank.
            new_cell = _quoted("") if len(layout.names) == 1 else ""
        elif isinstance(exemplar, NewCell):
            new_cell = _csv_cell(exemplar.value, layout.separator)
        else:  # The exemplar is the row whose label is copied.
            new_cell = body[spans[exemplar]]
        span = spans[row]
        edit = Edit(span.start, span.stop, _styled_like(body[span], new_cell))
        edits.append(edit.shifted(len(head)))
    write_edited(source, target, layout.encoding, edits)


def add_csv_column(
    source: Path,
    target: Path,
    name: str,
    cells: AddedCells,
    expected: Collection[str],
    encoding: str | None,
) -> None:
    """Appends a cell to the header and to each row."""
    layout = find_layout(source, expected, encoding)
    separator = layout.separator
    head, body = _head_and_body(source, layout)
    header_end = len(head.rstrip("\r\n"))
    edits = [Edit(header_end, header_end, separator + _csv_cell(name, separator))]

    # A row has a cell for each of `layout.names`, but the written header may have more names, as in
    # Mechanical Turk's files. Each row then needs empty cells before its new one.
    rows_of_head = split_lines(head.splitlines(keepends=True), separator)
    written_header = rows_of_head[-1]  # Any others are a title.
    missing_cells = max(len(written_header.cells) - len(layout.names), 0)
    separators = separator * (missing_cells + 1)
    last_cells = _cell_spans(body, layout, place=len(layout.names) - 1)
    for row, last_cell in enumerate(last_cells):
        row_end = len(head) + last_cell.stop
        new_cell = _csv_cell(cells.get(row, ""), separator)
        edits.append(Edit(row_end, row_end, separators + new_cell))
    write_edited(source, target, layout.encoding, edits)


def _head_and_body(path: Path, layout: Layout) -> tuple[str, str]:
    """Returns the file's text up to the header's end, and the rest."""
    with open_text(path, layout.encoding) as file:
        head = "".join(file.readline() for _ in range(layout.header_end))
        return head, file.read()


def _cell_spans(body: str, layout: Layout, place: int) -> Iterator[slice]:
    """Yields where the cell of column `place` lies in each row that is not empty.

    Quotes are read as Arrow reads them: a cell may start with a quoted part, in which "" is a quote
    and separators and line breaks are text. In the patterns, `*+` and `?+` never backtrack.
    """
    mark = re.escape(layout.separator)
    quoted_part = r'"(?:[^"]|"")*+"?'
    cell = rf"(?:{quoted_part})?+[^{mark}\r\n]*+"
    cells_before = rf"(?:{cell}{mark}){{{place}}}"  # Exactly `place` cells and their separators.
    cells_after = rf"(?:{mark}?{cell})*+"
    line_end = r"(?:\r\n?|\n|\Z)"
    # The first part is optional, since an empty row may have too few cells.
    any_row = re.compile(rf"(?:{cells_before}(?P<wanted>{cell}))?{cells_after}{line_end}")
    empty_row = re.compile(rf'(?:[\s{mark}]|"\s*"(?!"))*+')  # Such as `,,` or `"", " "`.
    for row in any_row.finditer(body):
        is_lone_missing_cell = len(layout.names) == 1 and row[0].rstrip("\r\n") == '""'
        if is_lone_missing_cell or not empty_row.fullmatch(row[0]):
            yield slice(row.start("wanted"), row.end("wanted"))


def _csv_cell(value: object, separator: str) -> str:
    """Returns a cell that no spreadsheet runs as a formula, in quotes if it needs them."""
    text = str(value)
    if not _NEGATIVE_AMOUNT.fullmatch(text):
        text = str(escape_formula(value))
    needs_quotes = any(character in text for character in (separator, '"', "\r", "\n"))
    return _quoted(text) if needs_quotes else text


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _styled_like(old: str, new: str) -> str:
    """Returns the new cell, quoted and padded as the old one is.

    >>> _styled_like('"cat"', "dog"), _styled_like(" cat ", "dog")
    ('"dog"', ' dog ')
    """
    new = new.strip()
    old_content = old.strip()
    # A quoted cell gets no padding in front, which would make its quote part of the text.
    new_is_quoted = new.startswith('"')
    if not old_content:  # The old cell is empty, or nothing but padding.
        return new if new_is_quoted else old + new
    if new_is_quoted:
        trailing_padding = old[len(old.rstrip()) :]
        return new + trailing_padding
    if old.startswith('"'):
        new = _quoted(new)
    return old.replace(old_content, new, 1)
