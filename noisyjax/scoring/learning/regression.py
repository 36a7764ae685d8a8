"""A multinomial logistic regression that starts from what the audit already believes.

A label is made of I items, each with one of C answers, as `scoring/consensus.py` describes. The
logits of an item's true answer t are

    (1 + a) * log_posterior[t] + b * log_expected[t] + (v . u) * [t is the label's] + W[t] . z

Here u and z are features of the row, and a is 0 for an item with no label. The term in v learns
where labels are wrong, and the term in W what they should be. All weights have a standard normal
prior, so with no checked row they are 0, and the audit's posterior stands. A feature's scale is
therefore the spread of its prior.
"""

from typing import NamedTuple

import numpy as np
import scipy

# The prior spreads. They let a few hundred checked rows overrule the audit, but not a handful.
POWER_SPREAD = 0.3  # Of a and b.
FEATURE_SPREAD = 1.5  # Of the weights of the inputs, and of the constant in u.
_MOST_STEPS = 100


class Design(NamedTuple):
    """The regression's inputs for n rows."""

    log_posterior: np.ndarray  # [n, I, C], the audit's, given the row's label.
    log_expected: np.ndarray  # [n, I, C], the members', whatever the label.
    is_label: np.ndarray  # [n, I, C] bool, one-hot. An item with no label has no true entry.
    error_features: np.ndarray  # [n, U], which is u.
    answer_features: np.ndarray  # [n, Z], which is z.

    @property
    def log_posterior_of_labelled(self) -> np.ndarray:
        """[n, I, C]: `log_posterior`, but 0 for an item with no label. Its weight is `a`."""
        has_label = self.is_label.any(-1, keepdims=True)  # [n, I, 1]
        return np.where(has_label, self.log_posterior, 0)


def fit_weights(design: Design, is_possible: np.ndarray) -> np.ndarray:
    """Returns the most probable weights a, b, v and W, as one vector.

    `is_possible` [n, I, C] marks the true answers. It has several for an item of which a person
    has only said what it is not.
    """
    rows, items, answers = design.log_posterior.shape

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns minus the log posterior of the weights, and its gradient."""
        log_p = log_probabilities(design, weights)
        p = np.exp(log_p)
        p_if_possible = np.where(is_possible, p + np.finfo(float).tiny, 0)  # No sum may be 0.
        likelihood = p_if_possible.sum(-1, keepdims=True)  # [n, I, 1]
        p_after_check = p_if_possible / likelihood  # It is one-hot if only one answer is possible.
        residual = p - p_after_check  # The loss's gradient in the logits.
        residual_of_label = residual.sum((1, 2), where=design.is_label)  # [n]
        gradients = [
            POWER_SPREAD * np.sum(residual * design.log_posterior_of_labelled),  # For a.
            POWER_SPREAD * np.sum(residual * design.log_expected),  # For b.
            design.error_features.T @ residual_of_label,  # For v.
            design.answer_features.T @ residual.reshape(rows, items * answers),  # For W.
        ]
        gradient = np.concatenate(gradients, axis=None)  # It flattens each part.
        penalty = weights @ weights / 2  # From the prior. Its gradient is `weights`.
        return penalty - np.log(likelihood).sum(), weights + gradient

    v_size = design.error_features.shape[1]
    w_size = design.answer_features.shape[1] * items * answers
    size = 2 + v_size + w_size  # The first two weights are a and b.
    result = scipy.optimize.minimize(
        loss_and_gradient,
        np.zeros(size),
        jac=True,
        method="L-BFGS-B",
        tol=1e-5,
        options={"maxiter": _MOST_STEPS},
    )
    return result.x


def log_probabilities(design: Design, weights: np.ndarray) -> np.ndarray:
    """Returns [n, I, C]: the log probability that each answer is the true one.

    The weights have the names that the formula at the top of this file gives them.
    """
    rows, items, answers = design.log_posterior.shape
    v_size = design.error_features.shape[1]
    unscaled_a_and_b, v, w = np.split(weights, [2, 2 + v_size])
    a, b = POWER_SPREAD * unscaled_a_and_b
    trust_in_label = design.error_features @ v  # [n]
    answer_logits = design.answer_features @ w.reshape(-1, items * answers)  # [n, I * C]
    logits = (
        design.log_posterior
        + a * design.log_posterior_of_labelled
        + b * design.log_expected
        + trust_in_label[:, None, None] * design.is_label
        + answer_logits.reshape(rows, items, answers)
    )
    return scipy.special.log_softmax(logits, axis=-1)


def error_features(features: np.ndarray, is_hand_picked: np.ndarray | None = None) -> np.ndarray:
    """Returns u [n, 2 + D]: a constant, `is_hand_picked` and the features, times their spread.

    Rows that a person picks by hand may be wrong more often than others. With `is_hand_picked` [n]
    as a feature, the model can put their extra errors down to the picking, and need not expect as
    many errors among the other rows.
    """
    if is_hand_picked is None:
        is_hand_picked = np.zeros(len(features), bool)
    return FEATURE_SPREAD * np.column_stack([np.ones(len(features)), is_hand_picked, features])
