"""One training run, as pure functions. The waves batch them from outside."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.core.losses import plain_loss
from noisyjax.core.seeds import Stream, key_for
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, CleanBatch, RunInfo
from noisyjax.methods.fields import MethodKind
from noisyjax.models.last_layer import apply_with_features
from noisyjax.models.network import Network, Variables
from noisyjax.training.optimizers import Rates, optimizer
from noisyjax.training.passes import Passes
from noisyjax.training.recipe import Training
from noisyjax.training.views import jitter_spread, view


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that changes the compiled program. Runs with equal plans form a group."""

    network: Network = dataclasses.field(repr=False)  # The other fields describe a built-in one.
    method: MethodKind
    training: Training
    shape: RunInfo  # Only its sizes are filled in.
    has_trusted: bool = False
    built_in_model: str | None = None
    own_jitter: bool = False  # Whether each run has one, in place of the recipe's.
    row_shape: tuple[int, ...] = ()
    takes_ids: bool = False  # Whether the network looks its inputs up, so that they stay whole.
    reads_clean: bool = False  # Whether each step also needs a batch of trusted rows.
    state_bytes: int = 0  # Of all that a run carries from step to step.
    passes: float = 1  # The batches whose passes through a network a step descends on.
    strong_views: int = 0  # Of a batch, in a step.


class Lane(NamedTuple):
    """All that differs between the runs of a group."""

    seed: Any  # [] uint32
    rows: Any  # [M], indices into the data, in random order.
    labels: Any  # [M], the labels that the run sees.
    trusted: Any  # [M] bool, the rows whose labels are known to be true.
    gamma: Any  # [], the weight of the other rows.
    rates: Rates
    floats: dict[str, Any]  # The method's float fields.
    jitter: Any = None  # [], if the plan has `own_jitter`.
    prepared: Any = None
    true_q: Any = None
    true_noise_rate: Any = None


class BatchIndices(NamedTuple):
    """The rows of one step [B], or of several [S, B]. The host works them out."""

    positions: Any  # Among the run's M rows.
    places: Any  # In the inputs, which may hold only the rows of these steps.
    clean: Any = None  # The same two for the trusted rows, if the plan `reads_clean`.


class State(NamedTuple):
    """All that a run carries from step to step, and so all that a checkpoint holds."""

    variables: Variables
    optimizer: optax.OptState
    method: Any
    own: Any = ()  # The method's trained parameters, and their optimiser's state.


class Report(NamedTuple):
    """How a span of steps went."""

    loss: Any  # [], summed.
    weights_finite: Any  # [] bool, at its end.
    state_finite: Any  # Likewise, for the method's state.


def init_variables(network: Network, inputs: Inputs, seed: Array) -> Variables:
    """A run's first weights. They do not depend on the method, so all groups share this."""
    return network.init(key_for(seed, Stream.WEIGHTS), inputs.take(jnp.zeros(1, int)))


def init(plan: Plan, lane: Lane, variables: Variables) -> State:
    """The state before the first step."""
    method, run = plan.method.build(lane.floats), _info(plan, lane)
    moments = optimizer(plan.training, run.steps, lane.rates).init(variables.params)
    state = State(variables, moments, _first_state(plan, lane, variables))
    if not plan.method.overrides("init_params"):
        return state
    params = _strongly_typed(method.init_params(run))
    return state._replace(own=(params, _own_optimizer(plan, lane).init(params)))


def step(
    plan: Plan, inputs: Inputs, lane: Lane, state: State, number: Array, indices: BatchIndices
) -> tuple[State, Array]:
    """Step `number`, on one batch. Returns the new state and the loss."""
    (loss, (buffers, carried)), grads = gradients(plan, inputs, lane, state, number, indices)
    rule = optimizer(plan.training, plan.shape.steps, lane.rates)
    params, moments = _descend(rule, state.variables.params, state.optimizer, grads[0])
    own = state.own and _descend(_own_optimizer(plan, lane), state.own[0], state.own[1], grads[1])
    return State(Variables(params, buffers), moments, carried, own), loss / plan.method.networks


def gradients(
    plan: Plan, inputs: Inputs, lane: Lane, state: State, number: Array, indices: BatchIndices
) -> tuple[Any, Any]:
    """The loss with what its passes leave behind, and the gradients of networks and method."""
    batch, key = make_batch(plan, inputs, lane, number, indices)

    def objective(params: Any, own: Any) -> tuple[Array, tuple[Any, Any]]:
        variables = state.variables._replace(params=params)
        jitter = jitter_spread(plan.training, lane.jitter)
        model = Passes(plan.network, variables, own, key, plan.takes_ids, jitter)
        losses, carried = row_losses(plan, lane, model, state.method, batch)
        total = jnp.sum(jnp.stack([each.mean() for each in losses]))
        return total, (model.buffers(batch.x), carried)

    own = state.own and state.own[0]
    return jax.value_and_grad(objective, (0, 1), True)(state.variables.params, own)


def make_batch(
    plan: Plan, inputs: Inputs, lane: Lane, number: Array, indices: BatchIndices
) -> tuple[Batch, Array]:
    """What the method sees, and the key for the networks' passes."""
    key, rows = jax.random.fold_in(key_for(lane.seed, Stream.STEPS), number), indices.positions
    viewed = functools.partial(view, plan.training, lane.jitter, inputs, takes_ids=plan.takes_ids)
    augment = functools.partial(viewed, inputs.take(indices.places))
    own_key, run = jax.random.fold_in(key, 4), _info(plan, lane)

    def draw_clean() -> CleanBatch:
        positions, places, _ = indices.clean or indices  # A method is tried before it has any.
        x = viewed(inputs.take(places), jax.random.fold_in(key, 7))
        return CleanBatch(x, lane.labels[positions])

    given = augment(key), lane.labels[rows], rows, lane.trusted[rows]
    return Batch(*given, number, own_key, augment, run, draw_clean), jax.random.split(key, 3)[2]


def row_losses(
    plan: Plan, lane: Lane, model: Passes, state: Any, batch: Batch
) -> tuple[list[Array], Any]:
    """For each network, its rows' losses [B], with the trusted rows in; and the next state."""
    found, count, size = (
        plan.method.build(lane.floats).objective(model, state, batch),
        plan.method.networks,
        len(batch.x),
    )
    if not (isinstance(found, tuple) and len(found) == 2):
        raise InputError(f"{plan.method.name}.objective must return two things: losses, state.")
    losses, state = jnp.asarray(found[0]), found[1]
    if losses.shape not in ((size,), (count, size)):
        raise InputError(
            f"{plan.method.name}.objective must return a loss for each row, of shape {(size,)} or "
            f"{(count, size)}, but gave shape {losses.shape}."
        )
    # One loss for several networks is their sum, of which each takes its share.
    each = [lane.gamma * x for x in (losses if losses.ndim == 2 else [losses / count] * count)]
    if plan.has_trusted:
        plain = (plain_loss(model.logits_of(batch.x, i), batch.labels) for i in range(count))
        each = [jnp.where(batch.trusted, a, b) for a, b in zip(plain, each, strict=True)]
    return each, state


def _descend(
    rule: optax.GradientTransformation, params: Any, moments: Any, grads: Any
) -> tuple[Any, Any]:
    updates, moments = rule.update(grads, moments, params)
    return optax.apply_updates(params, updates), moments


def train(
    plan: Plan,
    whole: bool,
    inputs: Inputs,
    span: tuple[Array, Array],
    lane: Lane,
    state: State,
    indices: BatchIndices,
) -> tuple[State, Report]:
    """The steps in `range(*span)`, on `indices` [S, B].

    The span is data, so one compiled program serves every chunk of up to S steps. With `whole`
    it takes all S, since a GPU reports to the host at each turn of a loop of unknown length.
    """

    def advance(turn: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        batch = jax.tree.map(lambda field: field[turn], indices)
        state, loss = step(plan, inputs, lane, carry[0], span[0] + turn, batch)
        return state, carry[1] + loss

    count = len(indices.positions) if whole else span[1] - span[0]
    state, loss = jax.lax.fori_loop(0, count, advance, (state, jnp.zeros(())))
    return state, Report(loss, *_health(plan, lane, state))


def all_finite(tree: Any) -> Array:
    """[] bool."""
    leaves = jax.tree.leaves(tree)
    return jnp.array([jnp.isfinite(x).all() for x in leaves if _is_float(x)], bool).all()


def _is_float(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def _health(plan: Plan, lane: Lane, state: State) -> tuple[Array, Array]:
    """Whether the weights are finite, and whether the method's state is wherever it began so."""
    first = _first_state(plan, lane, state.variables)
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(state.method), strict=True)
    watched = [jnp.where(jnp.isfinite(a), b, 0) for a, b in pairs if _is_float(a)]
    return all_finite((state.variables, state.own[:1])), all_finite(watched)


def after_epoch(plan: Plan, lane: Lane, state: State, logits: Array) -> State:
    """The state for the next epoch, given the logits [E, M, K] of the run's rows."""
    method = plan.method.build(lane.floats)
    return state._replace(method=method.after_epoch(state.method, logits, _info(plan, lane)))


def scored_variables(plan: Plan, lane: Lane, state: State) -> Variables:
    """Those that are scored and saved. The batch statistics are the trained network's."""
    method = plan.method.build(lane.floats)
    return state.variables._replace(
        params=method.scored_weights(state.method, state.variables.params)
    )


def metrics(
    plan: Plan, lane: Lane, state: State, truth: Array | None, logits: Array | None
) -> dict[str, Array]:
    """The method's own. A method that never reads the logits [E, M, K] is spared them."""
    if logits is None:
        logits = jnp.zeros((plan.method.networks, plan.shape.rows, plan.shape.classes))
    found = plan.method.build(lane.floats).metrics(state.method, logits, _info(plan, lane), truth)
    return {name: jnp.asarray(value, jnp.float32) for name, value in found.items()}


def transition_matrix(plan: Plan, lane: Lane, state: State) -> Array | None:
    """[K, K]: the method's current Q, if it has one."""
    return plan.method.build(lane.floats).transition_matrix(
        state.method, state.own and state.own[0]
    )


def refit(plan: Plan, lane: Lane, q: Array, p: Array) -> Array:
    """[K, K]: the run's final Q, given the probabilities of its first rows."""
    return plan.method.build(lane.floats).refit(q, p, lane.labels[: len(p)], lane.trusted[: len(p)])


def _first_state(plan: Plan, lane: Lane, variables: Variables) -> Any:
    method = plan.method.build(lane.floats)
    return _strongly_typed(
        method.init_from_weights(method.init(_info(plan, lane)), variables.params)
    )


def _info(plan: Plan, lane: Lane) -> RunInfo:
    shared = {name: getattr(lane, name) for name in RunInfo._fields[4:] if name in Lane._fields}
    return _sizes(plan)._replace(key=key_for(lane.seed, Stream.METHOD), **shared)


def _sizes(plan: Plan) -> RunInfo:
    network = getattr(plan.network, "member", plan.network)

    def features(x: Array) -> Array:
        return apply_with_features(network, network.init(jax.random.key(0), x), x, None)[2]

    batch = jax.ShapeDtypeStruct((2, *plan.row_shape), jnp.float32)
    return plan.shape._replace(count_features=lambda: jax.eval_shape(features, batch).shape[1])


def _own_optimizer(plan: Plan, lane: Lane) -> optax.GradientTransformation:
    own = plan.method.build(lane.floats).optimizer(_info(plan, lane))
    return own or optimizer(plan.training, plan.shape.steps, lane.rates)


def _strongly_typed(tree: Any) -> Any:
    """A Python number would change its type at the first step, and compile the program twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)
