"""What a model scores on the test rows if it has learned nothing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_STANDARD_ERRORS = 2  # An accuracy is clearly above chance if it is so many above it.


class Chance(NamedTuple):
    """The accuracy of a model that ignores its inputs.

    Attributes:
        strategy: What that model does, in words.
        accuracy: Its expected accuracy.
        standard_error: That of such an accuracy, on these test rows.
    """

    strategy: str
    accuracy: float
    standard_error: float

    def is_beaten_by(self, accuracy: float) -> bool:
        """Returns whether an accuracy is clearly above this one."""
        return accuracy > self.accuracy + _STANDARD_ERRORS * self.standard_error


def chance_on(test_class_rows: Sequence[int], metric: str) -> Chance:
    """Returns what guessing scores in `test_accuracy` or in `balanced_accuracy`.

    The balanced accuracy is a mean over the K classes that have test rows. A guess is right for
    p = 1/K of each, so a class with n rows has the variance p (1 - p) / n. Rare ones dominate.

    Args:
        test_class_rows: The number of test rows of each class.
        metric: The accuracy.
    """
    class_rows = np.array([rows for rows in test_class_rows if rows > 0])
    if metric == "balanced_accuracy":
        share = 1 / len(class_rows)
        class_variances = share * (1 - share) / class_rows
        standard_error = math.sqrt(class_variances.sum()) / len(class_rows)
        return Chance("guessing", share, standard_error)
    share = float(class_rows.max() / class_rows.sum())
    standard_error = math.sqrt(share * (1 - share) / class_rows.sum())
    return Chance("always answering the commonest class", share, standard_error)
