"""Refusing a method or an augmentation that would do arithmetic on token ids, and so spoil them.

The code is traced, and `follow` then tells what each array of its program holds. `Content.IDS`
means that the ids were only moved about, and `Content.COMPUTED` that they went through arithmetic.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from noisyjax.errors import InputError
from noisyjax.methods.base import CleanBatch
from noisyjax.models.dataflow import Content, follow, only_moves
from noisyjax.training.dry_run import dry_run
from noisyjax.training.inspection import explained
from noisyjax.training.passes import Passes
from noisyjax.training.plan import Lane, Plan
from noisyjax.training.recipe import Training
from noisyjax.training.step import row_losses

_INPUT = "the input of a pass"


class _NamedPasses(Passes):
    """Names the input of each pass, so that it can be found in the traced program."""

    def _forward(self, x: Array, **options: Any) -> tuple[Array, Any]:
        return super()._forward(checkpoint_name(x, _INPUT), **options)


def check_method_keeps_ids(plan: Plan, lane: Lane) -> None:
    """Refuses an objective that does more than pick, join, swap or mask the ids of a pass."""

    def objective(ids: Array, lane: Lane) -> Any:
        state, batch, network_key = dry_run(plan, lane)  # A made-up first step.
        # However the method asks the batch for inputs, it gets the ids that are being followed.
        clean = CleanBatch(ids, batch.labels)
        batch = batch._replace(
            x=ids, augment=lambda key, strong=False: ids, draw_clean=lambda: clean
        )
        model = _NamedPasses(
            plan.network, state.variables, state.method_params, network_key, takes_ids=True
        )
        return row_losses(plan, lane, model, state.method_state, batch)

    ids = jax.ShapeDtypeStruct((plan.sizes.batch_size, *plan.row_shape), jnp.float32)
    with explained(plan.method):
        program = jax.make_jaxpr(objective)(ids, lane).jaxpr
    # The program's first input is the ids. The others are the lane's arrays, which hold no ids.
    lane_contents = [Content.NOTHING] * (len(program.invars) - 1)
    flow = follow(program, [Content.IDS, *lane_contents], keeps_ids=only_moves)
    for operation in flow.operations:
        equation = operation.equation
        # `_NamedPasses` has marked the input of each pass with a `name` operation.
        is_input = equation.primitive.name == "name" and equation.params["name"] == _INPUT
        if not is_input:
            continue
        [input_content] = operation.operands
        if input_content == Content.COMPUTED:
            raise InputError(
                f"{plan.method.name}.objective computes with batch.x, but the model looks its "
                "inputs up as ids. To blend or perturb rows, call model(batch.x, blend=f), which "
                "applies f after the embedding. To mask ids, use jnp.where."
            )


def check_augment_keeps_ids(training: Training, row_shape: tuple[int, ...]) -> None:
    """Refuses an augmentation that computes with the ids, as all the built-in ones would."""
    augment = training.augment
    if augment is None:
        return
    if callable(augment):
        ids = jax.ShapeDtypeStruct((training.batch_rows, *row_shape), jnp.float32)
        program = jax.make_jaxpr(lambda ids: augment(jax.random.key(0), ids))(ids).jaxpr
        flow = follow(program, [Content.IDS], keeps_ids=only_moves)
        augmented = program.outvars[0]
        keeps_ids = flow.content(augmented) != Content.COMPUTED
        if keeps_ids:
            return
    name = getattr(augment, "__name__", augment)
    raise InputError(
        f"The augmentation {name} computes with the inputs, but the model looks them up as ids. "
        "Mask or swap ids with jnp.where, or set jitter, which is added after the embedding."
    )
