"""The model of errors for labels that are classes.

A row has a true class t with the probability p[t], which depends on its inputs. It gets the label
y with the probability Q[y, t], where Q is the transition matrix. By Bayes' rule,

    odds that y is wrong = (sum over t != y of Q[y, t] * p[t]) / (Q[y, y] * p[y]).

`label_odds` computes that. `pool_members` finds p and Q. The members are the E classifiers that
have predicted each row without training on it. A member is plain if it was trained as if all labels
were right. The networks are not, since they correct for wrong labels. The members are pooled as

    p = softmax(sum over members e of weight[e] * log p_e),

and the weights are fitted to the labels under two hypotheses:

- Uniform errors, or slips: some share of the labels is redrawn from all classes alike.
- Systematic errors: Q is any matrix.

The systematic fit supplies p and Q if its free Q fits much better, or if `class_share.py` finds
signs of such errors, as when wrong labels favour plausible classes. Otherwise the uniform fit does.

That file also guesses the share of wrong labels. It starts from the errors that the members show.
The likelier systematic errors are, the more it adds for errors that the members have learned.

Two cases change the odds afterwards. If errors are uniform and the only member is a plain one, such
as the user's own probabilities, the rows are ranked by that member. And each source of labels may
get a Q of its own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from noisyjax.core.ambiguity import Ambiguity, TopTwo, top_two
from noisyjax.core.counts import expected_counts, pair_counts, shrunk_q, uniform_q
from noisyjax.core.losses import floored
from noisyjax.scoring import assumptions as assume
from noisyjax.scoring import class_share, sources
from noisyjax.scoring.evidence import (
    Evidence,
    Predictions,
    beats_chance,
    minimise,
    rows_to_fit,
)

_MOST_REDRAWN = 0.99  # The highest share of redrawn labels that is fitted.
_ROUNDS = 4  # Under systematic errors, the weights and Q are fitted in turn so many times.
_REFIT_STEPS = 10
_UNMIX_STEPS = 20


class LabelOdds(NamedTuple):
    """Bayes' rule, applied to each row."""

    log_odds: Array  # [N], that the label is wrong.
    suggestion: Array  # [N], the most probable true class other than the label.
    p_suggestion: Array  # [N], its probability if the label is wrong.


class Pool(NamedTuple):
    """The fitted model."""

    logits: np.ndarray  # [N, K], whose softmax is p.
    q: np.ndarray  # [K, K], q[label, true].
    share: float  # The guess at the share of wrong labels.
    informative: bool  # Whether the members predict the labels better than chance.
    # [N, K]: the probabilities of a lone plain member, if errors are uniform. Otherwise None.
    lone_member: np.ndarray | None


class _Fit(NamedTuple):
    """The fit under one of the two hypotheses."""

    weights: np.ndarray  # [E]
    logits: np.ndarray  # [N, K]
    loss: float  # Minus the log posterior, on the fitted rows.


def score_classes(
    predictions: Predictions, labels: np.ndarray, source: np.ndarray | None = None
) -> Evidence:
    """Returns the evidence against labels [N], which are class numbers or -1 for no label.

    If `source` [N] numbers who gave each label, the sources may each get a Q of their own.
    """
    pool = pool_members(predictions, labels)
    odds = jax.device_get(label_odds(pool.logits, labels, pool.q))
    top = jax.device_get(two_most_probable(pool.logits))
    log_odds = odds.log_odds
    if pool.lone_member is not None:
        log_odds = _in_order_of_member(log_odds, pool.lone_member, labels)
    evidence = Evidence(
        log_odds=log_odds.astype(float),
        suggestion=odds.suggestion,
        p_suggestion=odds.p_suggestion,
        # Members that predict no better than chance cannot show any noise.
        share=pool.share if pool.informative else 0.0,
        informative=pool.informative,
        agrees=top.classes[:, 0] == labels,  # The label is the most probable class.
        top_two=top,
    )
    if source is None or not pool.informative:
        return evidence
    return _with_sources(evidence, pool, odds.log_odds, labels, source)


@jax.jit
def label_odds(logits: Array, labels: Array, q: Array) -> LabelOdds:
    """Applies Bayes' rule to logits [N, K], labels [N] and q [K, K].

    A row whose label is -1 has only p, so its suggestion is its most probable class.

    >>> q = jnp.array([[0.8, 0.2], [0.2, 0.8]])
    >>> odds = label_odds(jnp.log(jnp.array([[0.9, 0.1]])), jnp.array([1]), q)
    >>> print(f"{jnp.exp(odds.log_odds[0]):.2f}")
    2.25
    """
    has_no_label = labels[:, None] < 0
    log_q_of_label = jnp.where(has_no_label, 0, jnp.log(floored(q[labels])))  # [N, K]
    return _odds_of_joint(log_q_of_label + logits, labels)


@jax.jit
def _odds_of_joint(log_joint: Array, labels: Array) -> LabelOdds:
    """Finishes Bayes' rule, from log(Q[y, t] * p[t]) as [N, K], up to a constant in each row."""
    is_label = jax.nn.one_hot(labels, log_joint.shape[1], dtype=bool)
    log_others = jnp.where(is_label, -jnp.inf, log_joint)
    log_wrong = jax.nn.logsumexp(log_others, -1)
    log_right = log_joint[jnp.arange(len(labels)), labels]
    return LabelOdds(
        log_odds=log_wrong - log_right,
        suggestion=log_others.argmax(-1),
        p_suggestion=jnp.exp(log_others.max(-1) - log_wrong),
    )


@jax.jit
def two_most_probable(logits: Array) -> TopTwo:
    """Returns each row's two most probable classes, and whether the row is ambiguous.

    That is judged by the default thresholds of `Ambiguity`.
    """
    probabilities = jax.nn.softmax(logits)
    return top_two(Ambiguity.top, Ambiguity.second, probabilities)


# How p and Q are found.


def pool_members(predictions: Predictions, labels: np.ndarray) -> Pool:
    """Fits p and Q under both hypotheses, picks one, and guesses the share of wrong labels."""
    classes = predictions.values.shape[-1]
    is_labelled = labels >= 0
    rows = rows_to_fit(is_labelled, classes)
    members, first_q = _members_to_pool(predictions, labels, rows)
    log_members = np.log(members + np.float32(assume.FLOOR**2))

    # 1. Fit both hypotheses.
    uniform = _fit_uniform(log_members, labels, rows)
    systematic, systematic_q = _fit_systematic(log_members, labels, rows, first_q)
    odds = jax.device_get(label_odds(systematic.logits, labels, systematic_q))
    # The share of wrong labels that the labels themselves show. More may hide on hard rows.
    visible_share = scipy.special.expit(odds.log_odds)[is_labelled].mean(dtype=float)

    # 2. Choose one. By Schwarz's criterion, a free Q must lower the loss by log(rows) / 2 for each
    # of its parameters.
    free_parameters = classes * (classes - 1)
    price_of_free_q = free_parameters / 2 * np.log(len(rows))
    needs_free_q = uniform.loss - systematic.loss > price_of_free_q
    fitted_slips, p_systematic = class_share.weigh_hypotheses(
        uniform.logits[rows], labels[rows], uniform.weights.sum()
    )
    # The share of labels that look like slips, which sets the uniform Q.
    if needs_free_q:
        seeming_slips = visible_share  # The uniform fit is too poor for its estimate to count.
    else:
        seeming_slips = min(visible_share, fitted_slips)

    is_uniform = p_systematic < 0.5 and not needs_free_q
    if is_uniform:
        logits = uniform.logits
        q = np.asarray(_uniform_q(jnp.float32(1 - seeming_slips), classes))
    else:
        logits = systematic.logits
        q = systematic_q

    # 3. Guess the share of wrong labels from both, whichever one supplied p and Q.
    if_slips = class_share.share_if_slips(seeming_slips, logits[rows])
    if_systematic = class_share.share_if_systematic(
        visible_share, systematic.logits[rows], is_labelled, from_text=predictions.from_text
    )
    has_lone_member = predictions.is_plain.all()  # With no networks there is just one member.
    return Pool(
        logits=logits,
        q=q,
        share=class_share.guess_share(if_slips, if_systematic, p_systematic),
        informative=_is_informative(log_members[:, rows], labels[rows]),
        lone_member=members[0] if is_uniform and has_lone_member else None,
    )


def _members_to_pool(
    predictions: Predictions, labels: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, Array]:
    """Returns the members' probabilities [E, N, K], and a first Q from their mean on these rows."""
    # A tree may give a class the probability 0, which would overrule every other member.
    floors = np.where(predictions.is_plain, assume.FLOOR, 0).astype(np.float32)  # [E]
    members = predictions.values + floors[:, None, None]
    first_q = _confident_q(members[:, rows].mean(0), labels[rows])
    if predictions.is_plain.all():
        # A plain member predicts the noisy label, Q p, and not the true class, p. Beside networks,
        # its weight makes up for that. With no networks there is just one member, and it is pooled
        # with a copy of itself that has the noise taken out.
        lone_member = members[0]
        members = np.stack([lone_member, unmix(lone_member, first_q)])
    return members, first_q


def _pooled_logits(weights: np.ndarray, log_members: np.ndarray) -> np.ndarray:
    """Returns [N, K]: the sum of the members' log probabilities [E, N, K], under weights [E]."""
    return np.tensordot(weights, log_members, 1)


def _fit_uniform(log_members: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> _Fit:
    """Fits the weights of members [E, N, K] on these rows, given that errors are uniform."""
    members, _, classes = log_members.shape
    equal_weights = np.full(members, 1 / members)
    first_weights = assume.SHARPNESS * equal_weights  # They add up to what the prior expects.
    weights, loss = _fit_weights(
        first_weights,
        log_members[:, rows],
        labels[rows],
        q=np.eye(classes),  # Only redrawing makes a label wrong.
        most_redrawn=_MOST_REDRAWN,
        steps=60,
    )
    return _Fit(weights, _pooled_logits(weights, log_members), loss)


def _fit_systematic(
    log_members: np.ndarray, labels: np.ndarray, rows: np.ndarray, q: Array
) -> tuple[_Fit, np.ndarray]:
    """Fits the weights and a free Q in turn, starting from `q`. Returns the fit and that Q."""
    weights = np.full(len(log_members), 1 / len(log_members))
    fitted_members = log_members[:, rows]
    for _ in range(_ROUNDS):
        weights, loss = _fit_weights(
            weights, fitted_members, labels[rows], q=q, most_redrawn=0, steps=8
        )
        fitted_logits = _pooled_logits(weights, fitted_members)
        q = _refit_q(fitted_logits, labels[rows], q)

    logits = _pooled_logits(weights, log_members)
    is_labelled = labels >= 0
    q_of_all_rows = _refit_q(logits[is_labelled], labels[is_labelled], q)
    return _Fit(weights, logits, loss), np.asarray(q_of_all_rows)


def _fit_weights(
    weights: np.ndarray,
    log_members: np.ndarray,
    labels: np.ndarray,
    *,
    q: np.ndarray | Array,
    most_redrawn: float,
    steps: int,
) -> tuple[np.ndarray, float]:
    """Fits the weights [E], from their present values, and the share of redrawn labels.

    `q` stays fixed, and that share is at most `most_redrawn`. Returns the weights and the loss.
    """
    first_redrawn = most_redrawn / 10
    start = [*weights, first_redrawn]
    weight_bounds = [(0, None)] * len(weights)  # No weight is negative.
    redrawn_bounds = (most_redrawn * 1e-4, most_redrawn)
    bounds = [*weight_bounds, redrawn_bounds]
    best, loss = minimise(_loss, start, (log_members, labels, q), steps=steps, bounds=bounds)
    best_weights = best[:-1]  # The last entry is the share of redrawn labels.
    return best_weights, loss


@jax.jit
@jax.value_and_grad
def _loss(vector: Array, log_members: Array, labels: Array, q: Array) -> Array:
    """Returns minus the log posterior of the weights, and of the share of redrawn labels.

    The prior holds the weights to be alike, and their sum to be near `SHARPNESS`.
    """
    weights = vector[:-1]
    redrawn = vector[-1]
    logits = jnp.tensordot(weights, log_members, 1, precision="highest")  # [N, K]
    p = jax.nn.softmax(logits)
    # A label y either comes from Q, with the probability sum over t of Q[y, t] * p[t], or is
    # redrawn from the K classes.
    classes = len(q)
    p_label = (1 - redrawn) * jnp.sum(q[labels] * p, -1) + redrawn / classes
    # The z-score of the weights' sum under its log-normal prior.
    sharpness_z = jnp.log(weights.sum() / assume.SHARPNESS + 1e-3) / assume.SHARPNESS_SPREAD
    sharpness_penalty = sharpness_z**2
    imbalance_penalty = len(weights) * weights.var()  # Their squared distances from their mean.
    penalty = (sharpness_penalty + imbalance_penalty) / 2
    return penalty - jnp.log(p_label + 1e-12).sum()


_uniform_q = jax.jit(uniform_q, static_argnames="classes")  # One program, in place of nine.


@jax.jit
def _confident_q(probabilities: Array, labels: Array) -> Array:
    """Returns a first Q, counted by taking the top class of each confident row as its true class.

    A row is confident if its top probability is at least the mean among rows of that top class.
    """
    classes = probabilities.shape[-1]
    top_class = probabilities.argmax(-1)
    top_probability = probabilities.max(-1)
    sums = jnp.bincount(top_class, weights=top_probability, length=classes)
    means = sums / jnp.bincount(top_class, length=classes)
    is_confident = top_probability >= 0.999 * means[top_class]  # Rounding must not exclude ties.
    counts = pair_counts(labels, top_class, classes, weights=is_confident)
    return shrunk_q(counts)


@jax.jit
def _refit_q(logits: Array, labels: Array, q: Array) -> Array:
    """Improves Q by steps of EM, each shrunk towards uniform errors.

    Without the shrinking, a row whose label the model doubts would raise its own entry of Q, which
    would then excuse that label.
    """
    probabilities = jax.nn.softmax(logits)

    def improve(_: int, q: Array) -> Array:
        counts = expected_counts(probabilities, labels, q, weights=labels >= 0)
        return shrunk_q(counts)

    return jax.lax.fori_loop(0, _REFIT_STEPS, improve, q)


@jax.jit
def unmix(probabilities: Array, q: Array) -> Array:
    """Takes the label noise out of a plain member's probabilities [N, K].

    Each of their rows estimates Q p, and EM finds the p that explains it best.
    Inverting Q would give negative entries, and would amplify the member's errors.
    """
    q = floored(q)

    def improve(_: int, p: Array) -> Array:
        # The step is p[t] *= sum over labels y of Q[y, t] * probabilities[y] / (Q p)[y].
        ratio = probabilities / jnp.matmul(p, q.T, precision="highest")
        return p * jnp.matmul(ratio, q, precision="highest")

    return jax.lax.fori_loop(0, _UNMIX_STEPS, improve, floored(probabilities))


def _is_informative(log_members: np.ndarray, labels: np.ndarray) -> bool:
    """Tests whether the mean of members [E, N, K] predicts the labels better than chance."""
    mean = np.exp(log_members).mean(0) + assume.FLOOR
    classes = mean.shape[1]
    one_hot = np.eye(classes)[labels]
    # Skill on a rare class shows only in the logarithms.
    return beats_chance(mean, one_hot) or beats_chance(np.log(mean), one_hot)


# The two cases that change the odds afterwards.


def _with_sources(
    evidence: Evidence,
    pool: Pool,
    common_log_odds: np.ndarray,
    labels: np.ndarray,
    source: np.ndarray,
) -> Evidence:
    """Applies Bayes' rule again, with each source's own Q in place of the common one.

    `common_log_odds` [N] are those under the common Q. `source` [N] numbers who gave each label.
    """
    is_labelled = labels >= 0
    shifts = sources.source_shifts(common_log_odds.astype(float), is_labelled, source)
    likelihoods = np.ones(pool.logits.shape)  # [N, K]. They stay 1 for a row with no label.
    likelihoods[is_labelled] = sources.label_likelihoods(
        p=scipy.special.softmax(pool.logits[is_labelled].astype(float), axis=1),
        labels=labels[is_labelled],
        q=np.asarray(floored(jnp.asarray(pool.q)), float),
        source=source[is_labelled],
        shifts=shifts,
    )
    log_joint = np.log(likelihoods) + pool.logits
    odds = jax.device_get(_odds_of_joint(log_joint, labels))
    # Only the change is added, since a lone member may have reordered the evidence's odds.
    log_odds = evidence.log_odds + (odds.log_odds - common_log_odds)
    evidence = evidence._replace(suggestion=odds.suggestion, p_suggestion=odds.p_suggestion)
    return sources.with_log_odds(evidence, log_odds, is_labelled)


def _in_order_of_member(
    log_odds: np.ndarray, probabilities: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Reassigns the log odds among the rows, so that the least probable label gets the highest.

    With one member and uniform errors, no ranking beats that member's probability of each label.
    """
    rows = np.flatnonzero(labels >= 0)
    p_label = probabilities[rows, labels[rows]]
    order = np.lexsort([log_odds[rows], -p_label])  # By falling p_label. The log odds break ties.
    least_suspect_first = rows[order]
    lowest_first = np.sort(log_odds[rows])
    reordered = log_odds.copy()
    reordered[least_suspect_first] = lowest_first
    return reordered
