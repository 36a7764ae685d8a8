"""One training run, as pure functions. The waves batch them from outside."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.inputs import Inputs, random_crop, random_flip, random_jitter
from noisyjax.core.losses import plain_loss
from noisyjax.core.seeds import Stream, key_for
from noisyjax.engine.training import Training, optimizer
from noisyjax.methods.base import Batch, RunInfo
from noisyjax.methods.fields import MethodKind
from noisyjax.models.network import Network, Variables


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that changes the compiled program. Runs with equal plans form a group."""

    network: Network
    method: MethodKind
    training: Training
    shape: RunInfo  # Only its sizes are filled in.


class Lane(NamedTuple):
    """All that differs between the runs of a group."""

    seed: Any  # [] uint32
    rows: Any  # [M], indices into the data, in random order.
    labels: Any  # [M], the labels that the run sees.
    trusted: Any  # [M] bool, the rows whose labels are known to be true.
    gamma: Any  # [], the weight of the other rows.
    floats: dict[str, Any]  # The method's float fields.
    jitter: Any = None  # [], unless the recipe sets one. A whole group has it, or none.
    prepared: Any = None
    true_q: Any = None


class BatchIndices(NamedTuple):
    """The rows of one step [B], or of several [S, B]. The host works them out."""

    positions: Any  # Among the run's M rows.
    places: Any  # In the inputs, which may hold only the rows of these steps.


class State(NamedTuple):
    """All that a run carries from step to step, and so all that a checkpoint holds."""

    variables: Variables
    optimizer: optax.OptState
    method: Any


class _Model:
    """What a method calls. It keeps what the passes leave behind, for the step to collect."""

    def __init__(self, network: Network, variables: Variables, key: Array) -> None:
        self._network, self._key, self.variables = network, key, variables

    def __call__(self, x: Array) -> Array:
        self.logits, buffers = self._network.apply(self.variables, x, self._key)
        self.variables = Variables(self.variables.params, buffers)
        return self.logits


def init_variables(network: Network, inputs: Inputs, seed: Array) -> Variables:
    """A run's first weights. They do not depend on the method, so all groups share this."""
    return network.init(key_for(seed, Stream.WEIGHTS), inputs.take(jnp.zeros(1, int)))


def init(plan: Plan, lane: Lane, variables: Variables) -> State:
    """The state before the first step."""
    moments = optimizer(plan.training, plan.shape.steps).init(variables.params)
    return State(variables, moments, plan.method.build(lane.floats).init(_info(plan, lane)))


def step(
    plan: Plan, inputs: Inputs, lane: Lane, state: State, number: Array, indices: BatchIndices
) -> tuple[State, Array]:
    """Step `number`, on one batch. Returns the new state and the loss."""
    method, training = plan.method.build(lane.floats), plan.training
    key = jax.random.fold_in(key_for(lane.seed, Stream.STEPS), number)
    crop_key, flip_key, network_key = jax.random.split(key, 3)

    x, rows = inputs.take(indices.places), indices.positions
    if training.crop:
        x = random_crop(crop_key, x, training.crop)
    if training.flip:
        x = random_flip(flip_key, x)
    if (spread := training.jitter or lane.jitter) is not None:
        x = random_jitter(jax.random.fold_in(key, 3), x, spread)
    batch = Batch(x, lane.labels[rows], rows, lane.trusted[rows], number, _info(plan, lane))

    def objective(params: Any) -> tuple[Array, tuple[Any, Any]]:
        model = _Model(plan.network, Variables(params, state.variables.buffers), network_key)
        losses, carried = method.objective(model, state.method, batch)
        losses = jnp.where(
            batch.trusted, plain_loss(model.logits, batch.labels), lane.gamma * losses
        )
        return losses.mean(), (model.variables.buffers, carried)

    params = state.variables.params
    (loss, (buffers, carried)), grads = jax.value_and_grad(objective, has_aux=True)(params)
    updates, moments = optimizer(training, plan.shape.steps).update(grads, state.optimizer, params)
    return State(Variables(optax.apply_updates(params, updates), buffers), moments, carried), loss


def train(
    plan: Plan,
    inputs: Inputs,
    span: tuple[Array, Array],
    lane: Lane,
    state: State,
    indices: BatchIndices,
) -> tuple[State, Array]:
    """The steps in `range(*span)`, on `indices` [S, B]. Returns the state and the summed loss.

    The span is data, so one compiled program serves every chunk of up to S steps.
    """

    def advance(number: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        batch = BatchIndices(*(field[number - span[0]] for field in indices))
        state, loss = step(plan, inputs, lane, carry[0], number, batch)
        return state, carry[1] + loss

    return jax.lax.fori_loop(*span, advance, (state, jnp.zeros(())))


def transition_matrix(plan: Plan, lane: Lane, state: State) -> Array | None:
    """[K, K]: the method's current Q, if it has one."""
    return plan.method.build(lane.floats).transition_matrix(state.method)


def refit(plan: Plan, lane: Lane, q: Array, p: Array) -> Array:
    """[K, K]: the run's final Q, given the probabilities of its first rows."""
    return plan.method.build(lane.floats).refit(q, p, lane.labels[: len(p)], lane.trusted[: len(p)])


def _info(plan: Plan, lane: Lane) -> RunInfo:
    return plan.shape._replace(prepared=lane.prepared, true_q=lane.true_q)
