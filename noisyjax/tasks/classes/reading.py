"""From classes as users write them to class numbers."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from noisyjax.errors import InputError, listing
from noisyjax.tasks.base import UNLABELLED
from noisyjax.tasks.cells import FEW_CLASSES, LabelCells, LabelColumn, Storage
from noisyjax.tasks.lists.single_items import INTEGER, SingleItems
from noisyjax.tasks.spellings import merge_spellings, plain_spelling

MAX_CLASSES = 100_000
# Such as 4, -4.5, .5 or 1e-3.
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")

Class = int | float | str


class ClassColumn(NamedTuple):
    """One set of labels, before it is numbered together with the others."""

    what: str  # What messages call it.
    classes: list[Class]  # The distinct ones.
    codes: np.ndarray  # [N], places among them, or UNLABELLED.
    # If the classes are a table's text, and all are numbers: the value of each, to sort them by.
    sort_keys: Mapping[str, float] = {}


class NumberedClasses(NamedTuple):
    """Several sets of labels, numbered alike."""

    classes: list[Class]
    y: np.ndarray  # [N], the training labels.
    others: dict[str, np.ndarray]
    notes: list[str]


def plain_number(text: str) -> float:
    """Returns the value of text such as 4.5, with no unit or thousands mark, and otherwise NaN."""
    return float(text) if _PLAIN_NUMBER.fullmatch(text) else np.nan


def read_class_column(
    cells: LabelCells, single: SingleItems | None, training_rows: int
) -> ClassColumn:
    """Returns each row's class. None, NaN and empty text stand for no label.

    Args:
        cells: One column, or one-hot rows.
        single: The one class in each cell, if the cells are lists such as ['Cat'], or if a few
            hold several, as Cat;Dog does. It is None if each cell is a class as it stands.
        training_rows: The size of the training split. Labels are refused if they seldom repeat,
            but a small test split may have one row to a class. So it is judged by this size.
    """
    column = cells.columns[0]
    rows = max(len(column.codes), training_rows)
    labels: Sequence[object] = column.cells
    codes = column.codes
    if len(cells.columns) > 1:
        labels = range(len(cells.columns))
        codes = _one_hot_places(cells)
    elif single is not None:
        most_rows_hold_several = single.odd_share > 0.5
        if most_rows_hold_several:
            raise InputError(f"{cells.what} holds several classes in most rows. Give --task=tags.")
        labels = single.items
        codes = single.codes

    sort_keys: dict[str, float] = {}
    is_text = all(label is None or isinstance(label, str) for label in labels)
    # A table's text may spell numbers, whereas an array's text stays text.
    if cells.in_table and (is_text or column.storage == Storage.CATEGORIES):
        texts = column.texts
        if single is not None:
            texts = ["" if item is None else str(item) for item in single.items]
        labels, sort_keys = _with_numbers_recognised(cells.what, texts, column)

    class_of_cell = [_as_class(cells.what, label) for label in labels]
    used_classes = [class_of_cell[place] for place in np.unique(codes)]
    classes = [label for label in dict.fromkeys(used_classes) if label != ""]  # Each just once.
    if not classes:
        raise InputError(f"{cells.what} is empty in every row.")
    has_fractions = any(isinstance(label, float) for label in classes)
    _check_discrete(cells.what, classes, rows, has_fractions=has_fractions)
    return ClassColumn(cells.what, classes, _renumber(codes, class_of_cell, classes), sort_keys)


def _one_hot_places(cells: LabelCells) -> np.ndarray:
    """Returns [N]: the column that has each row's 1. Refuses any other set of several columns."""
    if cells.in_table:
        raise InputError("Several label columns hold tags, but task is classes. Name one column.")
    if not cells.is_one_hot():
        shape = (len(cells.ids), len(cells.columns))
        raise InputError(f"{cells.what} has shape {shape}. It must hold one label for each row.")
    places = np.zeros(len(cells.ids), int)
    for place, column in enumerate(cells.columns):
        has_one = column.numbers[column.codes] == 1
        places[has_one] = place
    return places


def _with_numbers_recognised(
    what: str, texts: list[str], column: LabelColumn
) -> tuple[Sequence[object], dict[str, float]]:
    """Returns the labels that a table's `texts` stand for, and any numbers to sort them by.

    - If all are integers, as "1" and "2" are, they become integers, which sort by themselves.
    - If all are numbers, as "9.5" and "10" are, they stay text, and each gets its value as its key.
    - Otherwise they stay as they are.

    Among numbers, "nan" and the empty text become None.
    """
    # A cell's sort key is the number that it spells, or NaN if it spells none.
    value_of_cell = dict(zip(column.texts, column.sort_keys.tolist(), strict=True))
    value_of = {}
    for text in texts:
        if text.lower() in ("", "nan"):
            continue
        # A text that was taken out of a list, as 3 is out of [3], is no cell of the column.
        value_of[text] = value_of_cell[text] if text in value_of_cell else plain_number(text)
    values = np.array(list(value_of.values()))
    if len(values) == 0 or np.isnan(values).any():
        return texts, {}

    is_whole = np.isfinite(values) & (values == values.round())
    _check_discrete(what, list(value_of), len(column.codes), has_fractions=not is_whole.all())
    number_texts = [text if text in value_of else None for text in texts]
    if all(INTEGER.fullmatch(text) for text in value_of):
        integers = [None if text is None else int(text) for text in number_texts]
        return integers, {}
    return number_texts, value_of


def _as_class(what: str, label: object) -> Class:
    """Returns a label as an integer, a fraction or text. The empty text is no label."""
    if label is None:
        return ""
    if isinstance(label, bytes):
        try:
            label = label.decode()
        except UnicodeDecodeError as error:
            raise InputError(f"{what} must hold numbers or UTF-8 text: {error}.") from error
    if isinstance(label, list | dict | set | np.ndarray):
        raise InputError(f"{what} must hold numbers or UTF-8 text, not a {type(label).__name__}.")
    if isinstance(label, float | np.floating):
        if float(label).is_integer():
            return int(label)
        return float(str(label))  # By way of its text, a float32's 0.1 stays 0.1.
    if isinstance(label, int | np.integer) and not isinstance(label, bool):
        return int(label)
    return str(label) if str(label).strip() else ""


def _check_discrete(what: str, classes: Sequence[Class], rows: int, *, has_fractions: bool) -> None:
    """Refuses labels that are measurements or ids, going by how seldom they repeat."""
    # Fractions are seldom classes, so they must repeat far more often than other labels.
    most_classes = rows**0.5 if has_fractions else rows / 2
    if len(classes) > max(FEW_CLASSES, most_classes):
        raise InputError(
            f"{what} looks continuous, or like an id: it has {len(classes):,} values in {rows:,} "
            f"rows ({listing(classes, 3)}). For numbers or tags, say so with --task. Or name "
            "a column of classes."
        )


def number_classes(training: ClassColumn, others: Mapping[str, ClassColumn]) -> NumberedClasses:
    """Sorts the classes of all sets of labels together, and numbers each set by them."""
    row_counts: collections.Counter[str] = collections.Counter()
    for column in (training, *others.values()):
        labelled_codes = column.codes[column.codes >= 0]
        counts = np.bincount(labelled_codes, minlength=len(column.classes))
        names = map(str, column.classes)
        row_counts.update(dict(zip(names, counts.tolist(), strict=True)))
    spelling_of, notes = merge_spellings(row_counts)
    others = {key: _respelled(column, spelling_of) for key, column in others.items()}
    training = _respelled(training, spelling_of)
    training, minus_one_notes = _without_minus_one(training, others)

    all_classes = set(training.classes)
    for column in others.values():
        _check_goes_with(column, training)
        all_classes.update(column.classes)
    if any(isinstance(label, str) for label in all_classes):  # Text and numbers do not sort.
        all_classes = {str(label) for label in all_classes}
    if len(all_classes) > MAX_CLASSES:
        raise InputError(
            f"{training.what} has {len(all_classes):,} classes, past the limit of {MAX_CLASSES:,}."
        )

    classes = sorted(all_classes)
    if all(str(label) in training.sort_keys for label in classes):
        classes.sort(key=lambda label: training.sort_keys[str(label)])
    return NumberedClasses(
        classes=classes,
        y=_renumber(training.codes, training.classes, classes),
        others={
            key: _renumber(column.codes, column.classes, classes) for key, column in others.items()
        },
        notes=notes + minus_one_notes,
    )


def _respelled(column: ClassColumn, spelling_of: Mapping[str, str]) -> ClassColumn:
    """Returns the column under the commonest spellings. An unchanged class keeps its type."""
    classes = []
    for label in column.classes:
        spelling = spelling_of[str(label)]
        classes.append(label if spelling == str(label) else spelling)
    return column._replace(classes=classes)


def _check_goes_with(column: ClassColumn, training: ClassColumn) -> None:
    """Refuses true labels or test labels that have a gap, or no class of the training labels."""
    training_names = {str(label) for label in training.classes}
    if not any(str(label) in training_names for label in column.classes):
        raise InputError(
            f"{column.what} ({listing(column.classes, 4)}) shares no class with the training "
            f"labels ({listing(training.classes, 4)}). Spell them alike."
        )
    if UNLABELLED in column.codes:
        first_missing = column.codes.argmin()  # UNLABELLED is the lowest code.
        raise InputError(f"{column.what} has a missing label in row {first_missing}.")


def _without_minus_one(
    training: ClassColumn, others: Mapping[str, ClassColumn]
) -> tuple[ClassColumn, list[str]]:
    """Takes -1, scikit-learn's mark for "unlabelled", as no label where that is clear."""
    names = [plain_spelling(str(label)) for label in training.classes]
    if "-1" not in names:
        return training, []
    rest = set(names) - {"-1"}
    # The classes -1 and 1, or -1, 0 and 1, are a scale, as is any with other negative numbers.
    has_other_negatives = any(re.match(r"-\d", name) for name in rest)  # Such as -2.
    is_scale = rest.issubset({"0", "1"}) or has_other_negatives
    if is_scale:
        return training, []
    is_class_elsewhere = any("-1" in map(str, column.classes) for column in others.values())
    # Numbers that do not count up from 0 or 1, such as 10 and 20, are codes. So -1 may be one too.
    are_codes = rest.isdisjoint({"0", "1"}) and all(name.isdigit() for name in rest)
    if is_class_elsewhere or are_codes:
        return training, ["-1 counts as a class. If it means no label, leave those cells empty."]

    marked_rows = np.sum(training.codes == names.index("-1"))
    note = (
        f"{marked_rows:,} rows have the label -1, which is taken to mean no label. If it is a "
        "class, give it another name."
    )
    kept = [label for label, name in zip(training.classes, names, strict=True) if name != "-1"]
    codes = _renumber(training.codes, training.classes, kept)
    return training._replace(classes=kept, codes=codes), [note]


def _renumber(codes: np.ndarray, old: Sequence[Class], new: Sequence[Class]) -> np.ndarray:
    """Turns places among the `old` classes into places among the `new`, or UNLABELLED."""
    place_of = {str(label): place for place, label in enumerate(new)}
    new_places = [place_of.get(str(label), UNLABELLED) for label in old]
    new_places.append(UNLABELLED)  # The code -1, of a row with no label, takes this last entry.
    return np.array(new_places, np.int32)[codes]
