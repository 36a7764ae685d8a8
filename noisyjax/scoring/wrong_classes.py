"""The model of labels that are classes: random slips, or else systematic errors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from noisyjax.core.ambiguity import Ambiguity, TopTwo, top_two
from noisyjax.core.counts import uniform_q
from noisyjax.core.suspicion import confident_q, refit_q, suspicion, unmix
from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import Evidence, beats_chance, fitted_rows, minimise

_SLIPS = np.linspace(0.005, 0.995, 100) ** 2  # The grid of rates at which a label is redrawn,
_SCALES = np.geomspace(0.4, 2.5, 21)  # and that of factors on the pool's logits.
_ROUNDS = 4  # Of fitting the weights and Q in turn.


class Pool(NamedTuple):
    """The members' joint belief in each row's true class, and the errors that go with it."""

    logits: np.ndarray  # [N, K]
    q: np.ndarray  # [K, K], for ranking.
    share: float  # The guess at the share of wrong labels.
    informative: bool
    alone: np.ndarray | None  # [N, K], a lone member's own probabilities, under random slips.


def pool_members(members: np.ndarray, plain: np.ndarray, labels: np.ndarray) -> Pool:
    """Fits both accounts of the labels to out-of-sample probabilities [E, N, K], and weighs them.

    A `plain` member estimates Q p and not p. Beside networks, its weight makes up for that. Alone,
    it is pooled with a copy of itself that has the noise taken out.
    """
    count, known = members.shape[-1], labels >= 0
    rows = fitted_rows(known, count)
    y, members = labels[rows], members + np.float32(assume.FLOOR) * plain[:, None, None]
    q = jax.jit(confident_q)(members[:, rows].mean(0), y)
    if plain.all():
        members = np.stack([members[0], jax.jit(unmix)(members[0], q)])
    logs = np.log(members + np.float32(assume.FLOOR**2))
    some, start = logs[:, rows], np.full(len(logs), 1 / len(logs))

    # A rare class shows only in the logarithms.
    mean = np.exp(some).mean(0) + assume.FLOOR
    informative = any(beats_chance(x, np.eye(count)[y]) for x in (mean, np.log(mean)))

    def fit(weights: np.ndarray, q: np.ndarray, slips: float, steps: int) -> tuple[Any, float]:
        limits = [(0, None)] * len(logs) + [(slips * 1e-4, slips)]
        found, loss = minimise(_misfit, [*weights, slips / 10], limits, some, y, q, steps=steps)
        return found[:-1], loss

    # Labels are right or slip at random,
    weights, uniform_loss = fit(assume.SHARPNESS * start, np.eye(count), 0.99, 60)
    random = np.tensordot(weights, logs, 1)
    # or they go wrong through any Q, and more often on hard rows.
    for _ in range(_ROUNDS):
        start, loss = fit(start, q, 0, 8)
        q = _refitted(np.tensordot(start, some, 1), y, q)
    logits = np.tensordot(start, logs, 1)
    q = np.asarray(_refitted(logits[known], labels[known], q))
    seen = scipy.special.expit(_judged(logits, labels, q)[0].log_odds)[known].mean(dtype=float)
    doubt = _doubt(logits[rows])
    hidden = min(assume.HIDDEN * doubt, assume.PER_SLIP * seen + assume.UNSEEN / known.sum())
    systematic = np.hypot(seen, hidden)

    slips, p_systematic = _slips(random[rows], y, weights.sum() / assume.SHARPNESS)
    is_lopsided = uniform_loss - loss > (count**2 - count) / 2 * np.log(len(y))  # By Schwarz.
    slips = seen if is_lopsided else min(seen, slips)
    if is_uniform := p_systematic < 0.5 and not is_lopsided:
        logits, q = random, np.asarray(uniform_q(jnp.float32(1 - slips), count))
    slips -= assume.SURPRISE * _doubt(logits[rows]) / (count - 1)
    # Like a median of the two accounts: 0 until the systematic one is the more probable, and then
    # rising to 1 as it becomes certain.
    towards_systematic = 2 - 1 / max(p_systematic, 0.5)
    share = np.clip(slips + towards_systematic * max(systematic - slips, 0), 0, 1)
    alone = members[0] if plain.all() and is_uniform else None
    return Pool(logits, q, float(share), informative, alone)


def score_classes(pool: Pool, labels: np.ndarray, classes: np.ndarray) -> Evidence:
    """The case that the pool makes against each label."""
    (log_odds, rival, p_rival), top = _judged(pool.logits, labels, pool.q)
    if pool.alone is not None:  # Then no order beats that of its probability of each label.
        rows, log_odds = np.flatnonzero(labels >= 0), log_odds.copy()
        order = np.lexsort([log_odds[rows], -pool.alone[rows, labels[rows]]])
        log_odds[rows[order]] = np.sort(log_odds[rows])
    agrees = top.classes[:, 0] == labels
    share = pool.share if pool.informative else 0.0  # Then any Q would fit.
    return Evidence(
        log_odds.astype(float), classes[rival], p_rival, share, pool.informative, agrees, top
    )


@jax.jit
@jax.value_and_grad
def _misfit(vector: Array, logs: Array, labels: Array, q: Array) -> Array:
    """Minus the log posterior of the members' weights, and of the rate of redrawn labels."""
    weights, redrawn = vector[:-1], vector[-1]
    p = jax.nn.softmax(jnp.tensordot(weights, logs, 1, precision="highest"))
    p_label = (1 - redrawn) * jnp.sum(q[labels] * p, -1) + redrawn / len(q)
    softness = jnp.log(weights.sum() / assume.SHARPNESS + 1e-3) / assume.SHARPNESS_SPREAD
    return (softness**2 + len(weights) * weights.var()) / 2 - jnp.log(p_label + 1e-12).sum()


def _slips(logits: np.ndarray, labels: np.ndarray, sharpness: float) -> tuple[float, float]:
    """The median share of random slips, and the probability that errors are not such.

    They are not if slips are rare, or if they are better explained as a careless look, which
    favours the classes that the pool half believes in.
    """
    uniform, careless = np.asarray(_likelihoods(logits, labels), float)
    prior = np.log(np.gradient(_SLIPS)) - np.log(_SCALES * sharpness)[:, None] ** 2 / (
        2 * assume.SHARPNESS_SPREAD**2
    )
    wrong = _SLIPS * (1 - 1 / logits.shape[1])
    rare = scipy.stats.expon.logpdf(_SLIPS, scale=assume.RARE_SLIPS)
    accounts = np.array([uniform, uniform + rare, careless + np.log(assume.CARELESS_ODDS)]) + prior
    weights = scipy.special.softmax(scipy.special.logsumexp(accounts, (1, 2)))
    posterior = scipy.special.softmax(scipy.special.logsumexp(accounts[0], 0))
    median = np.interp(0.5, posterior.cumsum() - posterior / 2, wrong)
    return float(median), float(1 - weights[0])


@jax.jit
def _likelihoods(logits: Array, labels: Array) -> Array:
    """[2, scales, rates]: with labels redrawn uniformly, and by a careless look."""

    def at(scale: Array) -> Array:
        p = jax.nn.softmax(scale * jnp.array([1, 0, assume.CARELESS])[:, None, None] * logits)
        own, *looks = p[:, jnp.arange(len(labels)), labels]
        rates = jnp.asarray(_SLIPS)[:, None]
        return jnp.stack([jnp.log((1 - rates) * own + rates * x + 1e-12).sum(1) for x in looks])

    return jax.lax.map(at, jnp.asarray(_SCALES)).swapaxes(0, 1)


@jax.jit
def _refitted(logits: Array, labels: Array, q: Array) -> Array:
    return refit_q(jax.nn.softmax(logits), labels, q)


def _judged(logits: np.ndarray, labels: np.ndarray, q: np.ndarray) -> Any:
    """The `Suspicion` and the `TopTwo`, on the host."""
    return jax.device_get((jax.jit(suspicion)(logits, labels, q), most_probable(logits)))


@jax.jit
def most_probable(logits: Array) -> TopTwo:
    """Each row's two most probable classes, and whether it is ambiguous."""
    return top_two(Ambiguity.top, Ambiguity.second, jax.nn.softmax(logits))


def _doubt(logits: np.ndarray) -> float:
    """The chance that two draws from a row's probabilities differ."""
    return float(1 - np.sum(scipy.special.softmax(logits, 1) ** 2, 1).mean())
