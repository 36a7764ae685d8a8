"""What the models say about each row, before any person has checked one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from noisyjax.core import suspicion as scores
from noisyjax.core.ambiguity import Ambiguity, TopTwo, top_two
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.labels import UNLABELLED

_POOLING_CELLS = 2**21  # Rows x classes on which the few pooling weights are fitted.
_EM_STEPS = 20
_NO_CASE = -8.0  # Log odds that flag nothing.
_SIGNIFICANT = 3.0  # Standard errors by which the model must beat chance.
# People err on hard rows. A model absorbs those errors as doubt, and no Q counts them. So where
# the noise resembles the model's own confusion, the odds of an error are raised by up to this
# many times their value. The figure was set on CIFAR-10N's random1 labels.
_HIDDEN_ERRORS = 4.0


class Evidence(NamedTuple):
    """Arrays over all N rows. Those about the label mean nothing for a row that has none."""

    log_odds: np.ndarray  # Of a wrong label.
    rival: np.ndarray  # The most probable true class other than the label.
    p_label: np.ndarray  # The model's probability of the label, from the inputs alone.
    top_two: TopTwo  # Its two most probable classes.
    bounds: tuple[float, float]  # Rough ones on the share of wrong labels.
    informative: bool  # Whether the model predicts labels better than chance.


def score_labels(members: np.ndarray, labels: np.ndarray, noise_absorbed: bool) -> Evidence:
    """Pools out-of-sample probabilities [E, N, K], fits Q, and scores each label.

    `noise_absorbed` is for one model that was fitted plainly, and so estimates Q p and not p.
    """
    known = np.flatnonzero(labels != UNLABELLED)
    y, classes = labels[known], members.shape[-1]
    mean = members.mean(0)[known]
    informative = _beats_chance(mean.argmax(-1), y, classes)
    start = jax.jit(scores.confident_q)(mean, y)
    if informative:
        if noise_absorbed:
            members = np.asarray(jax.jit(scores.unmix)(members[0], start))[None]
        some = known[shuffled(0, Stream.ROWS, len(known))[: _POOLING_CELLS // classes]]
        weights = jax.jit(scores.fit_pool)(members[:, some], labels[some], start)
    else:
        weights = np.full(len(members), 1 / len(members), np.float32)
    found = jax.device_get(_score(members, weights, labels, start))
    (log_odds, rival), p_label, top, resemblance = found
    log_odds = log_odds.astype(np.float64)
    if not informative:  # Any Q would fit, so nothing speaks against a label.
        log_odds = _NO_CASE - p_label.astype(np.float64)
    low, high = scipy.special.expit(log_odds[known]).mean(), np.mean(top.classes[known, 0] != y)
    log_odds += np.log1p(_HIDDEN_ERRORS * resemblance)
    bounds = float(min(low, high)), float(max(low, high))
    return Evidence(log_odds, rival, p_label, top, bounds, informative)


@jax.jit
def _score(
    members: Array, weights: Array, labels: Array, q: Array
) -> tuple[scores.Suspicion, Array, TopTwo, Array]:
    p, y = jax.nn.softmax(scores.pooled(members, weights)), jnp.maximum(labels, 0)
    q = jax.lax.fori_loop(0, _EM_STEPS, lambda _, q: scores.improve_q(p, labels, q), q)
    top = top_two(Ambiguity.top, Ambiguity.second, p)
    return scores.suspicion(p, y, q), p[jnp.arange(len(y)), y], top, scores.resemblance(p, q)


def _beats_chance(predicted: np.ndarray, labels: np.ndarray, classes: int) -> bool:
    """Whether Cohen's kappa is significantly above zero."""
    a, b = (np.bincount(side, minlength=classes) / len(labels) for side in (predicted, labels))
    chance = a @ b
    variance = np.maximum(chance + chance**2 - (a * b) @ (a + b), 1e-12) / len(labels)
    return bool(np.mean(predicted == labels) - chance > _SIGNIFICANT * np.sqrt(variance))
