"""Reasons to distrust an audit, in plain words."""

import difflib
from collections.abc import Iterator

import numpy as np

from noisyjax.auditing.evidence import Evidence
from noisyjax.data.dataset import Dataset
from noisyjax.data.labels import UNLABELLED
from noisyjax.errors import listing

_TINY_CLASS = 10
_WEAK_CONFIDENCE = 0.7
_WEAK_GAIN = 0.25  # Of the way from always guessing the commonest label to full agreement.
_NO_LABEL_WORDS = {"na", "n/a", "nan", "null", "none", "?", "-"}


def about_the_classes(data: Dataset) -> Iterator[str]:
    """Classes that are tiny, misspelt, or perhaps no classes."""
    counts = np.bincount(data.y[data.y != UNLABELLED], minlength=len(data.classes))
    rows = {name: int(n) for name, n in zip(data.classes, counts, strict=True) if n}
    if tiny := [f"{name!r} has {n}" for name, n in rows.items() if n < _TINY_CLASS]:
        yield (
            f"Some classes have too few rows to learn: {listing(tiny, 8)}. Their rows may be "
            "flagged although they are right."
        )
    if typos := [f"{name!r} for {twin!r}" for name in rows if (twin := _twin(name, rows))]:
        yield (
            f"Some classes look like a typo of another: {listing(typos, 8)}. If so, spell them "
            "alike and audit again."
        )
    if words := [repr(name) for name in rows if name.casefold() in _NO_LABEL_WORDS]:
        yield f"{listing(words)} counts as a class. If it means no label, leave those cells empty."


def _twin(name: str, rows: dict[str, int]) -> str | None:
    """A commoner class that differs in case or spacing, or a far commoner one spelled alike."""

    def bare(text: str) -> str:
        return "".join(text.casefold().replace("_", " ").split()).removesuffix(".0")

    def digits(text: str) -> str:
        return "".join(filter(str.isdigit, text))

    for other, count in rows.items():
        if (count, other) <= (rows[name], name):
            continue
        if bare(other) == bare(name):
            return other
        if count >= 4 * rows[name] and len(name) > 2 and digits(other) == digits(name):
            a, b = bare(name), bare(other)
            if sorted(a) == sorted(b) or difflib.SequenceMatcher(None, a, b).ratio() >= 0.75:
                return other
    return None


def about_the_model(data: Dataset, evidence: Evidence) -> Iterator[str]:
    """A model that is too weak to judge, overall or on some classes."""
    known = data.y != UNLABELLED
    y, predicted = data.y[known], evidence.contest.classes[known, 0]
    counts = np.bincount(y, minlength=len(data.classes))
    agreement, guess = np.mean(predicted == y), counts.max() / len(y)
    confidence = evidence.contest.probabilities[known, 0].mean()
    if not evidence.informative:
        yield (
            "The model is too weak to judge: it predicts the labels no better than chance. No flag "
            "does not mean no wrong label. Give it better features, or use probabilities."
        )
    elif confidence < _WEAK_CONFIDENCE or agreement - guess < _WEAK_GAIN * (1 - guess):
        yield (
            f"The model may be too weak to judge: it agrees with {agreement:.0%} of the labels, "
            f"where always guessing the commonest class gives {guess:.0%}. Many flags may be its "
            "own mistakes. Verify the random sample before you trust the share."
        )
    else:
        hits = np.bincount(y, predicted == y, len(counts))
        lost = np.flatnonzero((counts >= _TINY_CLASS) & (hits < 0.2 * counts))
        if len(lost):
            yield (
                f"The model hardly recognises {listing((repr(data.classes[k]) for k in lost), 8)}. "
                "Flags there may only mean that the class is rare or hard."
            )


def about_probabilities(data: Dataset, p: np.ndarray) -> Iterator[str]:
    """Probabilities that side with the labels more often than their own confidence allows."""
    known = data.y != UNLABELLED
    missed, expected = np.mean((p.argmax(1) != data.y)[known]), np.mean(1 - p.max(1)[known])
    if missed < 0.002 or missed < min(0.03, expected / 3):
        yield (
            f"The probabilities look in-sample: they agree with {1 - missed:.1%} of the labels. A "
            "model that trained on these rows hides their wrong labels. Use cross-validation."
        )
