"""Calling those hooks of a method that run outside a training step, as pure functions of a run."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.seeds import Stream, key_for
from noisyjax.methods.base import RunInfo
from noisyjax.models.last_layer import apply_with_features
from noisyjax.models.network import Variables
from noisyjax.training.plan import Lane, Plan, State, method_of


def run_info(plan: Plan, lane: Lane) -> RunInfo:
    """Returns what the method may know of its run."""
    info_with_only_sizes: RunInfo = plan.sizes
    return info_with_only_sizes._replace(
        labels=lane.labels,
        trusted=lane.trusted,
        key=key_for(lane.seed, Stream.METHOD),
        prepared=lane.prepared,
        true_q=lane.true_q,
        true_noise_rate=lane.true_noise_rate,
        count_features=lambda: _count_features(plan),
    )


def _count_features(plan: Plan) -> int:
    """Returns the width of the input of the network's last dense layer."""

    def features_of(x: Array) -> Array:
        variables = plan.member.init(jax.random.key(0), x)
        _, _, features = apply_with_features(plan.member, variables, x, None)
        return features

    two_rows = jax.ShapeDtypeStruct((2, *plan.row_shape), jnp.float32)
    return jax.eval_shape(features_of, two_rows).shape[1]


def first_method_state(plan: Plan, lane: Lane, variables: Variables) -> Any:
    """Returns the method's state before the first step."""
    method = method_of(plan, lane)
    state = method.init(run_info(plan, lane))
    return strongly_typed(method.init_from_weights(state, variables.params))


def strongly_typed(tree: Any) -> Any:
    """Gives every leaf a fixed type.

    A Python number is weakly typed. Its type would change at the first step, and the program would
    then compile a second time.
    """

    def with_explicit_type(leaf: Any) -> Array:
        dtype = jnp.asarray(leaf).dtype
        return jnp.asarray(leaf, dtype)

    return jax.tree.map(with_explicit_type, tree)


def after_epoch(plan: Plan, lane: Lane, state: State, logits: Array) -> State:
    """Returns the state for the next epoch, given the logits [E, M, K] of the run's rows."""
    method = method_of(plan, lane)
    method_state = method.after_epoch(state.method_state, logits, run_info(plan, lane))
    return state._replace(method_state=method_state)


def scored_variables(plan: Plan, lane: Lane, state: State) -> Variables:
    """Returns the weights to score and save, with the trained network's batch statistics."""
    weights = method_of(plan, lane).scored_weights(state.method_state, state.variables.params)
    return Variables(weights, state.variables.buffers)


def metrics(
    plan: Plan, lane: Lane, state: State, true_labels: Array | None, logits: Array | None
) -> dict[str, Array]:
    """Returns the method's own metrics. If it never reads the logits [E, M, K], give None."""
    if logits is None:
        logits = jnp.zeros((plan.method.networks, plan.sizes.rows, plan.sizes.classes))
    method = method_of(plan, lane)
    values = method.metrics(state.method_state, logits, run_info(plan, lane), true_labels)
    return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}


def transition_matrix(plan: Plan, lane: Lane, state: State) -> Array | None:
    """Returns the method's current Q [K, K], or None if it has none."""
    return method_of(plan, lane).transition_matrix(state.method_state, state.method_params)


def refit(plan: Plan, lane: Lane, q: Array, probabilities: Array) -> Array:
    """Returns the run's final Q [K, K], given the probabilities [n, K] of its first n rows."""
    count = len(probabilities)
    return method_of(plan, lane).refit(q, probabilities, lane.labels[:count], lane.trusted[:count])
