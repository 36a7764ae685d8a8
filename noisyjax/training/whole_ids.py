"""Refusing a method or an augmentation that would compute with ids, and so spoil them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from noisyjax.core.inputs import Inputs
from noisyjax.errors import InputError
from noisyjax.methods.base import CleanBatch
from noisyjax.models.dataflow import Content, follow, only_moves
from noisyjax.training import step as one
from noisyjax.training.inspection import explained
from noisyjax.training.passes import Passes
from noisyjax.training.recipe import Training

_INPUT = "the input of a pass"


class _Named(Passes):
    """Names the input of each pass, so that it can be found in the traced program."""

    def _pass(self, apply: Any, x: Array, *rest: Any) -> list[Array]:
        return super()._pass(apply, checkpoint_name(x, _INPUT), *rest)


def check_method_keeps_ids(plan: one.Plan, lane: one.Lane) -> None:
    """An objective may pick, join, swap and mask ids on their way to the model, and no more."""

    def losses(x: Array, lane: one.Lane) -> Any:
        inputs = Inputs(jnp.zeros((1, *plan.row_shape)), 0, 1)
        places = jnp.zeros(plan.shape.batch_size, int)
        state = one.init(plan, lane, one.init_variables(plan.network, inputs, lane.seed))
        indices = one.BatchIndices(places, places)
        batch, key = one.make_batch(plan, inputs, lane, jnp.int32(0), indices)
        batch = batch._replace(
            x=x,
            augment=lambda key, strong=False: x,
            draw_clean=functools.partial(CleanBatch, x, batch.labels),
        )
        own = state.own and state.own[0]
        model = _Named(plan.network, state.variables, own, key, takes_ids=True)
        return one.row_losses(plan, lane, model, state.method, batch)

    x = jax.ShapeDtypeStruct((plan.shape.batch_size, *plan.row_shape), jnp.float32)
    with explained(plan.method):
        program = jax.make_jaxpr(losses)(x, lane).jaxpr
    given = [Content.IDS] + [Content.NOTHING] * (len(program.invars) - 1)
    for equation, operands, _ in follow(program, given, only_moves).operations:
        is_input = equation.primitive.name == "name" and equation.params["name"] == _INPUT
        if is_input and operands[0] == Content.COMPUTED:
            raise InputError(
                f"{plan.method.name}.objective computes with batch.x, but the model looks its "
                "inputs up as ids. To blend or perturb rows, call model(batch.x, blend=f), which "
                "applies f after the embedding. To mask ids, use jnp.where."
            )


def check_augment_keeps_ids(training: Training, shape: tuple[int, ...]) -> None:
    """The same for the recipe's augmentation, of which the named ones change pixels."""
    augment = training.augment
    if augment is None:
        return
    if callable(augment):
        x = jax.ShapeDtypeStruct((training.batch_size, *shape), jnp.float32)
        program = jax.make_jaxpr(lambda x: augment(jax.random.key(0), x))(x).jaxpr
        flow = follow(program, [Content.IDS], only_moves)
        if flow.content(program.outvars[0]) != Content.COMPUTED:
            return
    name = getattr(augment, "__name__", augment)
    raise InputError(
        f"The augmentation {name} computes with the inputs, but the model looks them up as ids. "
        "Mask or swap ids with jnp.where, or set jitter, which is added after the embedding."
    )
