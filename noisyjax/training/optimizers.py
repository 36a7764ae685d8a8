"""A recipe's optimiser and schedule, built around rates that are data and differ between runs."""

import hashlib
import inspect
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from noisyjax.errors import InputError
from noisyjax.models.finetuned import BACKBONE
from noisyjax.training.recipe import Training

_WARM_UP = 0.1  # The share of the run over which the cosine schedule rises.
# cuda-convnet's recipe has a weight decay of 1 on its output layer, and 0.004 on its convolutions.
_DENSE_DECAY_FACTOR = 250


class Rates(NamedTuple):
    """A run's own numbers for its optimiser. Each is a float32 scalar."""

    peak: Any  # The highest learning rate.
    first_less_peak: Any  # The first rate of a warm-up, less the peak. It is worked out in float64.
    weight_decay: Any
    backbone_factor: Any = None  # The rate of a fine-tuned encoder, over that of the output layer.

    @classmethod
    def of(cls, peak: float, weight_decay: float, steps: int) -> "Rates":
        """Returns the rates of a run of so many steps."""
        warm_up_steps = int(_WARM_UP * steps)
        first_rate = peak / (warm_up_steps + 1)
        return cls(
            peak=np.float32(peak),
            first_less_peak=np.float32(first_rate - peak),
            weight_decay=np.float32(weight_decay),
        )


def optimizer(training: Training, steps: int, rates: Rates) -> optax.GradientTransformation:
    """Returns the recipe's optimiser, on its schedule."""
    chosen = _chosen_optimizer(training, steps, rates)
    if rates.backbone_factor is None:
        return chosen
    return optax.chain(chosen, _scale_backbone(rates.backbone_factor))


def _scale_backbone(factor: Any) -> optax.GradientTransformation:
    """Scales the updates of a fine-tuned encoder, and leaves those of the output layer."""

    def scaled(path: tuple[Any, ...], update: Any) -> Any:
        is_in_encoder = jax.tree_util.DictKey(BACKBONE) in path
        return factor * update if is_in_encoder else update

    return optax.stateless(lambda updates, _params: jax.tree.map_with_path(scaled, updates))


def _chosen_optimizer(training: Training, steps: int, rates: Rates) -> optax.GradientTransformation:
    """Builds `training.optimizer`: a finished optimiser, a name, or a function that makes one."""
    chosen = training.optimizer
    if isinstance(chosen, optax.GradientTransformation):
        return chosen
    schedule = _schedule(training, steps, rates)
    if chosen == "adamw":
        return optax.adamw(schedule, weight_decay=rates.weight_decay)
    if chosen == "convnet_sgd":
        sgd = optax.sgd(schedule, training.momentum)
        return optax.chain(_convnet_decay(rates.weight_decay), sgd)
    if callable(chosen) and "weight_decay" in inspect.signature(chosen).parameters:
        return chosen(schedule, weight_decay=rates.weight_decay)

    # What is left is a function that takes no `weight_decay`, or the name "sgd".
    base = chosen(schedule) if callable(chosen) else optax.sgd(schedule, training.momentum)
    # As in PyTorch, these have the decay added to their gradient.
    return optax.chain(optax.add_decayed_weights(rates.weight_decay), base)


def optimizer_name(training: Training) -> str:
    """Returns the optimiser's name or, for a user's optimiser, a hash of what it computes."""
    if isinstance(training.optimizer, str):
        return training.optimizer

    steps = 1000  # Any length would do, but stored hashes depend on this one.

    # Result folders store the hash of this program, which includes this function's name.
    def update(rates: Rates, params: Any, grads: Any) -> Any:
        transformation = optimizer(training, steps, rates)
        first_state = transformation.init(params)
        _, after_one_step = transformation.update(grads, first_state, params)
        return transformation.update(grads, after_one_step, params)

    params = {"kernel": np.ones((2, 2), np.float32), "bias": np.ones(2, np.float32)}
    grads = params  # Only their shapes matter.
    rates = Rates.of(peak=1, weight_decay=1, steps=steps)
    try:
        program = jax.jit(update).lower(rates, params, grads).as_text()
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"The optimizer cannot be used. {type(error).__name__}: {error}"
        ) from error
    digest = hashlib.sha256(program.encode()).hexdigest()[:16]
    return f"own optimizer {digest}"


def _convnet_decay(weight_decay: Any) -> optax.GradientTransformation:
    """As in cuda-convnet, biases learn twice as fast and never decay. Dense layers decay most."""

    def adjust(gradient: Any, weights: Any) -> Any:
        if weights.ndim < 2:  # A bias. A dense layer has two axes, and a convolution more.
            return 2 * gradient
        factor = _DENSE_DECAY_FACTOR if weights.ndim == 2 else 1
        return gradient + weight_decay * factor * weights

    return optax.stateless_with_tree_map(adjust)


def _schedule(training: Training, steps: int, rates: Rates) -> optax.ScalarOrSchedule:
    if training.schedule == "constant":
        return rates.peak
    if training.schedule == "step":
        milestones = np.array([round(share * steps) for share in training.milestones])

        def stepwise(step: Any) -> Any:
            milestones_passed = (step >= milestones).sum()
            return rates.peak * 0.1**milestones_passed

        return stepwise

    warm_up_steps = int(_WARM_UP * steps)
    # The warm-up is the peak plus a negative distance, which shrinks linearly to zero.
    distance_to_peak = optax.linear_schedule(rates.first_less_peak, 0, warm_up_steps)

    def warm_up(step: Any) -> Any:
        return distance_to_peak(step) + rates.peak

    cosine = optax.cosine_decay_schedule(rates.peak, steps - warm_up_steps)
    return optax.join_schedules([warm_up, cosine], [warm_up_steps])
