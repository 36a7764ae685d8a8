"""A step's gradient as a sum over micro-batches, which are parts of the batch of a few rows each.

A transformer's activations for a whole batch are far larger than a CPU's cache. Those of a
micro-batch stay in it, from the forward pass to the backward pass. The sum is the batch's gradient
only if no row affects another's, so that is checked of both the network and the method.

The method still sees the whole batch. Its objective is traced once with a stand-in for the network,
which turns it into a function of the logits. That function is called a replay here.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.extend.core import get_opaque_trace_state

from noisyjax.models.by_row import is_same_by_row, keeps_rows_apart
from noisyjax.models.dataflow import reached_from, variables_among
from noisyjax.models.network import Network, Rewritten, Variables
from noisyjax.training.micro_batch_size import micro_batch_size

_MOST_PASSES = 4  # An objective with more passes takes the whole batch at once.

# From a network and its weights to the batch's loss, and anything else that the step needs.
BatchLoss = Callable[[Network, Any], tuple[Array, Any]]


class _Pass(NamedTuple):
    """What an objective gives the network in one pass."""

    x: Array
    key: Array | None


class _Replayed(NamedTuple):
    """What an objective does when its passes return given logits."""

    loss: Array
    aux: Any
    passes: list[_Pass]


_Replay = Callable[[Any, list[Array]], _Replayed]  # Of the weights, and each pass's logits.


class _CannotReplayError(Exception):
    """The objective needs more of the network than the logits of a few passes."""


@dataclasses.dataclass(eq=False)
class _GivenLogits:
    """A network that records its passes, and returns the next of the given logits for each."""

    weights: Any
    logits: list[Array]
    passes: list[_Pass] = dataclasses.field(default_factory=list)
    trace: Any = dataclasses.field(default_factory=get_opaque_trace_state)

    def init(self, key: Array, x: Array) -> Variables:
        return Variables(self.weights, ())

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        number = len(self.passes)
        # A pass may lie within the method's own `jax.grad`, or be traced to reach an inner layer.
        is_nested = get_opaque_trace_state() != self.trace
        has_other_weights = variables.params is not self.weights
        has_logits = number < len(self.logits) and len(x) == len(self.logits[number])
        if is_nested or has_other_weights or not has_logits:
            raise _CannotReplayError
        self.passes.append(_Pass(x, key))
        return self.logits[number], variables.buffers


def value_and_grad_in_micro_batches(
    batch_loss: BatchLoss, network: Network, variables: Variables, x: Array, key: Array
) -> tuple[tuple[Array, Any], Any] | None:
    """Returns `((loss, aux), gradient in the weights)`, or None if micro-batches do not suit.

    Args:
        batch_loss: The step's loss, which takes the network as an argument.
        network: The run's network.
        variables: Its arrays.
        x: [B, ...], the batch. Only its shape and type are read.
        key: A key for a training pass. Only its type is read.
    """
    has_batch_statistics = bool(jax.tree.leaves(variables.buffers))
    if jax.default_backend() != "cpu" or not isinstance(network, Rewritten) or has_batch_statistics:
        return None
    whole = jax.make_jaxpr(network.inner.apply)(variables, x, key)
    size = micro_batch_size(whole, len(x))
    if size == len(x) or whole.effects:  # An effect, such as printing, would be repeated.
        return None
    try:
        part = jax.make_jaxpr(network.inner.apply)(variables, x[:size], key)
    except Exception:  # A user's module may be written for one size of batch.
        return None
    if not is_same_by_row(whole, part):
        return None

    @jax.jit  # The objective is then traced only once.
    def replay(weights: Any, logits: list[Array]) -> _Replayed:
        stand_in = _GivenLogits(weights, logits)
        loss, aux = batch_loss(stand_in, weights)
        return _Replayed(loss, aux, stand_in.passes)

    logits: Any = whole.out_avals[0]
    zeros_by_pass = [jnp.zeros(logits.shape, logits.dtype)] * _MOST_PASSES
    if not _suits_micro_batches(replay, variables.params, zeros_by_pass, x.shape):
        return None
    return _sum_over_micro_batches(replay, network, variables, zeros_by_pass, size)


def _suits_micro_batches(
    replay: _Replay, weights: Any, logits: list[Array], batch_shape: tuple[int, ...]
) -> bool:
    """Returns whether the objective is differentiated only through its last pass, row by row."""
    try:
        program, shapes = jax.make_jaxpr(replay, return_shape=True)(weights, logits)
    except _CannotReplayError:
        return False
    if program.effects or not shapes.passes:
        return False
    last = len(shapes.passes) - 1
    if shapes.passes[last].key is None or shapes.passes[last].x.shape != batch_shape:
        return False

    def by_other_routes(weights: Any, earlier_logits: list[Array]) -> tuple[Array, Array]:
        """Returns the loss and the last pass's input, with that pass's logits held fixed."""
        replayed = replay(weights, [*earlier_logits, *logits[last:]])
        return replayed.loss, replayed.passes[last].x

    if _has_derivative(by_other_routes, weights, logits[:last]):
        return False
    logits_grad = functools.partial(_last_logits_grad, replay, weights, logits, last)
    return keeps_rows_apart(jax.make_jaxpr(logits_grad)(logits[last]).jaxpr)


def _has_derivative(function: Callable[..., Any], *arguments: Any) -> bool:
    """Returns whether a gradient flows from any of the function's results to any argument."""

    def gradients(results_grad: Any) -> Any:
        _, pullback = jax.vjp(function, *arguments)
        return pullback(results_grad)

    program = jax.make_jaxpr(gradients)(jax.eval_shape(function, *arguments)).jaxpr
    return not reached_from(program, program.invars).isdisjoint(variables_among(program.outvars))


def _last_logits_grad(
    replay: _Replay, weights: Any, logits: list[Array], last: int, last_logits: Array
) -> Array:
    """Returns the loss's gradient [B, K] in the logits of pass number `last`, at `last_logits`."""

    def loss(last_logits: Array) -> Array:
        return replay(weights, [*logits[:last], last_logits, *logits[last + 1 :]]).loss

    return jax.grad(loss)(last_logits)


def _sum_over_micro_batches(
    replay: _Replay, network: Network, variables: Variables, zeros_by_pass: list[Array], size: int
) -> tuple[tuple[Array, Any], Any]:
    """Returns `((loss, aux), gradient)`."""
    weights = variables.params
    logits = list(zeros_by_pass)  # Each pass's logits are filled in as they become known.
    # The earlier passes give no gradient, and take the whole batch. Each may feed the next.
    # Only the passes' inputs are read from these replays, so XLA drops the rest of their work.
    last = len(replay(weights, logits).passes) - 1
    for number in range(last):
        x, key = replay(weights, logits).passes[number]
        logits[number], _ = network.apply(variables, x, key)
    x, key = replay(weights, logits).passes[last]
    assert key is not None

    def add_micro_batch(number: Array, so_far: tuple[Array, Any]) -> tuple[Array, Any]:
        batch_logits, gradient = so_far
        start = number * size

        def forward(weights: Any) -> Array:
            rows = jax.lax.dynamic_slice_in_dim(x, start, size)
            own_key = jax.random.fold_in(key, number)  # Or all would drop the same units.
            part_logits, _ = network.apply(variables._replace(params=weights), rows, own_key)
            return part_logits

        part_logits, pullback = jax.vjp(forward, weights)
        batch_logits = jax.lax.dynamic_update_slice_in_dim(batch_logits, part_logits, start, axis=0)
        # The later rows' logits are still zero, which does not change these rows' gradient.
        logits_grad = _last_logits_grad(replay, weights, logits, last, batch_logits)
        [part_gradient] = pullback(jax.lax.dynamic_slice_in_dim(logits_grad, start, size))
        return batch_logits, optax.tree.add(gradient, part_gradient)

    nothing_yet = (logits[last], optax.tree.zeros_like(weights))
    logits[last], gradient = jax.lax.fori_loop(0, len(x) // size, add_micro_batch, nothing_yet)
    replayed = replay(weights, logits)
    return (replayed.loss, replayed.aux), gradient
