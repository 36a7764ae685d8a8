"""The model of labels that are tags: a true set, in which one tag may be dropped or added."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy
from jax import Array

from noisyjax.data.labels.tags import tag_sets
from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import Evidence, beats_chance, fitted_rows, minimise

_FOLDS = 5
_NEVER = -50.0  # The log odds that an unknown tag is wrong. Infinite ones mark a decided row.


class TagPool(NamedTuple):
    """Arrays over rows and tags."""

    logits: np.ndarray  # Of each tag being true, given the inputs and the row's other tags.
    rates: np.ndarray  # [2, K]: how often a tag is added wrongly, and how often it is dropped.
    informative: bool
    stated: np.ndarray  # bool: the label says yes or no.


def pool_tags(
    members: np.ndarray,
    ticks: np.ndarray,
    known: np.ndarray,
    alone: bool,
    unknown: np.ndarray | None = None,
) -> TagPool:
    """Fits the model to probabilities [E, N, K] and labels [N, K].

    `alone` omits the other tags. `unknown` [N, K] marks the tags that say neither yes nor no.
    """
    stated = np.ones_like(ticks) if unknown is None else ~unknown
    mean, count = members.mean(0).clip(assume.FLOOR, 1 - assume.FLOOR), ticks.shape[1]
    clues = [*scipy.special.logit(members.clip(assume.FLOOR, 1 - assume.FLOOR))]
    voices, rows = len(clues), fitted_rows(known, count * len(clues))
    if not alone:
        likely = np.where(stated, ticks, mean > 0.5)
        clues += [clue * known[:, None] for clue in _from_other_tags(mean, likely, known)]
    usual = np.r_[
        np.full(voices, assume.SHARPNESS / voices), [1, 1, 1, 0, 0][: len(clues) - voices]
    ]
    start = np.r_[usual / 2, np.zeros(3 * count), -3, -3]
    some = np.stack([clue[rows] for clue in clues])
    found, _ = minimise(_misfit, start, None, some, ticks[rows], stated[rows], usual, steps=150)
    weights, offsets, rates = jax.device_get(_unpacked(found, ticks[rows]))
    logits = sum(map(np.multiply, weights, clues)) + offsets
    observed = np.where(stated[rows], ticks[rows], mean[rows].mean(0))
    return TagPool(logits, rates, beats_chance(mean[rows], observed), stated)


def score_tags(pool: TagPool, ticks: np.ndarray, known: np.ndarray, tags: tuple) -> Evidence:
    """Each tag's odds of being wrong are those of the set that differs in it alone."""
    (added, dropped), logits = pool.rates, pool.logits.astype(float)
    flips = np.where(
        ticks, np.log(added / (1 - dropped)) - logits, np.log(dropped / (1 - added)) + logits
    )
    flips = np.where(pool.stated, flips, _NEVER)
    log_odds = scipy.special.logsumexp(flips, 1)
    rivals = ticks ^ (pool.stated & (flips.argmax(1)[:, None] == np.arange(len(tags))))
    p_top = scipy.special.expit(abs(logits))
    share = float(scipy.special.expit(log_odds[known]).mean())
    return Evidence(
        log_odds,
        tag_sets(np.where(known[:, None], rivals, logits > 0), tags),
        np.where(known, np.exp(flips.max(1) - log_odds), p_top.prod(1)),
        share if pool.informative else 0.0,
        pool.informative,
        agrees=(ticks == (logits > 0)).all(1, where=pool.stated),
    )


def _from_other_tags(mean: np.ndarray, ticks: np.ndarray, known: np.ndarray) -> list[np.ndarray]:
    """Clues [N, K] to each tag from the row's others. No row vouches for itself."""
    logit, others = scipy.special.logit(mean), ticks.sum(1, keepdims=True) - ticks
    # How the other tags depart from their probabilities, by regression on the other folds.
    residuals, moved = (ticks - mean) * known[:, None], np.zeros_like(mean)
    for held in np.arange(len(mean)) % _FOLDS == np.arange(_FOLDS)[:, None]:
        precision = np.linalg.inv(residuals[~held].T @ residuals[~held] + np.eye(len(mean.T)))
        moved[held] = residuals[held] - residuals[held] @ precision / precision.diagonal()
    # How often the row's set occurs with the tag, and how often without.
    codes = np.random.default_rng(0).integers(2**40, size=ticks.shape[1])
    own = ticks @ codes
    counts = pd.Series(own[known]).value_counts()
    with_it, without = (
        counts.reindex((own[:, None] + codes * (on - ticks)).ravel(), fill_value=0)
        .to_numpy()
        .reshape(ticks.shape)
        - (ticks == on) * known[:, None]
        for on in (1, 0)
    )
    usual = ticks[known].mean(0).clip(assume.FLOOR, 1 - assume.FLOOR)
    clues = [
        scipy.special.logit((mean + moved).clip(assume.FLOOR, 1 - assume.FLOOR)) - logit,
        moved,
        np.log((with_it / usual + 1) / (without / (1 - usual) + 1)),
        others == 0,
        others,
    ]
    return [clue.astype(np.float32) for clue in clues]


@jax.jit
def _unpacked(vector: Array, ticks: Array) -> tuple[Array, Array, Array]:
    """The clues' weights, the tags' offsets, and their rates.

    The vector ends with the log odds that a row gains a tag, and that it loses one. Each tag's
    rates depart from an even share of those.
    """
    count, held = ticks.shape[1], ticks.sum(1).mean()
    weights, own, odds = jnp.split(vector, [len(vector) - 3 * count - 2, len(vector) - 2])
    offsets, *departures = own.reshape(3, count)
    even = odds - jnp.log(jnp.maximum(jnp.array([count - held, held]), 1))
    return weights, offsets, jax.nn.sigmoid(even[:, None] + jnp.stack(departures) / 2) / 2


@jax.jit
@jax.value_and_grad
def _misfit(vector: Array, clues: Array, ticks: Array, stated: Array, usual: Array) -> Array:
    """Minus the log posterior.

    The labels only bound the rates from above. If some tags are plain to see, that bound is met,
    so the prior leans to sharp probabilities and to high rates.
    """
    weights, offsets, (added, dropped) = _unpacked(vector, ticks)
    p = jax.nn.sigmoid(jnp.tensordot(weights, clues, 1, precision="highest") + offsets)
    p_tick, odds = added + (1 - added - dropped) * p, vector[-2:]
    softness = jnp.sum((weights - usual) ** 2)
    prior = (softness + jnp.sum(vector[len(usual) : -2] ** 2) + (odds[0] - odds[1]) ** 2) / 2
    prior -= jax.nn.log_sigmoid(odds).sum()
    return prior - jnp.log(jnp.where(ticks, p_tick, 1 - p_tick) + 1e-12).sum(where=stated)
