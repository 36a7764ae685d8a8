"""One training run, as pure functions. The engine batches them from outside."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.counts import normalise_columns, pair_counts
from noisyjax.core.inputs import Inputs, random_crop, random_flip, random_jitter
from noisyjax.core.losses import plain_loss
from noisyjax.core.methods.base import Batch, Belief, Knobs, Method, Setting
from noisyjax.core.seeds import Stream, key_for
from noisyjax.core.training import optimizer

MAX_REFIT_CELLS = 2**26  # Bounds the rows x classes of probabilities that a refit of Q holds.


class Variables(NamedTuple):
    """A network's arrays."""

    params: Any  # What the optimiser moves.
    buffers: Any  # What the forward pass updates, such as batch statistics.


class Network(Protocol):
    """All that training knows of a model."""

    def __hash__(self) -> int:
        """Equal networks share their compiled programs."""

    def init(self, key: Array, x: Array) -> Variables:
        """Fresh variables for batches like `x`."""

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        """Logits [B, K] and the new buffers: in training mode with a key, else for inference."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that changes the compiled program. Runs with equal plans form a group."""

    network: Network
    method: Method
    setting: Setting


class Run(NamedTuple):
    """All that differs between the runs of a group."""

    seed: Any  # [] uint32
    rows: Any  # [M], indices into the data, in random order.
    labels: Any  # [M], the labels that the run sees.
    trusted: Any  # [M] bool, the rows whose labels are known to be true.
    q: Any  # [K, K], the noise matrix that the method starts from.
    knobs: Knobs
    jitter: Any = None  # [], unless the recipe sets one. A whole group has it, or none.


class Picks(NamedTuple):
    """The rows of one step [B], or of several [S, B]. The host works them out."""

    positions: Any  # Among the run's M rows.
    places: Any  # In the inputs, which may hold only the rows of these steps.


class State(NamedTuple):
    """All that a run carries from step to step."""

    variables: Variables
    optimizer: optax.OptState
    belief: Belief


class Score(NamedTuple):
    """A network's performance on the test rows."""

    accuracy: Array  # [], of the predicted true class.
    noisy_accuracy: Array  # [], of the predicted noisy label: the largest entry of Q p.
    confusion: Any  # [K, K], c[predicted, label], columns summing to 1.
    finite: Array  # [] bool


def init_variables(network: Network, inputs: Inputs, seed: Array) -> Variables:
    """A run's first weights. They do not depend on the method, so all groups share this."""
    return network.init(key_for(seed, Stream.WEIGHTS), inputs.take(jnp.zeros(1, int)))


def init(plan: Plan, run: Run, variables: Variables) -> State:
    """The state before the first step."""
    setting = plan.setting
    moments = optimizer(setting.training, setting.steps).init(variables.params)
    return State(variables, moments, plan.method.init(setting, run.q))


def step(
    plan: Plan, inputs: Inputs, run: Run, state: State, number: Array, picks: Picks
) -> tuple[State, Array]:
    """Step `number`, on one batch. Returns the new state and the loss."""
    network, method, setting = plan.network, plan.method, plan.setting
    training = setting.training
    key = jax.random.fold_in(key_for(run.seed, Stream.STEPS), number)
    crop_key, flip_key, network_key = jax.random.split(key, 3)

    x, positions = inputs.take(picks.places), picks.positions
    if training.crop:
        x = random_crop(crop_key, x, training.crop)
    if training.flip:
        x = random_flip(flip_key, x)
    if (spread := training.jitter or run.jitter) is not None:
        x = random_jitter(jax.random.fold_in(key, 3), x, spread)
    batch = Batch(number, positions, run.labels[positions], ~run.trusted[positions], run.knobs)

    def objective(params: Any) -> tuple[Array, tuple[Array, Any]]:
        logits, buffers = network.apply(Variables(params, state.variables.buffers), x, network_key)
        noisy = run.knobs.gamma * method.loss(setting, state.belief, batch, logits)
        losses = jnp.where(batch.noisy, noisy, plain_loss(logits, batch.labels))
        return losses.mean(), (logits, buffers)

    params = state.variables.params
    (loss, (logits, buffers)), grads = jax.value_and_grad(objective, has_aux=True)(params)
    updates, moments = optimizer(training, setting.steps).update(grads, state.optimizer, params)
    variables = Variables(optax.apply_updates(params, updates), buffers)
    return State(variables, moments, method.update(setting, state.belief, batch, logits)), loss


def train(
    plan: Plan, inputs: Inputs, span: tuple[Array, Array], run: Run, state: State, picks: Picks
) -> tuple[State, Array]:
    """The steps in `range(*span)`, on `picks` [S, B]. Returns the state and the summed loss.

    The span is data, so one compiled program serves every chunk of up to S steps.
    """

    def advance(number: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        batch = Picks(*(field[number - span[0]] for field in picks))
        state, loss = step(plan, inputs, run, carry[0], number, batch)
        return state, carry[1] + loss

    return jax.lax.fori_loop(*span, advance, (state, jnp.zeros(())))


def predict(
    network: Network,
    summary: Callable[..., Any],
    inputs: Inputs,
    places: Array,
    variables: Variables,
    *extra: Any,
) -> Any:
    """`summary(p, *extra)` for the rows at `places` [S, B], p being [B, K] over the true classes.

    A small summary spares holding the probabilities of all rows.
    """

    def one_batch(batch: Array) -> Any:
        logits, _ = network.apply(variables, inputs.take(batch), None)
        return summary(jax.nn.softmax(logits), *extra)

    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), jax.lax.map(one_batch, places))


def whole(p: Array) -> Array:
    """The summary that keeps everything."""
    return p


def verdicts(p: Array, q: Array) -> tuple[Array, Array, Array]:
    """The summary that `score` needs: the top true class, the top noisy label, and finiteness."""
    noisy = jnp.matmul(p, q.T, precision="highest")
    return p.argmax(-1), noisy.argmax(-1), jnp.isfinite(noisy).all(-1)


def score(classes: int, labels: Array, predicted: Array, through_q: Array, finite: Array) -> Score:
    """Scores the `verdicts` on test rows. Nothing flows from here back into training."""
    return Score(
        accuracy=jnp.mean(predicted == labels),
        noisy_accuracy=jnp.mean(through_q == labels),
        confusion=normalise_columns(pair_counts(predicted, labels, classes)),
        finite=finite.all(),
    )


def finish(method: Method, run: Run, belief: Belief, p: Array) -> Array:
    """[K, K]: the run's final Q, given the probabilities of its first rows."""
    return method.finish(belief, p, run.labels[: len(p)], ~run.trusted[: len(p)])
