"""Classes that are the steps of a scale, such as ratings from 1 to 10.

A 6 where a 7 is expected is no sign of an error, and a 2 is. Class numbers look just like ratings,
so the models' own doubts decide: on a scale, they hesitate between neighbours.

A right rating is the step nearest to a normal draw around the expected one, and a wrong rating is
any step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from noisyjax.core.ambiguity import Ambiguity
from noisyjax.scoring.evidence import Evidence, fitted_rows

_FEWEST_STEPS = 5  # On a shorter scale, most classes are neighbours by chance.
_NEIGHBOURS = 0.8  # The share of the rows whose two most probable classes must be neighbours.


class _Scale(NamedTuple):
    """The model's parameters, each free to take any value."""

    offset: float
    slope: float  # On the members' standardised prediction.
    log_spread: float
    redrawn_log_odds: float

    @property
    def redrawn(self) -> float:
        """The share of the ratings that are drawn from all steps alike."""
        return scipy.special.expit(np.clip(self.redrawn_log_odds, -20, 20))

    def p_true(self, predictions: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """[N, K]: the probability of each true rating. The ends take all that lies beyond them."""
        borders = np.r_[-np.inf, np.arange(len(steps) - 1) + 0.5, np.inf]
        centres = self.offset + self.slope * predictions[:, None]
        below = scipy.special.ndtr((borders - centres) / np.exp(self.log_spread))
        return np.diff(below)[:, steps] + 1e-12


def in_order_if_ratings(
    by_class: Evidence, members: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> Evidence:
    """Judges ratings by how far they lie from the expected one. Other classes keep `by_class`.

    Args:
        by_class: The evidence that ignores any order.
        members: [E, N, K], out-of-sample probabilities.
        labels: [N], class numbers or -1.
        classes: Their names.
    """
    values = pd.to_numeric(pd.Series(classes), errors="coerce").to_numpy(float)
    if len(values) < _FEWEST_STEPS or not (by_class.informative and np.isfinite(values).all()):
        return by_class
    steps = values.argsort().argsort()  # Each class's place on the scale.
    p = members.mean(0)
    if not _wavers_between_neighbours(p, steps):
        return by_class

    known = labels >= 0
    expected = p @ steps
    predictions = (expected - expected.mean()) / expected.std()
    rows = fitted_rows(known)

    def misfit(vector: np.ndarray) -> float:
        scale = _Scale(*vector)
        p_label = scale.p_true(predictions[rows], steps)[np.arange(len(rows)), labels[rows]]
        return -np.log((1 - scale.redrawn) * p_label + scale.redrawn / len(steps)).sum()

    start = _Scale(expected.mean(), expected.std(), log_spread=0, redrawn_log_odds=-3)
    fitted = _Scale(*scipy.optimize.minimize(misfit, start, method="Nelder-Mead").x)

    p_true = fitted.p_true(predictions, steps)
    redrawn = fitted.redrawn
    is_given = labels[:, None] == np.arange(len(steps))
    p_others = np.where(is_given, 0, p_true)
    as_wrong = redrawn / len(steps) * p_others.sum(1)
    as_right = (1 - redrawn + redrawn / len(steps)) * p_true[np.arange(len(labels)), labels]
    log_odds = np.log(as_wrong / as_right)
    return by_class._replace(
        log_odds=log_odds,
        rival=np.array(classes, object)[p_others.argmax(1)],
        p_rival=p_others.max(1) / p_others.sum(1),
        share=float(scipy.special.expit(log_odds[known]).mean()),
    )


def _wavers_between_neighbours(p: np.ndarray, steps: np.ndarray) -> bool:
    if p.max(1).mean() > Ambiguity.top:  # The models can tell a step from the next.
        return False
    top_two = steps[np.argpartition(-p, 1, axis=1)[:, :2]]
    return bool(np.mean(abs(top_two[:, 0] - top_two[:, 1]) == 1) >= _NEIGHBOURS)
