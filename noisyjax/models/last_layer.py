"""A network's features: the input of its last dense layer, read from the traced program."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun

from noisyjax.errors import InputError
from noisyjax.models.dataflow import find_equations, reached_from
from noisyjax.models.network import Network, Variables, member_of, variables_of_members

_CALLS = ("jit", "remat2", "checkpoint")  # The search for the last layer goes on inside these.
_LOOPS_AND_BRANCHES = ("scan", "while", "cond")  # It cannot go on inside these.
_NO_FEATURES = "The model has no features, since it does not end in a dense layer."


def apply_with_features(
    network: Network, variables: Variables, x: Array, key: Array | None
) -> tuple[Array, Any, Array]:
    """Returns the logits and buffers of `network.apply`, and the features [B, D] of that pass.

    Raises:
        InputError: If the network does not end in a dense layer.
    """

    def forward(x: Array, variables: Variables, key: Array | None) -> tuple[Array, Any]:
        """Takes the batch first, so that it is the first input of the traced program."""
        return network.apply(variables, x, key)

    traced, output_shapes = jax.make_jaxpr(forward, return_shape=True)(x, variables, key)
    batch_var = traced.jaxpr.invars[0]
    program = traced.replace(jaxpr=_also_returning_features(traced.jaxpr, [batch_var]))
    flat_inputs = jax.tree.leaves((x, variables, key))
    *outputs, features = jaxpr_as_fun(program)(*flat_inputs)
    logits, buffers = jax.tree.unflatten(jax.tree.structure(output_shapes), outputs)
    return logits, buffers, features.reshape(len(x), -1).astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Headless:
    """A network that gives its features in place of logits, concatenated over any members."""

    inner: Network

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        all_features = []
        for member_variables in variables_of_members(self.inner, variables):
            _, _, features = apply_with_features(member_of(self.inner), member_variables, x, key)
            all_features.append(features)
        return jnp.concatenate(all_features, axis=-1), variables.buffers


def _also_returning_features(program: Jaxpr, batch_inputs: Iterable[Any]) -> Jaxpr:
    """Returns the program with the features as one more result.

    The last dense layer is the last matrix product that reads anything from `batch_inputs`. Just
    one of its operands may come from the batch, and that one holds the features.
    """
    from_batch = reached_from(program, batch_inputs)
    equations = list(program.eqns)
    for position in reversed(range(len(equations))):
        equation = equations[position]
        is_from_batch = [
            not isinstance(var, Literal) and var in from_batch for var in equation.invars
        ]
        if not any(is_from_batch) or not _has_matrix_product(equation):
            continue

        is_out_of_reach = equation.primitive.name in _LOOPS_AND_BRANCHES
        multiplies_batch_by_itself = sum(is_from_batch) > 1
        features: Any
        if equation.primitive.name in _CALLS:
            equations[position] = _call_also_returning_features(equation, is_from_batch)
            features = equations[position].outvars[-1]
        elif is_out_of_reach or multiplies_batch_by_itself:
            raise InputError(_NO_FEATURES)
        else:
            batch_side = is_from_batch.index(True)
            features = equation.invars[batch_side]
        return Jaxpr(
            constvars=program.constvars,
            invars=program.invars,
            outvars=[*program.outvars, features],
            eqns=equations,
            effects=program.effects,
            debug_info=program.debug_info.with_unknown_names(),
        )
    raise InputError(_NO_FEATURES)


def _call_also_returning_features(call: JaxprEqn, is_from_batch: list[bool]) -> JaxprEqn:
    """Returns a call on the same variables, with the features inside it as one more result."""
    body = call.params["jaxpr"]
    if not isinstance(body, ClosedJaxpr):  # A checkpoint holds a bare program, with no constants.
        body = ClosedJaxpr(body, ())
    inputs = zip(body.jaxpr.invars, is_from_batch, strict=True)
    batch_inputs = [var for var, comes_from_batch in inputs if comes_from_batch]
    new_body = body.replace(jaxpr=_also_returning_features(body.jaxpr, batch_inputs))

    # Tracing a jitted function gives one equation, with all the parameters that a call needs.
    operand_types = [var.aval for var in call.invars]
    jitted_body = jax.jit(jaxpr_as_fun(new_body))
    [new_call] = jax.make_jaxpr(jitted_body)(*operand_types).eqns
    features = new_call.outvars[-1]
    return new_call.replace(invars=call.invars, outvars=[*call.outvars, features])


def _has_matrix_product(equation: JaxprEqn) -> bool:
    """Returns whether the equation is a matrix product, or contains one at any depth."""
    return any(find_equations("dot_general", [equation]))
