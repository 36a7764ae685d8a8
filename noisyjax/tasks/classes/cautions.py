"""Warnings about classes, and about the user's own probabilities for them."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from noisyjax.errors import listing
from noisyjax.tasks.spellings import plain_spelling

TINY_CLASS = 10  # A class of fewer rows is hard to learn.
_NO_LABEL_WORDS = {"na", "n/a", "nan", "null", "none", "?", "-"}
_SHORTEST_WORD = 3  # Shorter names differ by a letter on purpose.
_TYPO_RARITY = 5  # A class is taken for a typo of one that has so many times its rows.
_FOREST_SLACK = 0.04  # A good model may be so much better than a quick forest, out of sample.
_NEAR_ZERO_ERROR = 0.002  # Probabilities that miss a smaller share of the labels are suspect.
_LOW_ERROR = 0.03  # So are those under this share, if their own confidence expects far more misses.


def about_classes(classes: Sequence[str], y: np.ndarray) -> list[str]:
    """Warns of classes that are tiny, misspelt, or perhaps no classes."""
    counts = np.bincount(y[y >= 0], minlength=len(classes)).tolist()
    rows_of = {name: count for name, count in zip(classes, counts, strict=True) if count}
    warnings = []

    lone = [repr(name) for name, rows in rows_of.items() if rows == 1]
    if lone:
        warnings.append(
            f"A class of one row cannot be judged, so these keep their label: {listing(lone, 8)}."
        )
    tiny = [f"{name!r} has {rows}" for name, rows in rows_of.items() if 1 < rows < TINY_CLASS]
    if tiny:
        warnings.append(
            f"Some classes have too few rows to learn: {listing(tiny, 8)}. Their rows may be "
            "flagged although they are right."
        )
    typos = _typos(rows_of)
    if typos:
        warnings.append(
            f"Some classes look like a typo of another: {listing(typos, 8)}. If so, spell them "
            "alike and audit again, into a new folder."
        )
    no_label_words = _NO_LABEL_WORDS
    if "+" in rows_of:  # Beside a plus, a minus is a class.
        no_label_words = no_label_words - {"-"}
    blanks = [repr(name) for name in rows_of if name.casefold() in no_label_words]
    if blanks:
        warnings.append(
            f"{listing(blanks)} counts as a class. If it means no label, leave those cells empty."
        )
    return warnings


def _typos(rows_of: Mapping[str, int]) -> list[str]:
    """Lists the classes that look like a typo of a commoner class.

    A typo differs from the commoner class only in spacing, or by one letter if that class is far
    commoner. `rows_of` has each class's number of rows.
    """
    typos = []
    # Each class is compared with the commoner ones, which earlier turns have put in these dicts.
    commoner_by_letters: dict[str, str] = {}
    commoner_by_key: dict[tuple[str, ...], str] = {}
    commonest_first = sorted(rows_of, key=lambda name: -rows_of[name])
    for name in commonest_first:
        words = re.split(r"[\s_]+", plain_spelling(name))  # At spaces and underscores.
        letters = "".join(words)
        if len(letters) < _SHORTEST_WORD:
            continue
        keys = _keys_without_one_letter(words)  # Names that differ by one letter share a key.
        similar = [commoner_by_key[key] for key in keys if key in commoner_by_key]
        far_commoner = [
            other for other in similar if rows_of[other] >= _TYPO_RARITY * rows_of[name]
        ]
        if letters in commoner_by_letters:  # The two differ only in spacing.
            typos.append(f"{name!r} for {commoner_by_letters[letters]!r}")
        elif far_commoner:
            typos.append(f"{name!r} for {far_commoner[0]!r}")

        commoner_by_letters.setdefault(letters, name)
        for key in keys:
            commoner_by_key.setdefault(key, name)
    return typos


def _keys_without_one_letter(words: list[str]) -> list[tuple[str, ...]]:
    """Returns keys for a name, of which two names share one if they differ by a single letter.

    The keys of "cat" hold "at", "ct", "ca" and "cat". So "cart" and "cut" each share one with it.
    """
    letters = "".join(words)
    # Digits and lone letters tell real classes apart, as in class_1 and type B.
    digits = re.findall(r"\d", letters)
    lone_letters = [word for word in words if len(word) == 1]
    shortened = [letters[:gap] + letters[gap + 1 :] for gap in range(len(letters))]
    variants = [*shortened, letters]
    return [(variant, *digits, *lone_letters) for variant in variants]


def about_probabilities(
    classes: Sequence[str],
    probabilities: np.ndarray,
    y: np.ndarray,
    honest_error: Callable[[], float] | None,
) -> list[str]:
    """Warns of probabilities [N, K] that fit other classes, or fit the labels suspiciously well.

    `honest_error()` is how often a quick forest misses a label in rows that it has not seen. It is
    None if the rows have no features.
    """
    is_labelled = y >= 0
    labels = y[is_labelled]
    predicted = probabilities.argmax(1)[is_labelled]
    warnings = []

    misplaced = _misplaced_columns(classes, predicted, labels)
    if misplaced:
        warnings.append(
            f"Among the probabilities, {listing(misplaced, 4)}. Check the order of their columns "
            "and rows, or whether whole classes are mislabelled. The figures assume neither."
        )

    error = np.mean(predicted != labels)
    expected_error = np.mean(1 - probabilities.max(1)[is_labelled])
    is_far_under_expected = error < min(_LOW_ERROR, expected_error / 3)
    is_too_good = error < _NEAR_ZERO_ERROR or is_far_under_expected
    far_higher_error = 2 * error + _FOREST_SLACK
    # Easy labels give a low error too. So a forest, if there is one, must miss far more of them.
    if is_too_good and (honest_error is None or honest_error() > far_higher_error):
        warnings.append(
            f"The probabilities look in-sample: they agree with {1 - error:.1%} of the labels. A "
            "model that trained on these rows hides their wrong labels. Use cross-validation."
        )
    return warnings


def _misplaced_columns(
    classes: Sequence[str], predicted: np.ndarray, labels: np.ndarray
) -> list[str]:
    """Lists the predicted classes whose rows have some other label three times as often."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (predicted, labels), 1)  # Counts the rows by [predicted class, label].
    misplaced = []
    for column, label_counts in enumerate(counts):
        agreeing_rows = label_counts[column]
        commonest_label_rows = label_counts.max()
        are_enough_to_tell = commonest_label_rows >= TINY_CLASS
        if are_enough_to_tell and commonest_label_rows >= 3 * agreeing_rows:
            commonest = classes[int(label_counts.argmax())]
            misplaced.append(f"the column of {classes[column]!r} fits {commonest!r}")
    return misplaced
