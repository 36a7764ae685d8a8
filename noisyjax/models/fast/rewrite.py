"""Replacing the convolutions, pools and batch norm of any traced function by faster ones."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
from absl import logging
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun

from noisyjax.models.fast import replacements
from noisyjax.models.fast.blocks import block, block_ending_at

_CONVOLUTION = "conv_general_dilated"
_ROWS_BY_COLUMNS = (((1,), (0,)), ((), ()))
_POOLS = {f"reduce_window_{kind}": kind for kind in ("max", "min", "sum")}


def rewritten(function: Callable[..., Any], with_winograd: bool = True) -> Callable[..., Any]:
    """The same function of arrays, on the layers of this folder."""

    def call(*arrays: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arrays)
        traced = traced.replace(jaxpr=traced.jaxpr.replace(eqns=[*map(_dense, traced.eqns)]))
        results = jaxpr_as_fun(_within(traced, with_winograd))(*jax.tree.leaves(arrays))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def _dense(equation: JaxprEqn) -> JaxprEqn:
    """Only at the top of a program, where no rule of the user's depends on it."""
    if equation.primitive.name != "dot_general":
        return equation
    a, b, result = (cast(Any, var.aval) for var in (*equation.invars, *equation.outvars))
    is_plain = a.ndim == b.ndim == 2 and equation.params["dimension_numbers"] == _ROWS_BY_COLUMNS
    if not (
        is_plain and a.dtype == b.dtype == result.dtype and jnp.issubdtype(a.dtype, jnp.floating)
    ):
        return equation
    return _as_equation(replacements.dense(equation.params["precision"]), equation)


def _within(value: Any, with_winograd: bool) -> Any:
    """A program or an operation's parameter, rewritten. If nothing changes, the same object."""
    if isinstance(value, Jaxpr):
        equations = list(_equations(value, with_winograd))
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, ClosedJaxpr):
        inner = _within(value.jaxpr, with_winograd)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    if type(value) is tuple:  # The branches of a `cond`.
        branches = tuple(_within(branch, with_winograd) for branch in value)
        return value if _same(branches, value) else branches
    return value


def _equations(program: Jaxpr, with_winograd: bool) -> Iterator[JaxprEqn]:
    makers = {var: equation for equation in program.eqns for var in equation.outvars}
    read = [*(var for equation in program.eqns for var in equation.invars), *program.outvars]
    readers = collections.Counter(var for var in read if not isinstance(var, Literal))
    private = {var: equation for var, equation in makers.items() if readers[var] == 1}
    chains = {id(x): block_ending_at(x, private) for x in program.eqns}
    inner = {id(x) for chain in chains.values() for x in chain[:-1]}
    for equation in program.eqns:
        if chain := chains[id(equation)]:
            operands = [*chain[0].invars, chain[1].invars[1]]
            yield _as_equation(block, equation.replace(invars=operands))
        elif id(equation) not in inner:
            yield _normalisation(equation, makers) or _equation(equation, with_winograd)


def _equation(equation: JaxprEqn, with_winograd: bool) -> JaxprEqn:
    name, operands = equation.primitive.name, tuple(var.aval for var in equation.invars)
    if name == _CONVOLUTION or name in _POOLS:
        fast = _replacement(name, operands, with_winograd, jax.default_backend(), **equation.params)
        return _as_equation(fast, equation) if fast else equation
    params = {key: _within(value, with_winograd) for key, value in equation.params.items()}
    if _same(params.values(), equation.params.values()):
        return equation
    if name.startswith(("custom_jvp", "custom_vjp")):
        return _as_equation(_with_own_derivative(equation, with_winograd), equation)
    return equation.replace(params=params)


def _normalisation(equation: JaxprEqn, makers: Mapping[Any, JaxprEqn]) -> JaxprEqn | None:
    """The replacement for batch norm's `(x - mean) * scale`, if the equation is that product."""
    if equation.primitive.name != "mul" or isinstance(equation.invars[0], Literal):
        return None
    centred, scale = equation.invars
    if centred not in makers or makers[centred].primitive.name != "sub":
        return None
    x, mean = makers[centred].invars
    # Raw inputs may lie so far from zero that the replacement would lose their digits.
    if (
        isinstance(x, Literal)
        or x not in makers
        or makers[x].primitive.name not in (_CONVOLUTION, "add")
    ):
        return None
    operands: list[Any] = [x, mean, scale]
    image, *others = (var.aval for var in operands)
    by_channel = all(v.shape == (1,) * (image.ndim - 1) + image.shape[-1:] for v in others)
    if image.ndim < 3 or image.dtype != jnp.float32 or not by_channel:
        return None
    return _as_equation(replacements.normalisation, equation.replace(invars=operands))


@functools.lru_cache(maxsize=1024)  # A layer that recurs is then traced and lowered once.
def _replacement(
    name: str, operands: tuple[Any, ...], with_winograd: bool, backend: str, **params: Any
) -> Callable[..., Any] | None:
    fast = None
    if jnp.issubdtype(operands[0].dtype, jnp.floating):
        if name in _POOLS:
            fast = replacements.pool(_POOLS[name], *operands, **params)
        else:
            fast = replacements.convolution(*operands, with_winograd=with_winograd, **params)
    if fast is None and name == _CONVOLUTION and backend == "cpu":
        _warn_of_slow_path()
    return fast and jax.jit(fast)


@functools.cache
def _warn_of_slow_path() -> None:
    logging.warning(
        "The model has a convolution with batch groups, of integers or complex numbers, or with "
        "a huge kernel and image. That is left to XLA, which runs it very slowly on a CPU."
    )


def _with_own_derivative(equation: JaxprEqn, with_winograd: bool) -> Callable[..., Any]:
    """A function with a user's derivative rule, which is kept, and rewritten too."""
    body: ClosedJaxpr = equation.params["call_jaxpr"]
    inputs = body.jaxpr.invars
    original = jaxpr_as_fun(
        body.replace(
            jaxpr=body.jaxpr.replace(
                eqns=[equation.replace(invars=inputs)], outvars=equation.outvars
            )
        )
    )
    fixed = equation.params["num_consts"]  # What the function closes over comes first.

    def with_pullback(*arrays: Any) -> tuple[Any, Callable[..., Any]]:
        return jax.vjp(functools.partial(original, *arrays[:fixed]), *arrays[fixed:])

    def forward(*arrays: Any) -> Any:
        return with_pullback(*arrays)[0], arrays

    def backward(arrays: tuple[Any, ...], grads: Any) -> Any:
        return (None,) * fixed + with_pullback(*arrays)[1](grads)

    function = jax.custom_vjp(jaxpr_as_fun(_within(body, with_winograd)))
    function.defvjp(rewritten(forward, with_winograd), rewritten(backward, with_winograd))
    return jax.jit(function)


def _as_equation(jitted: Callable[..., Any], old: JaxprEqn) -> JaxprEqn:
    """The call of a jitted function, on the old equation's variables."""
    [call] = jax.make_jaxpr(jitted)(*(var.aval for var in old.invars)).eqns
    return call.replace(invars=old.invars, outvars=old.outvars)


def _same(new: Any, old: Any) -> bool:
    return [*map(id, new)] == [*map(id, old)]
