"""Replacing the layers of any traced function, such as convolutions and attention, by faster ones.

The function is traced to a jaxpr. Each equation that has a faster stand-in becomes a call of that
stand-in, on the same variables. Then the changed jaxpr runs in the function's place.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from absl import logging
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from noisyjax.core.packing import attend_within_texts
from noisyjax.models.fast import dense, replacements
from noisyjax.models.fast.attending import attention_ending_at
from noisyjax.models.fast.blocks import block_ending_at
from noisyjax.models.fast.normalising import layer_norm_ending_at
from noisyjax.models.fast.patterns import Fused, Graph, match

_CONVOLUTION = "conv_general_dilated"
_POOL_KINDS = {"reduce_window_max": "max", "reduce_window_min": "min", "reduce_window_sum": "sum"}


class Options(NamedTuple):
    """What the stand-ins may do.

    Attributes:
        with_winograd: Whether convolutions may use Winograd's method and the Fourier transform.
            Otherwise they multiply patches by a matrix.
        dense_in_bfloat16: Whether dense layers round their operands to bfloat16.
    """

    with_winograd: bool = True
    dense_in_bfloat16: bool = False


_DEFAULTS = Options()


def rewritten(function: Callable[..., Any], options: Options = _DEFAULTS) -> Callable[..., Any]:
    """Returns the function of arrays, computed with the layers of this folder."""

    def call(*arrays: Any) -> Any:
        program, output_shapes = jax.make_jaxpr(function, return_shape=True)(*arrays)
        program = _rewrite_programs_in(program, options)
        # Dense layers that round to bfloat16 are replaced by now, at any depth. One that does not
        # round gains little, so it is replaced only here, outside all calls, loops and branches.
        equations = [_rewrite_if_dense(equation) for equation in program.eqns]
        program = program.replace(jaxpr=program.jaxpr.replace(eqns=equations))
        run = jaxpr_as_fun(program)
        outputs = run(*jax.tree.leaves(arrays))
        return jax.tree.unflatten(jax.tree.structure(output_shapes), outputs)

    return call


def _rewrite_if_dense(equation: JaxprEqn) -> JaxprEqn:
    """Returns a dense layer's stand-in, which does not round, and any other equation as it is."""
    if not dense.is_dense(equation):
        return equation
    return _as_call(dense.stand_in(equation, in_bfloat16=False), equation)


def _rewrite_programs_in(value: Any, options: Options) -> Any:
    """Returns a program, or a parameter of an equation, with all programs in it rewritten.

    If nothing changes, the result is the same object, so that JAX's caches still know it.
    """
    if isinstance(value, Jaxpr):
        equations = _rewrite_equations(value, options)
        return value if _same_objects(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, ClosedJaxpr):
        inner = _rewrite_programs_in(value.jaxpr, options)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    if type(value) is tuple:  # The branches of a `cond`. Named tuples hold no programs.
        branches = tuple(_rewrite_programs_in(branch, options) for branch in value)
        return value if _same_objects(branches, value) else branches
    return value


def _rewrite_equations(program: Jaxpr, options: Options) -> list[JaxprEqn]:
    """Returns the program's equations, with stand-ins for those that have one."""
    graph = Graph(program)

    # First find the layers that consist of several equations. No equation may belong to two.
    fused_by_last: dict[int, Fused] = {}  # By the `id` of the last of its equations.
    fused_ids: set[int] = set()
    for equation in program.eqns:
        fused = _fused_layer_ending_at(equation, graph)
        if fused is None:
            continue
        layer_ids = {id(member) for member in fused.equations}
        if fused_ids.isdisjoint(layer_ids):
            fused_by_last[id(equation)] = fused
            fused_ids.update(layer_ids)

    equations = []
    for equation in program.eqns:
        if id(equation) in fused_by_last:  # One call takes the place of the layer's last equation.
            fused = fused_by_last[id(equation)]
            equations.append(_as_call(fused.function, equation.replace(invars=fused.operands)))
        elif id(equation) not in fused_ids:
            equations.append(_rewrite_equation(equation, graph, options))
    return equations


def _fused_layer_ending_at(equation: JaxprEqn, graph: Graph) -> Fused | None:
    """Returns the layer of several equations that ends with this one, if there is one."""
    for find in (block_ending_at, attention_ending_at, layer_norm_ending_at, _gelu_ending_at):
        fused = find(equation, graph)
        if fused is not None:
            return fused
    return None


def _gelu_ending_at(last: JaxprEqn, graph: Graph) -> Fused | None:
    """Returns the exact GELU in float32 that ends with this equation, if there is one."""
    may_have_gelu = "erfc" in graph.operations  # JAX's exact GELU always has an `erfc`.
    if not may_have_gelu or len(last.outvars) != 1:
        return None
    result: Any = last.outvars[0]
    if result.aval.dtype != jnp.float32:
        return None
    gelu = match(graph, result, _exact_gelu, result.aval)
    if gelu is None or not graph.is_self_contained(gelu.equations, last):
        return None
    return Fused(replacements.gelu, gelu.operands, gelu.equations)


def _exact_gelu(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x, approximate=False)


def _rewrite_equation(equation: JaxprEqn, graph: Graph, options: Options) -> JaxprEqn:
    """Returns the stand-in for one equation, or the equation with its inner programs rewritten."""
    name = equation.primitive.name
    if name == "mul":
        return _rewrite_if_batch_norm(equation, graph)
    if options.dense_in_bfloat16 and dense.may_round(equation):
        return _as_call(dense.stand_in(equation, in_bfloat16=True), equation)
    if _calls(equation, attend_within_texts) and jax.default_backend() == "cpu":
        return _as_call(replacements.attention_within_texts, equation)
    if name == _CONVOLUTION or name in _POOL_KINDS:
        operand_types = tuple(var.aval for var in equation.invars)
        backend = jax.default_backend()
        layer = _fast_layer(name, operand_types, options.with_winograd, backend, **equation.params)
        return equation if layer is None else _as_call(layer, equation)

    params = {key: _rewrite_programs_in(value, options) for key, value in equation.params.items()}
    if _same_objects(params.values(), equation.params.values()):
        return equation
    has_own_derivative_rule = name.startswith(("custom_jvp", "custom_vjp"))
    if has_own_derivative_rule:
        return _as_call(_keeping_derivative_rule(equation, options), equation)
    return equation.replace(params=params)


def _calls(equation: JaxprEqn, jitted: Any) -> bool:
    """Returns whether the equation is a call of this jitted function."""
    return equation.params.get("name") == jitted.__name__


def _rewrite_if_batch_norm(multiplication: JaxprEqn, graph: Graph) -> JaxprEqn:
    """Returns a stand-in for batch norm's `(x - mean) * scale`, and any other product as it is."""
    centred: Any = multiplication.invars[0]
    scale = multiplication.invars[1]
    if graph.operation_behind(centred) != "sub":
        return multiplication
    x, mean = graph.producers[centred].invars
    # Take only a convolution's output, or a sum such as its bias makes. Raw inputs may lie so far
    # from zero that the stand-in would lose their digits.
    if graph.operation_behind(x) not in (_CONVOLUTION, "add"):
        return multiplication

    operands: list[Any] = [x, mean, scale]
    x_type, mean_type, scale_type = [var.aval for var in operands]
    has_spatial_axes = x_type.ndim >= 3  # Between the batch and the channels.
    if not has_spatial_axes or x_type.dtype != jnp.float32:
        return multiplication
    one_per_channel = (1,) * (x_type.ndim - 1) + x_type.shape[-1:]  # Such as (1, 1, 1, C).
    if mean_type.shape != one_per_channel or scale_type.shape != one_per_channel:
        return multiplication
    return _as_call(replacements.normalisation, multiplication.replace(invars=operands))


@functools.lru_cache(maxsize=1024)  # A layer that recurs is then traced and lowered once.
def _fast_layer(
    name: str, operand_types: tuple[Any, ...], with_winograd: bool, backend: str, **params: Any
) -> Callable[..., Any] | None:
    """Returns a jitted stand-in for a convolution or a pool, if there is one.

    `name` and `params` are those of its equation.
    """
    if not jnp.issubdtype(operand_types[0].dtype, jnp.floating):
        layer = None
    elif name in _POOL_KINDS:
        layer = replacements.pool(_POOL_KINDS[name], *operand_types, **params)
    else:
        layer = replacements.convolution(*operand_types, with_winograd=with_winograd, **params)
    if layer is not None:
        return jax.jit(layer)
    if name == _CONVOLUTION and backend == "cpu":
        _warn_of_slow_path()
    return None


@functools.cache  # So that it warns only once.
def _warn_of_slow_path() -> None:
    logging.warning(
        "The model has a convolution with batch groups, of integers or complex numbers, or with "
        "a huge kernel and image. That is left to XLA, which runs it very slowly on a CPU."
    )


def _keeping_derivative_rule(equation: JaxprEqn, options: Options) -> Callable[..., Any]:
    """Returns a stand-in for a function with a user's derivative rule, which is rewritten too.

    The rule is Python code, and not yet a program. So the stand-in gets a rule of its own, which
    traces the original function's derivative and rewrites that.
    """
    body: ClosedJaxpr = equation.params["call_jaxpr"]
    # The body lacks the rule, which only the equation holds. So the original function is rebuilt as
    # a program of just this equation. It borrows the body's inputs, which have the right types.
    lone_equation = equation.replace(invars=body.jaxpr.invars)
    lone_program = body.jaxpr.replace(eqns=[lone_equation], outvars=equation.outvars)
    original = jaxpr_as_fun(body.replace(jaxpr=lone_program))
    # What the function closes over comes first among its operands, and gets no gradient.
    constant_count = equation.params["num_consts"]

    def outputs_and_pullback(*arrays: Any) -> tuple[Any, Callable[..., Any]]:
        with_constants = functools.partial(original, *arrays[:constant_count])
        return jax.vjp(with_constants, *arrays[constant_count:])

    def forward(*arrays: Any) -> Any:
        outputs, _ = outputs_and_pullback(*arrays)
        return outputs, arrays

    def backward(arrays: tuple[Any, ...], grads: Any) -> Any:
        _, pullback = outputs_and_pullback(*arrays)
        no_gradients = (None,) * constant_count
        return no_gradients + pullback(grads)

    fast_body = _rewrite_programs_in(body, options)
    function = jax.custom_vjp(jaxpr_as_fun(fast_body))
    function.defvjp(rewritten(forward, options), rewritten(backward, options))
    return jax.jit(function)


def _as_call(jitted: Callable[..., Any], old: JaxprEqn) -> JaxprEqn:
    """Returns an equation that calls a jitted function on the old equation's variables."""
    operand_types = [var.aval for var in old.invars]
    [call] = jax.make_jaxpr(jitted)(*operand_types).eqns  # A jitted function is one equation.
    return call.replace(invars=old.invars, outvars=old.outvars)


def _same_objects(new: Collection[Any], old: Collection[Any]) -> bool:
    return len(new) == len(old) and all(a is b for a, b in zip(new, old, strict=True))
