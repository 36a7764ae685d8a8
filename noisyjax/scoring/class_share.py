"""The share of class labels that are wrong, as guessed before any row is checked.

The labels show only the errors that the models disagree with. How many more there are depends on
their kind, and each of two hypotheses has its own guess:

- The errors are slips: wrong labels that were drawn from all classes alike. The models disagree
  with nearly all of them, and with a few right labels besides, which are taken off.
- The errors are systematic. The models have then learned some of them, which show only as doubt.
  The guess is a smooth maximum of those and of the errors that show.

`weigh_hypotheses` says how probable each is, and `guess_share` blends their guesses by that. If the
models predict no better than chance, `score_classes` takes the share to be 0.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import hidden_share

# The grid over which the hypotheses are compared: shares of redrawn labels, and factors on logits.
_REDRAWN_SHARES = np.linspace(0.005, 0.995, 100) ** 2
_LOGIT_SCALES = np.geomspace(0.4, 2.5, 21)


def guess_share(if_slips: float, if_systematic: float, p_systematic: float) -> float:
    """Returns the share of wrong labels, from the guesses under the two hypotheses.

    It is `if_slips` while slips are the likelier hypothesis. As `p_systematic` rises from a half to
    1, it moves all the way to `if_systematic`, if that is higher.
    """
    p_at_least_half = max(p_systematic, 0.5)
    odds_of_slips = (1 - p_at_least_half) / p_at_least_half  # From 1 down to 0.
    towards_systematic = 1 - odds_of_slips
    gap = max(if_systematic - if_slips, 0)
    share = if_slips + towards_systematic * gap
    return float(np.clip(share, 0, 1))


def share_if_slips(seeming_share: float, logits: np.ndarray) -> float:
    """Returns the share of labels that seem to be slips, less the right ones among them.

    Right labels on hard rows pass for slips. Their share is taken to rise with the doubt of the
    logits [N, K], and to fall with the number of classes.
    """
    other_classes = logits.shape[1] - 1
    right_but_surprising_share = assume.SURPRISE * _doubt(logits) / other_classes
    return seeming_share - right_but_surprising_share


def share_if_systematic(
    visible_share: float, logits: np.ndarray, is_labelled: np.ndarray, *, from_text: bool
) -> float:
    """Returns the share of errors that the labels show, with those that hide in the doubt."""
    hidden = hidden_share(_doubt(logits), visible_share, is_labelled, from_text=from_text)
    return np.hypot(visible_share, hidden)  # A smooth maximum of the two.


def _doubt(logits: np.ndarray) -> float:
    """Returns the mean chance that two draws from a row's probabilities differ."""
    probabilities = scipy.special.softmax(logits, 1)
    p_same_class = np.sum(probabilities**2, 1)
    return float(1 - p_same_class.mean())


def weigh_hypotheses(
    logits: np.ndarray, labels: np.ndarray, sum_of_weights: float
) -> tuple[float, float]:
    """Returns the median share of slips, and the probability that errors are systematic.

    It compares three accounts of the wrong labels. The last two speak for systematic errors.

    1. They are slips, at any share.
    2. They are slips, but very rare ones.
    3. They are careless: they favour the classes that the model finds plausible.

    Each likelihood is summed over a grid of the share of redrawn labels and the logits' scale.

    Args:
        logits: [N, K], pooled from the members as if all errors were slips.
        labels: [N].
        sum_of_weights: Of the members in that pool.
    """
    log_likelihoods = np.asarray(_grid_log_likelihoods(logits, labels), float)
    of_uniform_errors, of_careless_errors = log_likelihoods

    # Scaling the logits scales the sum of the weights, which is called the pool's sharpness.
    # The prior on the sharpness is log-normal, with the median SHARPNESS.
    sharpness_over_median = _LOGIT_SCALES * (sum_of_weights / assume.SHARPNESS)
    log_deviation = np.log(sharpness_over_median)[:, None]  # [scales, 1]
    sharpness_penalty = log_deviation**2 / (2 * assume.SHARPNESS_SPREAD**2)
    cell_widths = np.gradient(_REDRAWN_SHARES)  # The grid is uneven, and the shares' prior flat.
    log_prior = np.log(cell_widths) - sharpness_penalty
    log_prior_of_rare = scipy.stats.expon.logpdf(_REDRAWN_SHARES, scale=assume.RARE_SLIPS)

    # The log joint probability of the labels and each account, [scales, shares].
    any_slips = of_uniform_errors + log_prior
    rare_slips = of_uniform_errors + log_prior_of_rare + log_prior
    careless = of_careless_errors + np.log(assume.CARELESS_ODDS) + log_prior
    log_marginals = scipy.special.logsumexp([any_slips, rare_slips, careless], axis=(1, 2))
    p_any_slips, _, _ = scipy.special.softmax(log_marginals)

    log_posterior = scipy.special.logsumexp(any_slips, axis=0)  # [shares], summed over the scales.
    posterior = scipy.special.softmax(log_posterior)
    cumulative = posterior.cumsum() - posterior / 2  # Up to the middle of each cell.
    wrong_shares = _REDRAWN_SHARES * (1 - 1 / logits.shape[1])  # A redrawn label may be right.
    median = np.interp(0.5, cumulative, wrong_shares)
    return float(median), float(1 - p_any_slips)


@jax.jit
def _grid_log_likelihoods(logits: Array, labels: Array) -> Array:
    """Returns [2, scales, shares]: the labels' log likelihood at each point of the grid.

    A point scales the logits, and redraws a share of the labels. In the first grid they are redrawn
    uniformly. In the second they are redrawn carelessly: from the softmax of shrunken logits.
    """
    redrawn = jnp.asarray(_REDRAWN_SHARES)[:, None]  # [shares, 1]

    def at_scale(scale: Array) -> Array:
        # Factors on the logits, for a label that is kept, redrawn uniformly or redrawn carelessly.
        factors = scale * jnp.array([1, 0, assume.CARELESS])
        p = jax.nn.softmax(factors[:, None, None] * logits)  # [3, N, K]
        # Each is [N]: the probability of the row's own label.
        p_kept, p_uniform, p_careless = p[:, jnp.arange(len(labels)), labels]

        def log_likelihood(p_redrawn: Array) -> Array:
            p_label = (1 - redrawn) * p_kept + redrawn * p_redrawn  # [shares, N]
            return jnp.log(p_label + 1e-12).sum(1)

        return jnp.stack([log_likelihood(p_uniform), log_likelihood(p_careless)])

    by_scale = jax.lax.map(at_scale, jnp.asarray(_LOGIT_SCALES))  # [scales, 2, shares]
    return by_scale.swapaxes(0, 1)
