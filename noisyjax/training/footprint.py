"""What a run's step holds in memory, found by a trace in which nothing is computed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.models.dataflow import reached_from
from noisyjax.training.dry_run import dry_run
from noisyjax.training.passes import Passes
from noisyjax.training.plan import Lane, Plan, State
from noisyjax.training.step import row_losses

_NUDGES = 16  # Passes beyond this number share the last nudge.


class _NudgedPasses(Passes):
    """Adds a separate scalar, called a nudge, to the logits of each pass.

    A pass keeps its activations for the backward pass only if the loss is differentiated through
    it. That is so if the loss has a derivative in the pass's nudge.
    """

    nudges: tuple[Array, ...]
    rows_by_nudge: list[int]  # How many rows have passed with each nudge.
    _pass_count = 0

    def _forward(self, x: Array, **options: Any) -> tuple[Array, Any]:
        logits, features = super()._forward(x, **options)
        nudge_number = min(self._pass_count, _NUDGES - 1)
        self._pass_count += 1
        self.rows_by_nudge[nudge_number] += len(x)
        return logits + self.nudges[nudge_number], features


def with_footprint(plan: Plan, lane: Lane) -> Plan:
    """Returns the plan, with its `state_bytes`, `passes` and `strong_views` filled in."""
    leaves, structure = jax.tree.flatten(lane)
    shapes = [jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves]
    # `as_traced` clears the training settings that a trace never reads, so more plans share one.
    traced = _traced_footprint(plan.as_traced(), structure, tuple(shapes))
    return dataclasses.replace(traced, training=plan.training)  # This restores those settings.


@functools.lru_cache(maxsize=64)
def _traced_footprint(plan: Plan, lane_structure: Any, lane_shapes: tuple[Any, ...]) -> Plan:
    """Traces a step. The lane comes as its shapes, so that a later job can reuse the result."""
    # These three are filled in while `trace_step` is traced.
    rows_by_nudge = [0] * _NUDGES
    differentiated_rows = 0
    strong_views = 0

    def trace_step(lane: Lane) -> State:
        nonlocal differentiated_rows
        state, batch, network_key = dry_run(plan, lane)
        if not plan.method.overrides("objective") and plan.method.networks == 1:
            return state  # The default objective makes one pass, and no view.

        def count_views(key: Array, strong: bool = False) -> Array:
            nonlocal strong_views
            if strong:
                strong_views += 1
            return batch.x

        def loss(*nudges: Array) -> Array:
            model = _NudgedPasses(
                plan.network,
                state.variables,
                state.method_params,
                network_key,
                takes_ids=plan.takes_ids,
            )
            model.nudges = nudges
            model.rows_by_nudge = rows_by_nudge
            counting_batch = batch._replace(augment=count_views)
            losses, _ = row_losses(plan, lane, model, state.method_state, counting_batch)
            return jnp.sum(jnp.stack(losses))

        # A nudge is a scalar added to one pass's logits, to see if a gradient flows through it.
        differentiated_nudges = _nudges_that_matter(loss)  # Tracing `loss` fills `rows_by_nudge`.
        differentiated_rows = sum(rows_by_nudge[nudge] for nudge in differentiated_nudges)
        return state

    state_shapes = jax.eval_shape(trace_step, jax.tree.unflatten(lane_structure, lane_shapes))
    return dataclasses.replace(
        plan,
        state_bytes=tree_bytes(state_shapes),
        passes=max(differentiated_rows / plan.sizes.batch_size, 1),
        strong_views=strong_views,
    )


def tree_bytes(tree: Any) -> int:
    """Returns the size of all arrays in a tree. Their shapes and types are enough."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _nudges_that_matter(loss: Callable[..., Array]) -> list[int]:
    """Returns the numbers of the nudges in which the loss has a derivative.

    A nudge is a scalar that is added to the logits of one pass. `loss` takes all of them.
    """
    zeros = [jnp.zeros(())] * _NUDGES
    _, derivative = jax.linearize(loss, *zeros)
    program = jax.make_jaxpr(derivative)(*zeros).jaxpr
    [result] = program.outvars
    numbers = []
    for number, nudge in enumerate(program.invars):
        dependants = reached_from(program, [nudge])
        if any(variable is result for variable in dependants):
            numbers.append(number)
    return numbers
