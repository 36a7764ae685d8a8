"""Reasons to distrust an audit, in plain words."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from noisyjax.audit.beliefs.default_members import forest_error
from noisyjax.audit.beliefs.duplicates import Duplicates
from noisyjax.audit.beliefs.leaks import Leak, grouping
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.labels.spellings import plain_spelling
from noisyjax.errors import listing
from noisyjax.scoring.evidence import Evidence

_TINY_CLASS = 10
_FOREST_SLACK = 0.04  # A good model may be so much better than a quick forest, out of sample.
_WEAK_CONFIDENCE = 0.7
_WEAK_GAIN = 0.25  # Of the way from always guessing the commonest label to full agreement.
_NO_LABEL_WORDS = {"na", "n/a", "nan", "null", "none", "?", "-"}


def about_leaks(leaks: list[Leak]) -> Iterator[str]:
    """What was done about columns through which a label can be looked up."""
    if leaks:
        grouped_by = grouping(leaks)
        together = f", with rows held out together by {grouped_by!r}" if grouped_by else ""
        yield (
            f"Rows that are alike in {listing(repr(leak.name) for leak in leaks)} share their "
            f"label, so each label was judged a second time without that{together}. For a surer "
            "answer, give a column that was filled in from the label as ignore_columns, and one "
            "that names a patient, a session or the like as group_column, in a new folder."
        )


def about_spot_checks(failures: list[tuple[int, int]]) -> Iterator[str]:
    """Groups of suggestions of which too few were right."""
    for right, checked in failures:
        yield (
            f"You confirmed {right:,} of {checked:,} suggestions that were drawn at random. That "
            "is too few to apply others like them unseen, so those are left for your review."
        )


def about_the_classes(data: Dataset) -> Iterator[str]:
    """Classes that are tiny, misspelt, or perhaps no classes."""
    counts = np.bincount(data.y[data.y != UNLABELLED], minlength=len(data.classes))
    rows = {name: int(n) for name, n in zip(data.classes, counts, strict=True) if n}
    if lone := [repr(name) for name, n in rows.items() if n == 1]:
        yield f"A class of one row cannot be judged, so these keep their label: {listing(lone, 8)}."
    if tiny := [f"{name!r} has {n}" for name, n in rows.items() if 1 < n < _TINY_CLASS]:
        yield (
            f"Some classes have too few rows to learn: {listing(tiny, 8)}. Their rows may be "
            "flagged although they are right."
        )
    if typos := list(_typos(rows)):
        yield (
            f"Some classes look like a typo of another: {listing(typos, 8)}. If so, spell them "
            "alike and audit again, into a new folder."
        )
    blanks = _NO_LABEL_WORDS - ({"-"} if "+" in rows else set())
    if words := [repr(name) for name in rows if name.casefold() in blanks]:
        yield f"{listing(words)} counts as a class. If it means no label, leave those cells empty."


def _typos(rows: dict[str, int]) -> Iterator[str]:
    """Twins of a commoner class but for spacing, or of a far commoner but for a letter."""
    exact: dict[str, str] = {}
    near: dict[tuple[str, ...], str] = {}
    for name in sorted(rows, key=lambda name: -rows[name]):
        words = re.split(r"[\s_]+", plain_spelling(name))
        bare = "".join(words)
        # Digits and lone letters tell real classes apart, as in class_1 and type B.
        marks = (*re.findall(r"\d", bare), *(word for word in words if len(word) == 1))
        keys = [(bare[:i] + bare[i + 1 :], *marks) for i in range(len(bare) + 1) if len(bare) > 2]
        alike = [near[key] for key in keys if rows.get(near.get(key, ""), 0) >= 5 * rows[name]]
        if twin := (len(bare) > 2 and exact.get(bare)) or next(iter(alike), None):
            yield f"{name!r} for {twin!r}"
        exact.setdefault(bare, name)
        near |= {key: name for key in keys if key not in near}


def about_the_model(data: Dataset, evidence: Evidence, doubted: np.ndarray) -> Iterator[str]:
    """A model that is too weak to judge, overall or on some classes."""
    if len(doubted):
        yield (
            f"The model doubts every row of {listing(repr(data.classes[k]) for k in doubted)}, "
            "perhaps because it could not learn the class. Only the more suspect half is flagged."
        )
    if not evidence.informative:
        yield (
            "The model is too weak to judge: it predicts the labels no better than chance. No flag "
            "does not mean no wrong label. It needs features that bear on the label."
        )
    if not (evidence.informative and evidence.top_two):
        return
    known = data.y != UNLABELLED
    y, predicted = data.y[known], evidence.top_two.classes[known, 0]
    counts = np.bincount(y, minlength=len(data.classes))
    agreement, guess = np.mean(predicted == y), counts.max() / len(y)
    confidence = evidence.top_two.probabilities[known, 0].mean()
    if confidence < _WEAK_CONFIDENCE or agreement - guess < _WEAK_GAIN * (1 - guess):
        yield (
            f"The model may be too weak to judge: it agrees with {agreement:.0%} of the labels, "
            f"where always guessing the commonest class gives {guess:.0%}. Many flags may be its "
            "own mistakes, or labels that are only surprising."
        )
    else:
        hits = np.bincount(y, predicted == y, len(counts))
        lost = np.flatnonzero((counts >= _TINY_CLASS) & (hits < 0.2 * counts))
        if len(lost):
            yield (
                f"The model hardly recognises {listing((repr(data.classes[k]) for k in lost), 8)}. "
                "Flags there may only mean that the class is rare or hard."
            )


def about_repeats(data: Dataset, duplicates: Duplicates) -> Iterator[str]:
    """Copies that disagree, or that leak into the test split."""
    if (conflict := duplicates.conflicts(data.y)).any():
        twin = "a near duplicate" if data.source.encoding else "an identical row"
        yield f"{conflict.sum():,} rows have {twin} with another label. See the column conflict."
    if crossing := np.sum(duplicates.test_twin >= 0):
        yield (
            f"{crossing:,} training images have a near duplicate in the test split. The column "
            "test_duplicate names it."
        )


def about_probabilities(data: Dataset, p: np.ndarray, featureless: bool) -> Iterator[str]:
    """Probabilities that fit other classes, or the labels better than their confidence allows."""
    known = data.y != UNLABELLED
    votes = pd.crosstab(p.argmax(1)[known], data.y[known])
    astray = [
        f"the column of {data.classes[k]!r} fits {data.classes[row.idxmax()]!r}"
        for k, row in votes.iterrows()
        if row.max() >= max(3 * row.get(k, 0), _TINY_CLASS)
    ]
    if astray:
        yield (
            f"Among the probabilities, {listing(astray, 4)}. Check the order of their columns and "
            "rows, or whether whole classes are mislabelled. The figures assume neither."
        )
    missed, expected = np.mean((p.argmax(1) != data.y)[known]), np.mean(1 - p.max(1)[known])
    too_good = missed < 0.002 or missed < min(0.03, expected / 3)
    if too_good and (featureless or forest_error(data) > 2 * missed + _FOREST_SLACK):
        yield (
            f"The probabilities look in-sample: they agree with {1 - missed:.1%} of the labels. A "
            "model that trained on these rows hides their wrong labels. Use cross-validation."
        )
