"""`dividemix`: noisy labels as a semi-supervised problem (Li et al. 2020)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.seeds import mixup_share
from noisyjax.core.selection import selection_scores
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, Method, RunInfo, TrainingModel

# These two are shares of the run. In the paper they take 10 and 16 of 300 epochs.
_WARM_UP = 10 / 300
_RAMP = 16 / 300  # Of the unlabelled rows' weight.

# These two apply to the mixture of Gaussians that splits the rows.
_EM_STEPS = 10
_LEAST_VARIANCE = 5e-4


class _State(NamedTuple):
    p_right: Array  # [2, M], the probability that each label is right, by the other network.
    epochs: Array  # [], how many epochs have ended.


@dataclasses.dataclass(frozen=True)
class DivideMix(Method):
    """Two networks. After a warm-up, each one's losses split the rows for the other every epoch.

    Rows whose label is probably right are labelled data, and the rest unlabelled data, for
    MixMatch: sharpened targets from two augmentations, mixup, cross-entropy on the labelled rows
    and the squared error on the others. The warm-up is by default a thirtieth of the run, and at
    least an epoch.
    """

    warm_up_epochs: float | None = None
    threshold: float = 0.5
    temperature: float = 0.5
    alpha: float = 4.0
    unlabelled_weight: float = 25.0
    networks = 2

    def __post_init__(self) -> None:
        if self.temperature <= 0 or self.alpha <= 0:
            raise InputError(f"{self} needs a temperature and alpha above 0.")
        if not 0 <= self.threshold < 1:
            raise InputError(f"{self} needs a threshold from 0 to under 1.")
        if self.unlabelled_weight < 0:
            raise InputError(f"{self} needs an unlabelled_weight of at least 0.")
        if self.warm_up_epochs is not None and self.warm_up_epochs < 1:
            raise InputError(f"{self} needs a warm-up of at least one epoch.")

    def init(self, run: RunInfo) -> _State:
        return _State(p_right=jnp.ones((2, run.rows)), epochs=jnp.zeros(()))

    def after_epoch(self, state: _State, logits: Array, run: RunInfo) -> _State:
        def p_right_by(network_logits: Array) -> Array:
            """Returns [M]. A label is probably right if its loss is among the low ones."""
            return _posterior_of_low_losses(self.loss(network_logits, run.labels))

        by_network = jax.vmap(p_right_by)(logits)  # [2, M]
        by_other_network = by_network[::-1]
        p_right = jnp.where(run.trusted, 1, by_other_network)
        return _State(p_right=p_right, epochs=state.epochs + 1)

    def objective(self, model: TrainingModel, state: _State, batch: Batch) -> tuple[Array, _State]:
        run = batch.run
        view_key, *network_keys = jax.random.split(batch.key, 3)
        warm_up_epochs = self.warm_up_epochs
        if warm_up_epochs is None:
            warm_up_epochs = max(round(_WARM_UP * run.epochs), 1)
        is_warming_up = state.epochs < warm_up_epochs
        ramp = jnp.clip((batch.epoch - warm_up_epochs) / (_RAMP * run.epochs), 0, 1)
        unlabelled_weight = self.unlabelled_weight * ramp

        # A view is one augmentation of the batch's rows.
        views = jnp.concatenate([batch.x, batch.augment(view_key)])  # [2 B, ...]
        one_hot_labels = jax.nn.one_hot(batch.labels, run.classes)

        def predict(network: int, train: bool) -> Array:
            """Returns a network's probabilities [B, K], as the mean over both views."""
            logits = model(views, network, train=train)
            p = jax.lax.stop_gradient(jax.nn.softmax(logits))
            by_view = p.reshape(2, -1, run.classes)  # [2, B, K]
            return by_view.mean(0)

        def losses_of(network: int) -> Array:
            """Returns a network's losses [B]. In the warm-up, it takes every label as right."""
            other_network = 1 - network
            this_prediction = predict(network, train=True)
            other_prediction = predict(other_network, train=False)
            p_right = jnp.where(is_warming_up, 1, state.p_right[network, batch.rows])
            p_right = p_right[:, None]  # [B, 1]
            is_labelled = p_right > self.threshold
            refined_label = p_right * one_hot_labels + (1 - p_right) * this_prediction
            guessed_label = (this_prediction + other_prediction) / 2
            targets = jnp.where(is_labelled, refined_label, guessed_label)
            targets = targets ** (1 / self.temperature)  # This sharpens them.
            targets = targets / targets.sum(-1, keepdims=True)
            targets = jnp.tile(targets, (2, 1))  # [2 B, K], the same for both views.

            share_key, partner_key = jax.random.split(network_keys[network])
            share = mixup_share(share_key, self.alpha)
            share = jnp.maximum(share, 1 - share)  # A row outweighs its partner.
            share = jnp.where(is_warming_up, 1, share)  # The warm-up blends nothing.
            partner = jax.random.permutation(partner_key, len(views))

            def blend(rows: Array) -> Array:
                return share * rows + (1 - share) * rows[partner]

            log_p = jax.nn.log_softmax(model(views, network, blend=blend))
            # After the warm-up, the loss also penalises predicting some classes more than others.
            return _mix_match_losses(
                log_p,
                blend(targets),
                is_labelled[:, 0],
                unlabelled_weight=unlabelled_weight,
                balance_weight=(~is_warming_up).astype(float),
            )

        return jnp.stack([losses_of(0), losses_of(1)]), state

    def metrics(
        self, state: _State, logits: Array, run: RunInfo, true_labels: Array | None
    ) -> dict[str, Array]:
        return selection_scores(state.p_right > self.threshold, run.labels, true_labels)


def _mix_match_losses(
    log_p: Array,
    targets: Array,
    is_labelled: Array,
    unlabelled_weight: Array,
    balance_weight: Array,
) -> Array:
    """Returns each row's loss [B], from the log probabilities and targets of two views [2 B, K].

    A labelled row's loss is its cross-entropy, and an unlabelled row's is its squared error times
    `unlabelled_weight`. Every row also pays `balance_weight` times a penalty on a batch whose
    mean prediction is far from uniform.
    """

    def mean_over_views(values: Array) -> Array:
        return values.reshape(2, -1).mean(0)

    p = jnp.exp(log_p)
    classes = p.shape[-1]
    cross_entropy = -mean_over_views((targets * log_p).sum(-1))
    squared_error = mean_over_views(((p - targets) ** 2).mean(-1))
    # This is the KL divergence from the uniform distribution to the batch's mean prediction.
    imbalance = -jnp.log(classes * p.mean(0) + 1e-12).mean()

    losses = jnp.where(is_labelled, cross_entropy, unlabelled_weight * squared_error)
    # Divide each loss by its group's share of the batch. The mean of all losses is then the
    # labelled rows' mean plus the unlabelled rows' mean, however many rows each group has.
    labelled_share = is_labelled.mean()
    losses /= jnp.where(is_labelled, labelled_share, 1 - labelled_share)
    return losses + balance_weight * imbalance


def _posterior_of_low_losses(losses: Array) -> Array:
    """Fits two Gaussians to the losses [M] by EM, and returns each row's posterior of the lower."""
    scaled = (losses - losses.min()) / jnp.maximum(jnp.ptp(losses), 1e-12)

    def em_step(_: int, p_low: Array) -> Array:
        weights = jnp.stack([p_low, 1 - p_low]) + 1e-9  # [2, M], for the lower and the higher.
        mass = weights.sum(1, keepdims=True)
        mean = (weights * scaled[None]).sum(1, keepdims=True) / mass
        squares = (scaled[None] - mean) ** 2
        variance = (weights * squares).sum(1, keepdims=True) / mass + _LEAST_VARIANCE
        # The log of each Gaussian's weight times its density, up to a constant.
        log_joint = jnp.log(mass / variance**0.5) - squares / (2 * variance)
        posteriors = jax.nn.softmax(log_joint, axis=0)  # [2, M]
        return posteriors[0]  # That of the lower Gaussian.

    is_below_mean = (scaled < scaled.mean()).astype(scaled.dtype)
    return jax.lax.fori_loop(0, _EM_STEPS, em_step, is_below_mean)
