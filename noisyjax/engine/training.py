"""The training recipe that all runs of a sweep share."""

import dataclasses
import math
from functools import partial
from typing import Literal

import optax

from noisyjax.errors import InputError, check_choice, check_float, check_int
from noisyjax.models.architectures import ARCHITECTURES
from noisyjax.models.network import Model

DEFAULT_EPOCHS = 4
MIN_DEFAULT_STEPS = 250
MAX_STEPS = 100_000_000
_OWN_LEARNING_RATE = 1e-3  # For a user's model.
_WARM_UP = 0.1  # The share of training over which the learning rate rises.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """How each run trains, with AdamW.

    Attributes:
        epochs: Passes over the training rows. By default 4, or as many as make 250 steps.
        steps: Training steps, in place of epochs.
        batch_size: Rows per step.
        learning_rate: The peak learning rate. By default, the one that suits the model.
        schedule: cosine (after a linear warm-up over the first tenth) or constant.
        weight_decay: AdamW's decay of the network's weights.
        precision: float32, or bfloat16 for the network's passes. Weights, the optimiser, losses
            and Q stay float32.
        standardise: Give each channel or feature mean 0 and variance 1. Otherwise uint8
            values are divided by 255, and others are left as they are.
        crop: Shift each training image at random by up to this many pixels.
        flip: Mirror training images at random.
        jitter: The spread of noise on the scaled training inputs, which keeps a network from
            memorising labels. By default a sweep has none, or 2 on an encoder's embeddings.
        evaluations: Points on each run's learning curve.
        release: When learned_q lets Q move: after this share of the steps or, with plateau,
            once the loss on held-out noisy rows stops falling.
        penalty_kind: What learned_q penalises: trace, or decay (half the sum of Q's squares).
    """

    epochs: float | None = None
    steps: int | None = None
    batch_size: int = 128
    learning_rate: float | None = None
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: float = 0.05
    precision: Literal["float32", "bfloat16"] = "float32"
    standardise: bool = True
    crop: int = 0
    flip: bool = False
    jitter: float | None = None
    evaluations: int = 10
    release: float | Literal["plateau"] = 0.15
    penalty_kind: Literal["trace", "decay"] = "trace"

    def __post_init__(self) -> None:
        if self.epochs is not None and self.steps is not None:
            raise InputError(f"Give epochs ({self.epochs}) or steps ({self.steps}), not both.")
        check_choice("schedule", self.schedule, ("cosine", "constant"))
        check_choice("precision", self.precision, ("float32", "bfloat16"))
        check_choice("penalty_kind", self.penalty_kind, ("trace", "decay"))
        keep = partial(object.__setattr__, self)  # Equal settings must be stored alike.
        if self.epochs is not None:
            keep("epochs", check_float("epochs", self.epochs, 0.001, MAX_STEPS))
        if self.steps is not None:
            keep("steps", check_int("steps", self.steps, 1, MAX_STEPS))
        if self.learning_rate is not None:
            keep("learning_rate", check_float("learning_rate", self.learning_rate, 1e-12))
        if self.jitter is not None:
            keep("jitter", check_float("jitter", self.jitter, 0))
        if self.release != "plateau":
            keep("release", check_float("release, unless it is 'plateau',", self.release, 0, 1))
        keep("batch_size", check_int("batch_size", self.batch_size, 1, 65_536))
        keep("weight_decay", check_float("weight_decay", self.weight_decay, 0))
        keep("crop", check_int("crop", self.crop, 0, 256))
        keep("evaluations", check_int("evaluations", self.evaluations, 1, 1000))


def complete_training(training: Training, model: Model, shape: tuple[int, ...]) -> Training:
    """Checks the recipe against the data's shape, and fills in the model's learning rate."""
    if (training.crop or training.flip) and len(shape) != 3:
        raise InputError(
            f"crop and flip need images, but each row has shape {shape}. For photos, "
            "set encoder to none."
        )
    rate = ARCHITECTURES[model].learning_rate if isinstance(model, str) else _OWN_LEARNING_RATE
    return dataclasses.replace(training, learning_rate=training.learning_rate or rate)


def count_steps(training: Training, rows: int) -> int:
    """The length of a run on so many rows."""
    if training.steps is not None:
        return training.steps
    per_epoch = rows / min(training.batch_size, rows)
    if training.epochs is None:
        return max(math.ceil(DEFAULT_EPOCHS * per_epoch), MIN_DEFAULT_STEPS)
    steps = math.ceil(training.epochs * per_epoch)
    return check_int(f"The number of steps in {training.epochs:g} epochs", steps, 1, MAX_STEPS)


def optimizer(training: Training, steps: int) -> optax.GradientTransformation:
    """AdamW on the recipe's schedule. The learning rate must have been filled in."""
    peak = training.learning_rate
    assert peak is not None
    warm_up = int(_WARM_UP * steps)
    cosine = optax.warmup_cosine_decay_schedule(peak / (warm_up + 1), peak, warm_up, steps)
    rate = cosine if training.schedule == "cosine" else peak
    return optax.adamw(rate, weight_decay=training.weight_decay)
