"""What a run's step holds in memory, from a trace in which nothing is computed."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.models.last_layer import reached_from
from noisyjax.training import step as one
from noisyjax.training.passes import Passes

_MOST_PASSES = 16  # Any more are counted with the last of these.


class _Nudged(Passes):
    """Adds a number to the logits of each pass, which shows whether the loss descends on it."""

    nudges: tuple[Array, ...]
    rows: list[int]

    def _pass(self, apply: Any, x: Array, *rest: Any) -> list[Array]:
        logits, *features = super()._pass(apply, x, *rest)
        self.rows.append(len(x))
        return [logits + self.nudges[min(len(self.rows), _MOST_PASSES) - 1], *features]


def with_footprint(plan: one.Plan, lane: one.Lane) -> one.Plan:
    """The plan, with the size of its state and the numbers of its passes and strong views."""
    rows, kept, views = list[int](), list[int](), list[bool]()

    def trace(lane: one.Lane) -> one.State:
        inputs, places = (
            Inputs(jnp.zeros((1, *plan.row_shape)), 0, 1),
            jnp.zeros(plan.shape.batch_size, int),
        )
        state = one.init(plan, lane, one.init_variables(plan.network, inputs, lane.seed))
        batch, key = one.make_batch(
            plan, inputs, lane, jnp.int32(0), one.BatchIndices(places, places)
        )

        def augment(key: Array, strong: bool = False) -> Array:
            views.append(strong)
            return batch.x

        def loss(*nudges: Array) -> Array:
            own = state.own and state.own[0]
            model = _Nudged(plan.network, state.variables, own, key, plan.takes_ids)
            model.nudges, model.rows = nudges, rows
            found, _ = one.row_losses(
                plan, lane, model, state.method, batch._replace(augment=augment)
            )
            return jnp.sum(jnp.stack(found))

        zeros = [jnp.zeros(())] * _MOST_PASSES
        slope = jax.make_jaxpr(jax.linearize(loss, *zeros)[1])(*zeros).jaxpr
        used = [any(x is slope.outvars[0] for x in reached_from(slope, [v])) for v in slope.invars]
        kept.extend(count for i, count in enumerate(rows) if used[min(i, _MOST_PASSES - 1)])
        return state

    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(trace, lane)))
    passes = max(sum(kept) / plan.shape.batch_size, 1)
    return dataclasses.replace(plan, state_bytes=size, passes=passes, strong_views=sum(views))
