"""Wang's ambiguity filter: rows on which a model hesitates between two classes."""

import dataclasses
from typing import Literal, NamedTuple

import jax
from jax import Array

from noisyjax.errors import check_choice, check_float


class TopTwo(NamedTuple):
    """Each row's two most probable classes, the winner first."""

    classes: Array  # [N, 2]
    probabilities: Array  # [N, 2]
    ambiguous: Array  # [N] bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ambiguity:
    """Which rows count as ambiguous. The rule never reads a label.

    Attributes:
        split: The rows to filter: train or test.
        top: A row is ambiguous only if its largest probability is at most this.
        second: Its second largest probability must also be at least this.
    """

    split: Literal["train", "test"] = "train"
    top: float = 0.7
    second: float = 0.15

    def __post_init__(self) -> None:
        check_choice("split for the ambiguity filter", self.split, ("train", "test"))
        for name in ("top", "second"):
            threshold = check_float(f"ambiguous_{name}", getattr(self, name), low=0, high=1)
            object.__setattr__(self, name, threshold)  # The class is frozen.


def top_two(top: float, second: float, probabilities: Array) -> TopTwo:
    """Applies the thresholds of `Ambiguity` to probabilities [N, K]."""
    largest, classes = jax.lax.top_k(probabilities, 2)
    ambiguous = (largest[:, 0] <= top) & (largest[:, 1] >= second)
    return TopTwo(classes=classes, probabilities=largest, ambiguous=ambiguous)
