"""The optimiser and the schedule of a recipe, for rates that ride the run axis."""

import hashlib
import inspect
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from noisyjax.errors import InputError
from noisyjax.training.recipe import Training

_WARM_UP = 0.1  # The share of training over which the cosine schedule rises.
_DENSE_DECAY = 250  # The recipe has 1 on its output layer, and 0.004 on its convolutions.


class Rates(NamedTuple):
    """A run's own numbers for its optimiser. Each is a float32 scalar."""

    peak: Any
    below_peak: Any  # At the first step of a warm-up. The host works it out, in float64.
    weight_decay: Any

    @classmethod
    def of(cls, peak: float, weight_decay: float, steps: int) -> "Rates":
        """For a run of so many steps."""
        first = peak / (int(_WARM_UP * steps) + 1)
        return cls(*np.array([peak, first - peak, weight_decay], np.float32))


def optimizer(training: Training, steps: int, rates: Rates) -> optax.GradientTransformation:
    """The recipe's optimiser, on its schedule."""
    chosen, rate = training.optimizer, _schedule(training, steps, rates)
    if chosen == "adamw":
        return optax.adamw(rate, weight_decay=rates.weight_decay)
    if chosen == "convnet_sgd":
        return optax.chain(_convnet_decay(rates.weight_decay), optax.sgd(rate, training.momentum))
    if isinstance(chosen, optax.GradientTransformation):
        return chosen
    # As in PyTorch, the decay of any other optimiser is added to the gradient.
    decay = optax.add_decayed_weights(rates.weight_decay)
    if isinstance(chosen, str):
        return optax.chain(decay, optax.sgd(rate, training.momentum))
    if "weight_decay" in inspect.signature(chosen).parameters:
        return chosen(rate, weight_decay=rates.weight_decay)
    return optax.chain(decay, chosen(rate))


def optimizer_name(training: Training) -> str:
    """A built-in name or, for a user's optimiser, a hash that changes with what it computes."""
    if isinstance(training.optimizer, str):
        return training.optimizer

    def update(rates: Rates, params: Any, grads: Any) -> Any:
        own = optimizer(training, 1000, rates)
        return own.update(grads, own.update(grads, own.init(params), params)[1], params)

    params = {"kernel": np.ones((2, 2), np.float32), "bias": np.ones(2, np.float32)}
    try:
        program = jax.jit(update).lower(Rates.of(1, 1, 1000), params, params).as_text()
    except Exception as error:
        raise InputError(
            f"The optimizer cannot be used. {type(error).__name__}: {error}"
        ) from error
    return f"own optimizer {hashlib.sha256(program.encode()).hexdigest()[:16]}"


def _convnet_decay(weight_decay: Any) -> optax.GradientTransformation:
    """As in cuda-convnet: biases learn twice as fast and never decay; dense layers decay most."""

    def adjust(grad: Any, weights: Any) -> Any:
        if weights.ndim < 2:
            return 2 * grad
        return grad + weight_decay * (_DENSE_DECAY if weights.ndim == 2 else 1) * weights

    return optax.stateless_with_tree_map(adjust)


def _schedule(training: Training, steps: int, rates: Rates) -> optax.ScalarOrSchedule:
    if training.schedule == "constant":
        return rates.peak
    if training.schedule == "step":
        falls = np.array([round(share * steps) for share in training.milestones])
        return lambda count: rates.peak * 0.1 ** (count >= falls).sum()
    warm_up = int(_WARM_UP * steps)
    rise = optax.linear_schedule(rates.below_peak, 0, warm_up)
    fall = optax.cosine_decay_schedule(rates.peak, steps - warm_up)
    return optax.join_schedules([lambda count: rise(count) + rates.peak, fall], [warm_up])
