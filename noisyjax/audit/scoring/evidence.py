"""What the models say about each row, before any person has checked one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from noisyjax.core import suspicion as scores
from noisyjax.core.ambiguity import Ambiguity, TopTwo, top_two
from noisyjax.core.counts import uniform_q
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.labels.encoding import UNLABELLED

_POOLING_CELLS = 2**21  # Rows x classes on which the few pooling weights are fitted.
_LEAST = 1e-3
_EM_STEPS = 20
_NO_CASE = -8.0  # Log odds that flag nothing.
_SIGNIFICANT = 3.0  # Standard errors by which the model must beat chance.
_Z = 1.96

# docs/audit-method.md gives the reason for each of these, and the data on which they were chosen.
_HIDDEN_ERRORS = 4.0  # Where noise resembles confusion, the odds rise by so many times their value.
DOUBTFUL = (0.1, 0.18)  # Over this range of the model's doubt, Q is drawn towards uniform noise,
_MOST_UNIFORM, _CLUELESS = 0.85, 0.3  # by this share, and wholly from this doubt on,
_HUMAN = (0.1, 0.3)  # unless its resemblance to the model's confusion is past this range.
_SOME_NOISE = (0.04, 0.08)  # Over this range of the fitted share per disagreement, noise is sure.
_SETTLED = (0.03, 0.07)  # With fewer disagreements than this, the fitted share is trusted.
_EXPLAINED = (0.95, 0.97)  # So it is if it accounts for this much of them.
_UNSEEN = 12  # A fit can miss so many wrong labels by chance.
_LEAST_WRONG = (0.5, 1.0)  # Then so many disagreements are errors; all, where hard rows are few.
_NEAR = (0.1, 0.3)  # Of the way from chance to always, over which misses count as near.
_FEW_ROWS = 5000
_LOPSIDED, _MANY_ROWS = (0.08, 0.12), (5000, 20000)  # Past either range, Q's pattern is real.
_OWN_MISTAKES = (0.25, 0.8)  # The share of the model's doubt that may pass for noise.
_LEARNED_ERRORS = 0.08  # At most so many labels are wrong in a way that the model has learned.


class Pool(NamedTuple):
    """The members' joint belief."""

    p: np.ndarray  # [N, K], of the true classes.
    q: np.ndarray  # [K, K], fitted with it.
    informative: bool  # Whether it predicts labels better than chance.
    alone: np.ndarray | None  # [N, K], the probabilities of a plain member that has no company.

    def doubt(self, labels: np.ndarray) -> float:
        """The mean of one minus its top probability, over the rows that have a label."""
        return float(1 - self.p[labels != UNLABELLED].max(-1).mean())


class Evidence(NamedTuple):
    """Arrays over all N rows. Those about the label mean nothing for a row that has none."""

    log_odds: np.ndarray  # Of a wrong label.
    rival: np.ndarray  # The most probable true class other than the label.
    p_rival: np.ndarray  # Its probability if the label is wrong.
    p_label: np.ndarray  # The model's probability of the label, from the inputs alone.
    top_two: TopTwo  # Its two most probable classes.
    bounds: tuple[float, float]  # Rough ones on the share of wrong labels.
    informative: bool  # Whether the model predicts labels better than chance.
    near_misses: float = 1.0  # From 0 to 1: how far rejected labels look like uncertain outcomes.
    from_votes: bool = False  # Then the odds have taken in the verified rows already.
    withheld: np.ndarray | float = 0.0  # What the pool's log odds exceed those of the ranking by.

    @property
    def p_suggested(self) -> np.ndarray:
        """The probability that the label is wrong, and the rival right."""
        return scipy.special.expit(self.log_odds) * self.p_rival

    def seconded_by(self, other: "Evidence") -> "Evidence":
        """The same odds, with each rival no surer than the other evidence makes it."""
        theirs = other.p_suggested * (other.rival == self.rival)
        return self._replace(p_rival=np.minimum(self.p_rival, theirs))


def pool_members(members: np.ndarray, plain: np.ndarray, labels: np.ndarray) -> Pool:
    """Pools out-of-sample probabilities [E, N, K], and fits Q.

    A `plain` member estimates Q p and not p. Beside others, its weight makes up for that. Alone, it
    is pooled with a copy of itself that has the noise taken out.
    """
    known = np.flatnonzero(labels != UNLABELLED)
    y, classes = labels[known], members.shape[-1]
    if plain.any() and not plain.all():  # No one kind of model may veto a class.
        members = members + np.float32(_LEAST)
    mean = members.mean(0)[known]
    informative = _beats_chance(mean.argmax(-1), y, classes)
    start = jax.jit(scores.confident_q)(mean, y)
    weights = np.full(len(members), 1 / len(members), np.float32)
    if informative:
        if plain.all():
            members = np.concatenate([members, jax.jit(scores.unmix)(members[0], start)[None]])
        some = known[shuffled(0, Stream.ROWS, len(known))[: _POOLING_CELLS // classes]]
        weights = jax.jit(scores.fit_pool)(members[:, some], labels[some], start)
    p = np.asarray(_pooled(members, weights))
    return with_fitted_q(Pool(p, start, informative, members[0] if plain.all() else None), labels)


def with_fitted_q(pool: Pool, labels: np.ndarray) -> Pool:
    """The pool, with its Q refitted by EM to its probabilities."""
    return pool._replace(q=np.asarray(_fit_q(pool.p, labels, pool.q)))


def score_labels(pool: Pool, labels: np.ndarray) -> Evidence:
    """Ranks the labels, estimates the share that is wrong, and gives each the odds that follow."""
    known, y = labels != UNLABELLED, np.maximum(labels, 0)
    rows, doubt = int(known.sum()), pool.doubt(labels)
    fitted_odds, (log_odds, rival, p_rival), p_label, top, resemblance = jax.device_get(
        _score(pool.p, y, pool.q, doubt)
    )
    differs = known & (top.classes[:, 0] != labels)
    disagreement = differs.sum() / rows
    if not pool.informative:  # Any Q would fit, so nothing speaks against a label.
        bounds = rough_bounds(0, disagreement, rows)
        log_odds = _NO_CASE - p_label.astype(np.float64)
        return Evidence(log_odds, rival, p_rival, p_label, top, bounds, False)

    fitted = scipy.special.expit(fitted_odds[known]).mean(dtype=float)
    raised = scipy.special.expit(fitted_odds[known] + np.log1p(_HIDDEN_ERRORS * resemblance)).mean(
        dtype=float
    )
    noisy = np.interp((fitted + _UNSEEN / rows) / max(disagreement, 1e-9), _SOME_NOISE, (0, 1))
    noisy *= np.interp(disagreement, _SETTLED, (0, 1))
    near = _near_misses(top, labels, differs, len(pool.q))
    strong = np.interp(doubt, DOUBTFUL, (1, 0))
    hard = (len(pool.q) > 2) * max(strong, _FEW_ROWS / (_FEW_ROWS + rows))
    hidden = noisy * near * np.interp(fitted / max(disagreement, 1e-9), _EXPLAINED, (1, 0))
    share = max(raised, hidden * disagreement * np.interp(hard, (0, 1), _LEAST_WRONG))
    low = fitted - doubt * np.interp(near, (0, 1), _OWN_MISTAKES)
    high = max(disagreement + noisy * min(0.75 * doubt, _LEARNED_ERRORS), share)
    pooled = log_odds = log_odds + np.float64(shift_to(log_odds[known].astype(float), share))
    if pool.alone is not None:
        own = pool.alone[np.arange(len(y)), y].astype(float).clip(1e-9, 1 - 1e-9)
        weight = _weight_of_pool(pool.q, strong, resemblance, rows)
        log_odds = weight * pooled - (1 - weight) * scipy.special.logit(own)
        log_odds += shift_to(log_odds[known], share)
        # A single model is sure of a rival only as far as it says so itself, but for the noise.
        p_rival = np.minimum(p_rival, pool.alone[np.arange(len(y)), rival] / (1 - share))
    bounds = rough_bounds(low, high, rows)
    found = Evidence(log_odds, rival, p_rival, p_label, top, bounds, True, near)
    return found._replace(withheld=pooled - log_odds)


def rough_bounds(low: float, high: float, rows: int) -> tuple[float, float]:
    """These shares, widened by their sampling error."""
    ends = np.clip([low, high], 0, 1)
    margins = _Z * np.sqrt(ends * (1 - ends) / rows) + 1 / rows
    return float(max(ends[0] - margins[0], 0)), float(min(ends[1] + margins[1], 1))


def shift_to(log_odds: np.ndarray, share: float) -> float:
    """What to add to all log odds so that their probabilities have this mean."""
    share = float(np.clip(share, 1e-9, 1 - 1e-9))
    reach = abs(log_odds).max() + 25
    return scipy.optimize.brentq(
        lambda shift: scipy.special.expit(log_odds + shift).mean() - share, -reach, reach, xtol=1e-6
    )


def _weight_of_pool(q: np.ndarray, strong: float, resemblance: float, rows: int) -> float:
    """From 0 to 1: how far the pool's ranking replaces that of its one plain member.

    Under uniform noise, no ranking beats a calibrated model's own probability of the label.
    """
    departure = abs(q - _uniform_like(q)).sum(0).mean() / 2
    lopsided, many = np.interp(departure, _LOPSIDED, (0, 1)), np.interp(rows, _MANY_ROWS, (0, 1))
    human = np.interp(resemblance, _HUMAN, (0, 1))
    return max(strong * lopsided, max(strong, human) * many)


def _uniform_like(q: Array | np.ndarray) -> Array:
    return uniform_q(jnp.trace(q) / len(q), len(q))


def _near_misses(top: TopTwo, labels: np.ndarray, differs: np.ndarray, classes: int) -> float:
    """From 0 to 1: how often a label that the model firmly rejects is its second choice.

    A slip of the hand lands on any class. A hard row, or an uncertain outcome, lands on that one.
    """
    sureness = top.probabilities[:, 0]
    if classes == 2 or not differs.any():
        return 1.0
    firm = differs & (sureness >= np.median(sureness[differs]))
    second, by_chance = np.mean(top.classes[firm, 1] == labels[firm]), 1 / (classes - 1)
    return float(np.interp((second - by_chance) / (1 - by_chance), _NEAR, (0, 1)))


@jax.jit
def _pooled(members: Array, weights: Array) -> Array:
    return jax.nn.softmax(scores.pooled(members, weights))


@jax.jit
def _fit_q(p: Array, labels: Array, q: Array) -> Array:
    return jax.lax.fori_loop(0, _EM_STEPS, lambda _, q: scores.improve_q(p, labels, q), q)


@jax.jit
def _score(
    p: Array, y: Array, q: Array, doubt: float
) -> tuple[Array, scores.Suspicion, Array, TopTwo, Array]:
    """The odds under the fitted Q, and the suspicion that ranks the rows.

    Under a doubtful model, most of Q's pattern is the model's own mistakes, unless it is the
    pattern of people's. So the ranking takes a Q that is nearer to uniform noise.
    """
    resemblance = scores.resemblance(p, q)
    mixed = jnp.interp(doubt, jnp.array([*DOUBTFUL, _CLUELESS]), jnp.array([0, _MOST_UNIFORM, 1]))
    mixed *= jnp.interp(resemblance, jnp.array(_HUMAN), jnp.array([1.0, 0.0]))
    ranked = scores.suspicion(p, y, q + mixed * (_uniform_like(q) - q))
    top = top_two(Ambiguity.top, Ambiguity.second, p)
    return scores.suspicion(p, y, q).log_odds, ranked, p[jnp.arange(len(y)), y], top, resemblance


def _beats_chance(predicted: np.ndarray, labels: np.ndarray, classes: int) -> bool:
    """Whether Cohen's kappa is significantly above zero."""
    a, b = (np.bincount(side, minlength=classes) / len(labels) for side in (predicted, labels))
    chance = a @ b
    variance = np.maximum(chance + chance**2 - (a * b) @ (a + b), 1e-12) / len(labels)
    return bool(np.mean(predicted == labels) - chance > _SIGNIFICANT * np.sqrt(variance))
