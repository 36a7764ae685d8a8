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
        top: The largest probability is at most this,
        second: and the second largest is at least this.
    """

    split: Literal["train", "test"] = "train"
    top: float = 0.7
    second: float = 0.15

    def __post_init__(self) -> None:
        check_choice("split for the ambiguity filter", self.split, ("train", "test"))
        for name in ("top", "second"):
            object.__setattr__(
                self, name, check_float(f"ambiguous_{name}", getattr(self, name), 0, 1)
            )


def top_two(top: float, second: float, probabilities: Array) -> TopTwo:
    """Applies the rule to probabilities [N, K]."""
    best, classes = jax.lax.top_k(probabilities, 2)
    return TopTwo(classes, best, (best[:, 0] <= top) & (best[:, 1] >= second))
