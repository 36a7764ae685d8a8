"""One training step, as a pure function. `Trainer` and the batched engine both call it.

`train_step` does four things:

1. It reads the rows that its caller has picked, scales them and augments them (`make_batch`).
2. It calls the method's `objective`, which runs the network and returns a loss for each row.
3. It weighs the untrusted rows' losses by `lane.gamma`, and gives trusted rows plain cross-entropy
   (`row_losses`).
4. It differentiates the mean of those losses, summed over the networks (`differentiate`).
   On a CPU, a transformer's gradient may be summed over parts of the batch (`micro_batches.py`).
   The optimiser updates the weights, and any parameters of the method's own.

`Plan`, `Lane` and `State` are in `plan.py`. The `model` that the objective calls is a `Passes`. It
runs the network, and carries its batch statistics from pass to pass. It also keeps each pass's
logits, so that the trusted rows' cross-entropy can reuse them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.core.losses import plain_loss
from noisyjax.core.seeds import StepStream, Stream, key_for, key_within_step
from noisyjax.errors import InputError
from noisyjax.methods.base import Batch, CleanBatch
from noisyjax.models.network import Network, Variables
from noisyjax.training import hooks
from noisyjax.training.micro_batches import value_and_grad_in_micro_batches
from noisyjax.training.optimizers import optimizer
from noisyjax.training.passes import Passes
from noisyjax.training.plan import BatchIndices, Lane, Plan, State, method_of
from noisyjax.training.views import jitter_spread, view


class Gradients(NamedTuple):
    """What differentiating one step's loss gives."""

    loss: Array  # [], summed over the method's networks.
    of_weights: Any
    of_method_params: Any
    buffers: Any  # The batch statistics after the step's passes.
    method_state: Any  # The state that the method's objective returned.


def init_variables(network: Network, inputs: Inputs, seed: Array) -> Variables:
    """Returns a run's first weights. They depend on the seed, and not on the method."""
    key = key_for(seed, Stream.WEIGHTS)
    first_row = inputs.take(jnp.zeros(1, int))
    return network.init(key, first_row)


def init_state(plan: Plan, lane: Lane, variables: Variables) -> State:
    """Returns the state before the first step."""
    run = hooks.run_info(plan, lane)
    state = State(
        variables=variables,
        optimizer_state=_network_optimizer(plan, lane).init(variables.params),
        method_state=hooks.first_method_state(plan, lane, variables),
    )
    if not plan.method.overrides("init_params"):
        return state
    # A Python number among the parameters gets a fixed dtype, or the step would compile twice.
    method_params = hooks.strongly_typed(method_of(plan, lane).init_params(run))
    return state._replace(
        method_params=method_params,
        method_optimizer_state=_method_optimizer(plan, lane).init(method_params),
    )


def train_step(
    plan: Plan, inputs: Inputs, lane: Lane, state: State, step: Array, indices: BatchIndices
) -> tuple[State, Array]:
    """Takes step number `step`, on the rows at `indices`. Returns the new state and the loss."""
    gradients = differentiate(plan, inputs, lane, state, step, indices)

    weights = state.variables.params
    updates, optimizer_state = _network_optimizer(plan, lane).update(
        gradients.of_weights, state.optimizer_state, weights
    )
    state = state._replace(
        variables=Variables(optax.apply_updates(weights, updates), gradients.buffers),
        optimizer_state=optimizer_state,
        method_state=gradients.method_state,
    )

    if plan.method.overrides("init_params"):
        updates, method_optimizer_state = _method_optimizer(plan, lane).update(
            gradients.of_method_params, state.method_optimizer_state, state.method_params
        )
        state = state._replace(
            method_params=optax.apply_updates(state.method_params, updates),
            method_optimizer_state=method_optimizer_state,
        )
    mean_loss = gradients.loss / plan.method.networks  # It was summed over the networks.
    return state, mean_loss


def differentiate(
    plan: Plan, inputs: Inputs, lane: Lane, state: State, step: Array, indices: BatchIndices
) -> Gradients:
    """Returns the batch's loss, and its gradients in the weights and the method's parameters."""
    batch, network_key = make_batch(plan, inputs, lane, step, indices)

    # All runs share the pretrained weights, so they are kept with the inputs.
    variables = state.variables._replace(frozen=inputs.frozen)

    def batch_loss(
        network: Network, weights: Any, method_params: Any = ()
    ) -> tuple[Array, tuple[Any, Any]]:
        model = Passes(
            network,
            variables._replace(params=weights),
            method_params,
            network_key,
            takes_ids=plan.takes_ids,
            jitter=jitter_spread(plan.training, lane.jitter),
        )
        losses_by_network, method_state = row_losses(plan, lane, model, state.method_state, batch)
        mean_losses = [losses.mean() for losses in losses_by_network]
        loss = jnp.sum(jnp.stack(mean_losses))
        buffers = model.buffers(batch.x)  # The batch statistics, as the passes have left them.
        return loss, (buffers, method_state)

    in_parts = None
    if not plan.method.overrides("init_params"):
        in_parts = value_and_grad_in_micro_batches(
            batch_loss, plan.network, variables, batch.x, network_key
        )
    if in_parts is None:
        loss_and_gradients = jax.value_and_grad(batch_loss, argnums=(1, 2), has_aux=True)
        results, gradients = loss_and_gradients(plan.network, variables.params, state.method_params)
        of_weights, of_method_params = gradients
    else:
        results, of_weights = in_parts
        of_method_params = ()
    loss, (buffers, method_state) = results
    return Gradients(loss, of_weights, of_method_params, buffers, method_state)


def make_batch(
    plan: Plan, inputs: Inputs, lane: Lane, step: Array, indices: BatchIndices
) -> tuple[Batch, Array]:
    """Returns the batch that the method sees, and the key for the network's random layers."""
    step_key = jax.random.fold_in(key_for(lane.seed, Stream.STEPS), step)
    x = inputs.take(indices.places)
    method_key = key_within_step(step_key, StepStream.METHOD)
    run = hooks.run_info(plan, lane)

    def augment(key: Array, strong: bool = False, x: Array = x) -> Array:
        return view(
            plan.training, lane.jitter, inputs, x, key, strong=strong, takes_ids=plan.takes_ids
        )

    def draw_clean() -> CleanBatch:
        # Before training, a step is traced to see whether the method reads `batch.clean`.
        # `indices.clean` is None then. Only shapes matter there, so the step's own rows stand in.
        clean = indices if indices.clean is None else indices.clean
        clean_x = inputs.take(clean.places)
        clean_key = key_within_step(step_key, StepStream.TRUSTED_BATCH)
        return CleanBatch(x=augment(clean_key, x=clean_x), labels=lane.labels[clean.positions])

    batch = Batch(
        x=augment(step_key),
        labels=lane.labels[indices.positions],
        rows=indices.positions,
        trusted=lane.trusted[indices.positions],
        step=step,
        key=method_key,
        augment=augment,
        run=run,
        draw_clean=draw_clean,
    )
    # `view` also splits the step's key in three, and uses the first two for its crop and flip.
    # The third is left for the network.
    network_key = jax.random.split(step_key, 3)[2]
    return batch, network_key


def row_losses(
    plan: Plan, lane: Lane, model: Passes, method_state: Any, batch: Batch
) -> tuple[list[Array], Any]:
    """Calls the method. Returns the rows' losses [B] for each network, and the method's state."""
    result = method_of(plan, lane).objective(model, method_state, batch)
    losses, method_state = _checked_objective(plan, result, batch_size=len(batch.x))

    networks = plan.method.networks
    if losses.ndim == 1:  # One loss for all networks is split evenly, as the step sums over them.
        share = losses / networks
        losses_by_network = [lane.gamma * share for _ in range(networks)]
    else:
        losses_by_network = [lane.gamma * network_losses for network_losses in losses]

    if plan.has_trusted:
        for network in range(networks):
            cross_entropy = plain_loss(model.logits_of(batch.x, network), batch.labels)
            untrusted_losses = losses_by_network[network]
            losses_by_network[network] = jnp.where(batch.trusted, cross_entropy, untrusted_losses)
    return losses_by_network, method_state


def _checked_objective(plan: Plan, result: Any, batch_size: int) -> tuple[Array, Any]:
    """Returns the losses and the state that `objective` gave. Refuses any other result."""
    name = plan.method.name
    if not (isinstance(result, tuple) and len(result) == 2):
        raise InputError(f"{name}.objective must return two things: losses, state.")
    losses, method_state = result
    losses = jnp.asarray(losses)  # They may be a list of arrays.
    shared = (batch_size,)
    by_network = (plan.method.networks, batch_size)
    if losses.shape not in (shared, by_network):
        raise InputError(
            f"{name}.objective must return a loss for each row, of shape {shared} or "
            f"{by_network}, but gave shape {losses.shape}."
        )
    return losses, method_state


def _network_optimizer(plan: Plan, lane: Lane) -> optax.GradientTransformation:
    return optimizer(plan.training, plan.sizes.steps, lane.rates)


def _method_optimizer(plan: Plan, lane: Lane) -> optax.GradientTransformation:
    """Returns the optimiser of the method's own parameters, which by default is the network's."""
    chosen = method_of(plan, lane).optimizer(hooks.run_info(plan, lane))
    return _network_optimizer(plan, lane) if chosen is None else chosen
