"""A chunk of steps of one run, as a pure function. It is the program that the engine batches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.training import hooks
from noisyjax.training.plan import BatchIndices, Lane, Plan, State
from noisyjax.training.step import train_step


class Report(NamedTuple):
    """How a chunk went. In a wave, each field is [R]."""

    loss: Any  # [], summed over the steps.
    weights_finite: Any  # [] bool, at the end of the chunk.
    state_finite: Any  # [] bool, the same for the method's state.


def train(
    plan: Plan,
    inputs: Inputs,
    steps: tuple[Array, Array],
    lane: Lane,
    state: State,
    indices: BatchIndices,
    *,
    fixed_length: bool,
) -> tuple[State, Report]:
    """Takes the steps in `range(*steps)`, on the batches of `indices` [S, B].

    That range is data, so one compiled program serves every chunk of up to S steps. But a GPU
    reports to the host at each turn of a loop whose length it does not know. So with
    `fixed_length` the loop always takes all S.
    """
    first_step, end_step = steps

    def take_step(turn: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, total_loss = carry
        batch = jax.tree.map(lambda array: array[turn], indices)
        state, loss = train_step(plan, inputs, lane, state, first_step + turn, batch)
        return state, total_loss + loss

    length = len(indices.positions) if fixed_length else end_step - first_step
    state, total_loss = jax.lax.fori_loop(0, length, take_step, (state, jnp.zeros(())))
    report = Report(
        loss=total_loss,
        weights_finite=all_finite((state.variables, state.method_params)),
        state_finite=_method_state_is_finite(plan, lane, state),
    )
    return state, report


def all_finite(tree: Any) -> Array:
    """Returns whether every float in the tree is finite, as [] bool."""
    checks = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree) if _is_float(leaf)]
    return jnp.array(checks, bool).all()


def _method_state_is_finite(plan: Plan, lane: Lane, state: State) -> Array:
    """Checks only the entries that began finite, since a state may begin at infinity on purpose."""
    first_state = hooks.first_method_state(plan, lane, state.variables)
    first_leaves = jax.tree.leaves(first_state)
    leaves = jax.tree.leaves(state.method_state)
    checked = [
        jnp.where(jnp.isfinite(first_leaf), leaf, 0)
        for first_leaf, leaf in zip(first_leaves, leaves, strict=True)
        if _is_float(first_leaf)
    ]
    return all_finite(checked)


def _is_float(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)
