"""`Training`, the recipe that all runs of a job share: their length, optimiser and augmentation."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import optax

from noisyjax.errors import InputError, check_choice, check_float, check_int
from noisyjax.methods.correction.learned_q import LearnedQ
from noisyjax.models.network import CONVOLUTIONS
from noisyjax.models.networks.architectures import ARCHITECTURES
from noisyjax.models.wrapping import Model

DEFAULT_EPOCHS = 4
MIN_DEFAULT_STEPS = 250
MAX_STEPS = 100_000_000
_BATCH_SIZE = 128
_FINETUNING_BATCH_SIZE = 32
_USER_MODEL_LEARNING_RATE = 1e-3
_SGD_LEARNING_RATES = {"sgd": 0.02, "convnet_sgd": 0.001}
_WEIGHT_DECAYS = {"adamw": 0.05, "sgd": 5e-4, "convnet_sgd": 0.004}
_OPTIMIZER_NAMES = tuple(_WEIGHT_DECAYS)
# A few thousand wide embeddings are memorised within an epoch or two, before any Q can help.
EMBEDDING_JITTER = 2.0
OWN_RATES = (
    "A finished optax optimiser keeps its own learning_rate and weight_decay. To set them here, "
    "give the function that builds it, such as optax.lion."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """How each run trains. A setting that could have no effect is refused.

    Attributes:
        epochs: Passes over the training rows. By default 4, or as many as make 250 steps.
        steps: Training steps, in place of epochs.
        batch_size: Rows per step. By default 128, or 32 with `finetune`.
        learning_rate: The peak learning rate. By default, the one that suits the model.
        schedule: cosine (after a linear warm-up over the first tenth), constant, or step.
        milestones: The shares of the run at which the step schedule divides the rate by ten.
        optimizer: adamw, sgd, or convnet_sgd, which is the SGD of cuda-convnet's recipe. Or a
            function from a learning rate to an optax optimiser, such as `optax.lion`. Or a
            finished optax optimiser, which then keeps its own rate and decay.
        momentum: That of either SGD.
        weight_decay: By default 0.05 for adamw, 0.0005 for sgd, 0.004 for convnet_sgd, else 0.
        validation: A share of the untrusted rows to hold out, with their noisy labels. It adds
            `selected_accuracy`: the test accuracy at the point of the best validation accuracy.
        precision: float32, or bfloat16 for the network's training passes. Weights, the optimiser,
            losses, Q and predictions stay float32. A CPU uses it only in dense layers, and not
            with convolutions=xla.
        standardise: Give each channel or feature mean 0 and variance 1. Otherwise uint8
            values are divided by 255, and others are left as they are.
        crop: Shift each training image at random by up to this many pixels, filling with black.
        flip: Mirror training images at random.
        jitter: The spread of noise on the scaled training inputs, which keeps a network from
            memorising labels. By default none or, on an encoder's embeddings, 2. A module that
            looks up ids gets it after its embedding.
        augment: cutout, randaugment, or a function `f(key, x)` of a scaled training batch. It
            comes after the crop and the flip, and before the jitter.
        evaluations: Points on each run's learning curve.
        release: The field of that name of the method learned_q: when Q starts to move.
        penalty_kind: The field of that name of the method learned_q: trace or decay.
        convolutions: How the convolutions and pools of a module are computed, which changes only
            speed and rounding. xla leaves them as they are. patches and winograd rewrite them as
            matrix products. auto is winograd on a CPU, patches for runs that share a wave on a GPU,
            and otherwise xla.
        finetune: Train the encoder that embedded the photos or the text, in place of a model on
            its embeddings: so many of its last blocks, all of them, or low-rank adapters (lora).
        backbone_rate: The encoder's peak learning rate. `learning_rate` is then the output
            layer's. By default adapters share that, and blocks get a multiple that suits their
            number and the size of their weights.

    Example:
        >>> Training(optimizer="sgd", schedule="step", milestones=[0.5], epochs=100).weight_decay
        0.0005
    """

    epochs: float | None = None
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    schedule: Literal["cosine", "constant", "step"] = "cosine"
    weight_decay: float | None = None
    precision: Literal["float32", "bfloat16"] = "float32"
    standardise: bool = True
    crop: int = 0
    flip: bool = False
    jitter: float | None = None
    evaluations: int = 10
    release: float | Literal["plateau"] = LearnedQ.release
    penalty_kind: Literal["trace", "decay"] = LearnedQ.penalty_kind
    optimizer: str | optax.GradientTransformation | Callable[..., Any] = "adamw"
    momentum: float = 0.9
    milestones: Sequence[float] = (0.5, 0.75)
    validation: float = 0.0
    convolutions: Literal["auto", "xla", "patches", "winograd"] = "auto"
    augment: str | Callable[..., Any] | None = None
    finetune: int | Literal["all", "lora"] | None = None
    backbone_rate: float | None = None

    def __post_init__(self) -> None:
        self._check_finetuning()
        self._check_length()
        self._check_evaluation()
        self._check_optimizer()
        self._check_inputs()
        check_choice("precision", self.precision, ("float32", "bfloat16"))
        check_choice("convolutions", self.convolutions, ("auto", *CONVOLUTIONS))
        LearnedQ(release=self.release, penalty_kind=self.penalty_kind)  # It checks its own fields.
        if not isinstance(self.release, str):
            self._store("release", float(self.release))

    def _store(self, name: str, value: object) -> None:
        """Replaces a field by its checked value, so that equal settings are stored alike."""
        object.__setattr__(self, name, value)

    def _check_finetuning(self) -> None:
        if self.finetune not in (None, "all", "lora"):
            try:
                self._store("finetune", check_int("finetune", self.finetune, 1))
            except InputError:
                raise InputError(
                    f"finetune must be a number of blocks, all or lora, not {self.finetune!r}."
                ) from None
        if self.backbone_rate is None:
            return
        if self.finetune is None:
            raise InputError("backbone_rate would have no effect. It needs finetune.")
        if self.has_own_rates:
            raise InputError(OWN_RATES)
        self._store("backbone_rate", check_float("backbone_rate", self.backbone_rate, 1e-12))

    def _check_length(self) -> None:
        if self.epochs is not None and self.steps is not None:
            raise InputError(f"Give epochs ({self.epochs}) or steps ({self.steps}), not both.")
        if self.epochs is not None:
            self._store("epochs", check_float("epochs", self.epochs, 0.001, MAX_STEPS))
        if self.steps is not None:
            self._store("steps", check_int("steps", self.steps, 1, MAX_STEPS))
        if self.batch_size is None:
            is_finetuned = self.finetune is not None
            self._store("batch_size", _FINETUNING_BATCH_SIZE if is_finetuned else _BATCH_SIZE)
        self._store("batch_size", check_int("batch_size", self.batch_size, 1, 65_536))

    def _check_evaluation(self) -> None:
        self._store("evaluations", check_int("evaluations", self.evaluations, 1, 1000))
        self._store("validation", check_float("validation", self.validation, 0, 0.9))

    def _check_optimizer(self) -> None:
        is_users_optimizer = callable(self.optimizer) or self.has_own_rates
        if not is_users_optimizer:
            check_choice("optimizer", self.optimizer, _OPTIMIZER_NAMES)
        if self.learning_rate is not None:
            self._store("learning_rate", check_float("learning_rate", self.learning_rate, 1e-12))
        if self.has_own_rates and (self.learning_rate or self.weight_decay):
            raise InputError(OWN_RATES)
        if self.weight_decay is None:
            default = _WEIGHT_DECAYS[self.optimizer] if isinstance(self.optimizer, str) else 0
            self._store("weight_decay", default)
        self._store("weight_decay", check_float("weight_decay", self.weight_decay, 0))
        self._store("momentum", check_float("momentum", self.momentum, 0, 1))

        check_choice("schedule", self.schedule, ("cosine", "constant", "step"))
        shares = self.milestones if isinstance(self.milestones, Iterable) else [self.milestones]
        milestones = [check_float("Each milestone", share, 0, 1) for share in shares]
        self._store("milestones", tuple(milestones))

    def _check_inputs(self) -> None:
        for name in ("standardise", "flip"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        self._store("crop", check_int("crop", self.crop, 0, 256))
        if self.jitter is not None:
            self._store("jitter", check_float("jitter", self.jitter, 0))
        if self.augment is not None and not callable(self.augment):
            check_choice("augment", self.augment, ("cutout", "randaugment"))

    @property
    def batch_rows(self) -> int:
        """`batch_size`, which is never None once the recipe has been built."""
        assert self.batch_size is not None
        return self.batch_size

    @property
    def has_own_rates(self) -> bool:
        """Whether the optimiser came with its learning rate and weight decay built in."""
        return isinstance(self.optimizer, optax.GradientTransformation)


def complete_training(
    training: Training, model: Model | None, row_shape: tuple[int, ...]
) -> Training:
    """Checks the recipe against the shape of a row, and fills in the default learning rate."""
    are_images = len(row_shape) == 3
    if not are_images:
        advice = f"each row has shape {row_shape}. For photos, set encoder to none, or finetune."
        if isinstance(training.augment, str):
            raise InputError(f"{training.augment} needs images, but {advice}")
        if training.crop or training.flip:
            raise InputError(f"crop and flip need images, but {advice}")
    if training.has_own_rates or training.learning_rate is not None:
        return training
    return dataclasses.replace(training, learning_rate=_default_learning_rate(training, model))


def _default_learning_rate(training: Training, model: Model | None) -> float:
    if isinstance(training.optimizer, str) and training.optimizer in _SGD_LEARNING_RATES:
        return _SGD_LEARNING_RATES[training.optimizer]
    if isinstance(model, str):
        return ARCHITECTURES[model].learning_rate
    return _USER_MODEL_LEARNING_RATE


def count_steps(training: Training, rows: int) -> int:
    """Returns the length of a run on so many rows."""
    if training.steps is not None:
        return training.steps
    steps_per_epoch = rows / min(training.batch_rows, rows)
    if training.epochs is None:
        return max(math.ceil(DEFAULT_EPOCHS * steps_per_epoch), MIN_DEFAULT_STEPS)
    steps = math.ceil(training.epochs * steps_per_epoch)
    return check_int(f"The number of steps in {training.epochs:g} epochs", steps, 1, MAX_STEPS)
