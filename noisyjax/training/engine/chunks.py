"""A chunk of steps of one run, as a pure function. It is the program that the engine batches."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.training import hooks
from noisyjax.training.plan import BatchIndices, Lane, Plan, State
from noisyjax.training.step import train_step

_MAX_SMALL_SIZE = 2**18  # An array with more values is not worth copying, to join it with others.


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
    # `vmap` goes through a loop's body several times, but through a jitted function in it once.
    step = jax.jit(functools.partial(train_step, plan))

    def take_step(turn: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, total_loss = carry
        batch = jax.tree.map(lambda array: array[turn], indices)
        state, loss = step(inputs, lane, state, first_step + turn, batch)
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
    checks = [jnp.isfinite(floats).all() for floats in _floats_of(tree)]
    return jnp.array(checks, bool).all()


def _method_state_is_finite(plan: Plan, lane: Lane, state: State) -> Array:
    """Checks only the entries that began finite, since a state may begin at infinity on purpose."""
    first_state = hooks.first_method_state(plan, lane, state.variables)
    pairs = zip(_floats_of(first_state), _floats_of(state.method_state), strict=True)
    to_check = []
    for first, latest in pairs:
        began_finite = jnp.isfinite(first)
        to_check.append(jnp.where(began_finite, latest, 0))
    return all_finite(to_check)


def _floats_of(tree: Any) -> list[Array]:
    """Returns a tree's arrays of floats, with the small ones joined into one vector.

    Fewer arrays compile faster, since XLA makes a few kernels for each one that is checked.
    """
    arrays = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    large = [array for array in arrays if array.size > _MAX_SMALL_SIZE]
    small = [array.ravel() for array in arrays if array.size <= _MAX_SMALL_SIZE]
    return [*large, jnp.concatenate(small)] if small else large
