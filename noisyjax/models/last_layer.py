"""A network's features: the input of its last dense layer, read from the traced program."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun, jaxprs_in_params

from noisyjax.errors import InputError
from noisyjax.models.network import Ensemble, Network, Variables

_CALLS = ("jit", "remat2", "checkpoint")


def apply_with_features(
    network: Network, variables: Variables, x: Array, key: Array | None
) -> tuple[Array, Any, Array]:
    """`network.apply`, and the features [B, D] of the same pass."""
    traced, shapes = jax.make_jaxpr(
        lambda x, *rest: network.apply(rest[0], x, rest[1]), return_shape=True
    )(x, variables, key)
    program = traced.replace(jaxpr=_with_features(traced.jaxpr, traced.jaxpr.invars[:1]))
    *results, features = jaxpr_as_fun(program)(*jax.tree.leaves((x, variables, key)))
    logits, buffers = jax.tree.unflatten(jax.tree.structure(shapes), results)
    return logits, buffers, features.reshape(len(x), -1).astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Headless:
    """A network that gives its features in place of logits. An ensemble's stand side by side."""

    inner: Network

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        network, members = self.inner, [variables]
        if isinstance(network, Ensemble):
            network, members = network.member, [*map(Variables, *variables)]
        each = [apply_with_features(network, own, x, key)[2] for own in members]
        return jnp.concatenate(each, -1), variables.buffers


def reached_from(program: Jaxpr, sources: Iterable[Any]) -> set[Any]:
    """The program's variables that depend on any of the sources."""
    reached = set(sources)
    for equation in program.eqns:
        if any(not isinstance(var, Literal) and var in reached for var in equation.invars):
            reached.update(equation.outvars)
    return reached


def _with_features(program: Jaxpr, rows: Iterable[Any]) -> Jaxpr:
    """The program with one more result. `rows` are its inputs that come from the batch."""
    features: Any
    reached, equations = reached_from(program, rows), list(program.eqns)
    for place, equation in reversed([*enumerate(equations)]):
        operands = [not isinstance(var, Literal) and var in reached for var in equation.invars]
        if not (any(operands) and _multiplies(equation)):
            continue
        if equation.primitive.name in _CALLS:
            equations[place] = _opened(equation, operands)
            features = equations[place].outvars[-1]
        elif sum(operands) == 1 and equation.primitive.name not in ("scan", "while", "cond"):
            features = equation.invars[operands.index(True)]
        else:
            break
        return Jaxpr(
            program.constvars,
            program.invars,
            [*program.outvars, features],
            equations,
            program.effects,
            program.debug_info.with_unknown_names(),
        )
    raise InputError("The model has no features, since it does not end in a dense layer.")


def _opened(call: JaxprEqn, operands: list[bool]) -> JaxprEqn:
    body = call.params["jaxpr"]
    body = body if isinstance(body, ClosedJaxpr) else ClosedJaxpr(body, ())
    rows = [var for var, given in zip(body.jaxpr.invars, operands, strict=True) if given]
    longer = jax.jit(jaxpr_as_fun(body.replace(jaxpr=_with_features(body.jaxpr, rows))))
    [new] = jax.make_jaxpr(longer)(*(var.aval for var in call.invars)).eqns
    return new.replace(invars=call.invars, outvars=[*call.outvars, new.outvars[-1]])


def _multiplies(equation: JaxprEqn) -> bool:
    inner = (x for program in jaxprs_in_params(equation.params) for x in program.eqns)
    return equation.primitive.name == "dot_general" or any(map(_multiplies, inner))
