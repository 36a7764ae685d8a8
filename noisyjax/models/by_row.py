"""Whether a traced program treats each row of a batch by itself.

A program does so if row i of its result depends on no other row of its input. It may then be run on
a few rows at a time. The checks here accept only operations that are known to keep the rows apart,
on each array's first axis. So they may say no to a program that does, but not yes to one that does
not.
"""

import enum
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

# Each of these runs one inner program on its own operands. A `custom_vjp_call` is not among them,
# since its backward rule may do anything, such as clip the gradient of the whole batch.
_CALLS = {"jit", "closed_call", "custom_jvp_call", "checkpoint", "remat2"}
_ELEMENTWISE = {
    "add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp",
    "square", "sqrt", "rsqrt", "pow", "integer_pow", "exp", "exp2", "expm1", "log", "log1p",
    "logistic", "tanh", "sin", "cos", "erf", "erfc", "erf_inv", "floor", "ceil", "round",
    "eq", "ne", "lt", "le", "gt", "ge", "is_finite", "and", "or", "not", "select_n",
    "shift_right_logical", "bitcast_convert_type", "convert_element_type",
    "copy", "name", "stop_gradient",
}  # fmt: skip
# These leave every row in its place, as long as the first axis keeps its length.
_RESHAPING = {"squeeze", "slice", "split", "concatenate", "tile"}
_REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "argmax"}
# These give each row the same values, or values of the same distribution.
_FILLING = {"broadcast_in_dim", "tile", "random_bits"}


class _Rows(enum.IntEnum):
    """What an array holds of the input's rows."""

    NONE = 0
    APART = 1  # Its row i depends on no row of the input but row i.
    MIXED = 2


def keeps_rows_apart(program: Jaxpr) -> bool:
    """Returns whether each row of the program's results reads only that row of its inputs."""
    results = _follow(program, [_Rows.APART] * len(program.invars))
    return _Rows.MIXED not in results


def is_same_by_row(whole: ClosedJaxpr, part: ClosedJaxpr, rows: int) -> bool:
    """Returns whether a function does the same to a row, whichever rows come with it.

    `whole` is the function's program for a batch of so many `rows`, and `part` is its program for
    fewer. The arrays that have rows are those whose shapes differ between the two. Comparing them
    also shows a function that reads the number of rows, such as `x / len(x)`.
    """
    whole_equations = list(_all_equations(whole.jaxpr))
    part_equations = list(_all_equations(part.jaxpr))
    if len(whole_equations) != len(part_equations) or not _are_equal(whole.consts, part.consts):
        return False
    for equation, other in zip(whole_equations, part_equations, strict=True):
        is_same_operation = (
            equation.primitive is other.primitive
            and len(equation.invars) == len(other.invars)
            and _are_equal(_literals(equation), _literals(other))
        )
        if not is_same_operation:
            return False
        has_rows = _differ_in_shape(equation.invars, other.invars)
        gives_rows = _differ_in_shape(equation.outvars, other.outvars)
        if equation.primitive.name in _CALLS or not any(has_rows + gives_rows):
            continue
        if not _keeps_rows(equation, has_rows, rows) or not _only_rows_differ(equation, other):
            return False
    return True


def _follow(program: Jaxpr, inputs: Sequence[_Rows]) -> list[_Rows]:
    """Returns what each of a program's results holds, given what its inputs hold."""
    held = dict(zip(program.invars, inputs, strict=True))

    def held_by(variables: Sequence[Any]) -> list[_Rows]:
        return [
            _Rows.NONE if isinstance(var, Literal) else held.get(var, _Rows.NONE)
            for var in variables
        ]

    for equation in program.eqns:
        results = _results_of(equation, held_by(equation.invars))
        held.update(zip(equation.outvars, results, strict=True))
    return held_by(program.outvars)


def _results_of(equation: JaxprEqn, operands: list[_Rows]) -> list[_Rows]:
    """Returns what each of an equation's results holds, given what its operands hold."""
    result = max(operands, default=_Rows.NONE)
    if result != _Rows.NONE and equation.primitive.name in _CALLS:
        [inner_program] = jaxprs_in_params(equation.params)
        return _follow(inner_program, operands)
    if result == _Rows.APART:
        has_rows = [operand == _Rows.APART for operand in operands]
        with_rows: Any = equation.invars[has_rows.index(True)]
        if not _keeps_rows(equation, has_rows, rows=with_rows.aval.shape[0]):
            result = _Rows.MIXED
    return [result] * len(equation.outvars)


def _keeps_rows(equation: JaxprEqn, has_rows: list[bool], rows: int) -> bool:  # noqa: C901  A flat table.
    """Returns whether each result has so many rows, each made of the operands' row in its place.

    `has_rows` says which operands have the rows as their first axis. The others have no rows.
    """
    name, params = equation.primitive.name, equation.params
    if any(shape[:1] != (rows,) for shape in _shapes(equation.outvars)):
        return False
    if not any(has_rows):
        return name in _FILLING
    if name in _ELEMENTWISE or name in _RESHAPING:
        return True
    if name in _REDUCTIONS:
        return 0 not in params["axes"]
    match name:
        case "reshape":
            return params["dimensions"] is None  # Otherwise it first transposes.
        case "transpose":
            return params["permutation"][0] == 0
        case "broadcast_in_dim":
            return params["broadcast_dimensions"][0] == 0
        case "pad":
            return tuple(params["padding_config"][0]) == (0, 0, 0)
        case "reduce_window_max" | "reduce_window_sum":
            return params["window_dimensions"][0] == 1 and params["padding"][0] == (0, 0)
        case "conv_general_dilated":
            x_axes, _, result_axes = params["dimension_numbers"]  # Each begins with its batch axis.
            return has_rows == [True, False] and x_axes[0] == result_axes[0] == 0
        case "dot_general":
            return _product_keeps_rows(params["dimension_numbers"], has_rows)
        case "gather":
            return _gather_keeps_rows(params["dimension_numbers"], has_rows)
        case "scatter-add":
            return _scatter_keeps_rows(params["dimension_numbers"])
    return False


def _product_keeps_rows(axes: Any, has_rows: list[bool]) -> bool:
    """A product's result has the batch axes first, and then the left operand's free axes."""
    (summed_in_left, _), (batch_in_left, batch_in_right) = axes
    if batch_in_left:
        return batch_in_left[0] == batch_in_right[0] == 0
    return has_rows == [True, False] and 0 not in summed_in_left


def _gather_keeps_rows(axes: Any, has_rows: list[bool]) -> bool:
    """Each row's indices must read a shared table, as in an embedding, or else their own row."""
    if 0 in axes.offset_dims:  # Then the result's first axis is not that of the indices.
        return False
    array_has_rows, _ = has_rows
    reads_own_row = axes.operand_batching_dims[:1] == axes.start_indices_batching_dims[:1] == (0,)
    return reads_own_row or not array_has_rows


def _scatter_keeps_rows(axes: Any) -> bool:
    """Each row's updates must go to their own row, as in the gradient of `take_along_axis`."""
    in_own_row = axes.operand_batching_dims[:1] == axes.scatter_indices_batching_dims[:1] == (0,)
    return in_own_row and 0 not in axes.update_window_dims


def _only_rows_differ(equation: JaxprEqn, other: JaxprEqn) -> bool:
    """Returns whether the two equations' results differ in their first axis, and in no other."""
    pairs = zip(_shapes(equation.outvars), _shapes(other.outvars), strict=True)
    return all(a[:1] != b[:1] and a[1:] == b[1:] for a, b in pairs)


def _all_equations(program: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in program.eqns:
        yield equation
        for inner_program in jaxprs_in_params(equation.params):
            yield from _all_equations(inner_program)


def _shapes(variables: Sequence[Any]) -> list[tuple[int, ...]]:
    return [var.aval.shape for var in variables]


def _differ_in_shape(variables: Sequence[Any], others: Sequence[Any]) -> list[bool]:
    return [a != b for a, b in zip(_shapes(variables), _shapes(others), strict=True)]


def _literals(equation: JaxprEqn) -> list[Any]:
    return [var.val for var in equation.invars if isinstance(var, Literal)]


def _are_equal(values: Sequence[Any], others: Sequence[Any]) -> bool:
    pairs = zip(values, others, strict=True)
    return len(values) == len(others) and all(
        a is b or np.array_equal(a, b, equal_nan=True) for a, b in pairs
    )
