"""Where one operation of a traced program puts the rows of a batch.

An array's row axis is the axis whose entry i depends on row i of the batch, and on no other row. It
need not be the first, since attention moves it about. It is None if the array does not depend on
the batch, and `MIXED` if no axis is known to keep the rows apart.
"""

import math
from collections.abc import Sequence
from typing import Any

from jax.extend.core import JaxprEqn

RowAxis = int | None
MIXED = -1

_ELEMENTWISE = {
    "add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp",
    "square", "sqrt", "rsqrt", "pow", "integer_pow", "exp", "exp2", "expm1", "log", "log1p",
    "logistic", "tanh", "sin", "cos", "erf", "erfc", "erf_inv", "floor", "ceil", "round",
    "eq", "ne", "lt", "le", "gt", "ge", "is_finite", "and", "or", "not", "select_n",
    "shift_right_logical", "bitcast_convert_type", "convert_element_type",
    "copy", "name", "stop_gradient",
}  # fmt: skip
# These leave every row in its place, as long as the row axis keeps its length.
_CUTTING_AND_JOINING = {"slice", "split", "concatenate", "tile"}
_REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "argmax"}
_POOLS = {"reduce_window_max", "reduce_window_sum", "select_and_gather_add"}


def row_axis_after(equation: JaxprEqn, operand_axes: Sequence[RowAxis]) -> RowAxis:
    """Returns the row axis of the equation's results, given that of each of its operands."""
    if MIXED in operand_axes:
        return MIXED
    result_axes = set()
    for operand, axis in enumerate(operand_axes):
        if axis is None:
            continue
        result_axis = _moved_axis(equation, operand, axis)
        if result_axis == MIXED:
            return MIXED
        rows = _shape(equation.invars[operand])[axis]
        if any(_shape(result)[result_axis] != rows for result in equation.outvars):
            return MIXED
        result_axes.add(result_axis)
    if len(result_axes) > 1:  # One operand's rows meet all of another's.
        return MIXED
    return result_axes.pop() if result_axes else None


def _moved_axis(equation: JaxprEqn, operand: int, axis: int) -> int:  # noqa: C901  A flat table.
    """Returns where an operand's axis lies in the results, or `MIXED` if its entries are mixed."""
    name, params = equation.primitive.name, equation.params
    if name in _ELEMENTWISE or name in _CUTTING_AND_JOINING:
        return axis
    if name in _REDUCTIONS:
        return _after_removing(axis, params["axes"])
    if name in _POOLS:
        return axis if _window_skips(axis, params) else MIXED
    match name:
        case "squeeze":
            return _after_removing(axis, params["dimensions"])
        case "unstack":
            return _after_removing(axis, [params["axis"]])
        case "stack":
            return axis + 1 if params["axis"] <= axis else axis
        case "transpose":
            return params["permutation"].index(axis)
        case "broadcast_in_dim":
            return params["broadcast_dimensions"][axis]
        case "reshape" if params["dimensions"] is None:  # Otherwise it first transposes.
            return _after_reshaping(axis, _shape(equation.invars[0]), params["new_sizes"])
        case "rev" if axis not in params["dimensions"]:
            return axis
        case "cumsum" if axis != params["axis"]:
            return axis
        case "pad" if not any(params["padding_config"][axis]):
            return axis
        case "conv_general_dilated":
            x_axes, _, result_axes = params["dimension_numbers"]  # Each begins with its batch axis.
            return result_axes[0] if (operand, axis) == (0, x_axes[0]) else MIXED
        case "dot_general":
            return _after_product(equation, operand, axis)
        case "gather" if axis == 0 and _gather_keeps_first_axis(equation, operand):
            return 0
        case "scatter-add" if axis == 0 and _scatter_keeps_first_axis(equation, operand):
            return 0
    return MIXED


def _after_removing(axis: int, removed: Sequence[int]) -> int:
    if axis in removed:
        return MIXED
    return axis - sum(other < axis for other in removed)


def _after_reshaping(axis: int, old: Sequence[int], new: Sequence[int]) -> int:
    """An axis survives if its length, and the product of the lengths before it, stay the same."""
    for new_axis, length in enumerate(new):
        if math.prod(new[:new_axis]) == math.prod(old[:axis]) and length == old[axis]:
            return new_axis
    return MIXED


def _window_skips(axis: int, params: dict[str, Any]) -> bool:
    return params["window_dimensions"][axis] == 1 and not any(params["padding"][axis])


def _after_product(equation: JaxprEqn, operand: int, axis: int) -> int:
    """A product's result has the batch axes, the left operand's free axes and then the right's."""
    summed_axes, batch_axes = equation.params["dimension_numbers"]
    if axis in batch_axes[operand]:
        return batch_axes[operand].index(axis)
    place_among_free = _after_removing(axis, [*summed_axes[operand], *batch_axes[operand]])
    if place_among_free == MIXED:
        return MIXED
    if operand == 0:
        return len(batch_axes[0]) + place_among_free
    axes_from_left = len(_shape(equation.invars[0])) - len(summed_axes[0])
    return axes_from_left + place_among_free


def _gather_keeps_first_axis(gather: JaxprEqn, operand: int) -> bool:
    """Operand 0 is the array that is read, and operand 1 holds the indices."""
    axes = gather.params["dimension_numbers"]
    result_begins_with_indices = 0 not in axes.offset_dims
    if operand == 1:  # As in an embedding.
        return result_begins_with_indices
    if result_begins_with_indices:  # Each row must read itself, as in `take_along_axis`.
        return axes.operand_batching_dims[:1] == axes.start_indices_batching_dims[:1] == (0,)
    # All rows must be read alike, as in `x[:, columns]`.
    return 0 not in (*axes.collapsed_slice_dims, *axes.operand_batching_dims, *axes.start_index_map)


def _scatter_keeps_first_axis(scatter: JaxprEqn, operand: int) -> bool:
    """A scatter is the gradient of a gather. Its operands are an array, indices and updates."""
    axes = scatter.params["dimension_numbers"]
    updates_begin_with_indices = 0 not in axes.update_window_dims
    if updates_begin_with_indices:  # Each row must update itself.
        return axes.operand_batching_dims[:1] == axes.scatter_indices_batching_dims[:1] == (0,)
    # All rows must be updated alike, so the indices may not depend on them.
    indexed = (*axes.inserted_window_dims, *axes.operand_batching_dims)
    return operand != 1 and 0 not in (*indexed, *axes.scatter_dims_to_operand_dims)


def _shape(var: Any) -> tuple[int, ...]:
    return var.aval.shape
