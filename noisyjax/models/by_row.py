"""Whether a traced program treats each row of a batch by itself.

A program does so if row i of its result depends on no other row of its input. It may then be run on
a few rows at a time. The checks here accept only the operations that `row_axis.py` knows. So they
say no to some programs that do keep their rows apart.

There are two checks. A loss is always given the whole batch, so it may read a row's place or the
number of rows (`keeps_rows_apart`). A network is given a part, so it may not (`is_same_by_row`).
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun, jaxprs_in_params

from noisyjax.models.dataflow import all_equations, find_equations
from noisyjax.models.row_axis import MIXED, RowAxis, row_axis_after

# Each of these runs one inner program on its own operands.
_CALLS = {"jit", "closed_call", "custom_jvp_call", "checkpoint", "remat2"}
# These parameters only say what shapes an operation's results have.
_SHAPE_PARAMETERS = {"shape", "new_sizes", "limit_indices", "slice_sizes", "reps"}


def keeps_rows_apart(program: Jaxpr) -> bool:
    """Returns whether each row of the program's results reads only that row of its inputs.

    The rows are the first axis of the inputs and of the results.
    """
    result_axes = _follow(program, [0] * len(program.invars))
    return all(axis in (0, None) for axis in result_axes)


def _follow(program: Jaxpr, input_axes: Sequence[RowAxis]) -> list[RowAxis]:
    """Returns the row axis of each of a program's results, given those of its inputs."""
    known = dict(zip(program.invars, input_axes, strict=True))

    def axes_of(variables: Sequence[Any]) -> list[RowAxis]:
        return [None if isinstance(var, Literal) else known.get(var) for var in variables]

    for equation in program.eqns:
        operand_axes = axes_of(equation.invars)
        if equation.primitive.name in _CALLS:
            [inner_program] = jaxprs_in_params(equation.params)
            result_axes = _follow(inner_program, operand_axes)
        else:
            result_axes = [row_axis_after(equation, operand_axes)] * len(equation.outvars)
        known.update(zip(equation.outvars, result_axes, strict=True))
    return axes_of(program.outvars)


def is_same_by_row(whole: ClosedJaxpr, part: ClosedJaxpr) -> bool:
    """Returns whether a function does the same to a row, whichever rows come with it.

    `whole` is the function's program for a batch, and `part` is its program for fewer rows. An
    array's row axis is the one whose length differs between the two. Comparing them also shows a
    function that reads the number of rows, such as `x / len(x)`. Its derivative is checked too.
    """
    # A backward rule may do anything, such as clip the gradient of the whole batch.
    if any(find_equations("custom_vjp_call", whole.eqns)):
        return False
    if not _are_same_by_row(whole, part):
        return False
    if not any(find_equations("custom_jvp_call", whole.eqns)):
        return True
    try:
        derivatives = _derivative(whole), _derivative(part)
    except Exception:  # A user's rule may raise, if training never takes that derivative.
        return False
    return _are_same_by_row(*derivatives)


def _derivative(program: ClosedJaxpr) -> ClosedJaxpr:
    """Returns the program with its forward-mode derivative, in which every rule is written out."""

    def with_derivative(*inputs: Array) -> Any:
        tangents = [
            x if jnp.issubdtype(x.dtype, jnp.inexact) else np.zeros(x.shape, jax.dtypes.float0)
            for x in inputs
        ]
        return jax.jvp(jaxpr_as_fun(program), list(inputs), tangents)

    return jax.make_jaxpr(with_derivative)(*program.in_avals)


def _are_same_by_row(whole: ClosedJaxpr, part: ClosedJaxpr) -> bool:
    whole_equations = list(all_equations(whole.eqns))
    part_equations = list(all_equations(part.eqns))
    return (
        _wiring(whole.jaxpr) == _wiring(part.jaxpr)
        and _are_equal(whole.consts, part.consts)
        and all(map(_is_same_operation, whole_equations, part_equations))
        and all(map(_keeps_rows, whole_equations, part_equations))
    )


def _wiring(program: Jaxpr) -> list[Any]:
    """Returns which variables each equation reads, by their numbers, and which are the results."""
    made = [var for equation in program.eqns for var in equation.outvars]
    numbers = {var: i for i, var in enumerate([*program.constvars, *program.invars, *made])}

    def numbers_of(variables: Sequence[Any]) -> list[int | None]:
        return [None if isinstance(var, Literal) else numbers[var] for var in variables]

    wiring: list[Any] = []
    for equation in program.eqns:
        inner_wiring = [_wiring(inner) for inner in jaxprs_in_params(equation.params)]
        wiring.append((numbers_of(equation.invars), inner_wiring))
    return [*wiring, numbers_of(program.outvars)]


def _keeps_rows(equation: JaxprEqn, in_part: JaxprEqn) -> bool:
    """Returns whether the equation's results have the rows where its operation would put them."""
    if equation.primitive.name in _CALLS:  # Its inner equations are checked one by one.
        return True
    operand_axes = list(map(_axis_that_differs, equation.invars, in_part.invars))
    result_axes = set(map(_axis_that_differs, equation.outvars, in_part.outvars))
    if MIXED in result_axes:
        return False
    expected = row_axis_after(equation, operand_axes)
    axes_with_rows = result_axes - {None}
    if expected is None and axes_with_rows:  # It makes rows, from operands that have none.
        return _gives_all_rows_the_same(equation, row_axis=axes_with_rows.pop())
    return result_axes <= {expected}


def _gives_all_rows_the_same(equation: JaxprEqn, row_axis: Any) -> bool:
    """Returns whether it repeats an array for each row, or draws random numbers for each."""
    if equation.primitive.name == "tile":
        tiled: Any = equation.invars[0].aval
        return tiled.shape[row_axis] == 1
    return equation.primitive.name in ("broadcast_in_dim", "random_bits")


def _axis_that_differs(var: Any, in_part: Any) -> RowAxis:
    if var.aval.ndim != in_part.aval.ndim:
        return MIXED
    axes = np.flatnonzero(np.not_equal(var.aval.shape, in_part.aval.shape)).tolist()
    if len(axes) > 1:
        return MIXED
    return axes[0] if axes else None


def _is_same_operation(equation: JaxprEqn, other: JaxprEqn) -> bool:
    """Returns whether two equations differ in nothing but their shapes and inner equations."""
    return (
        equation.primitive is other.primitive
        and _settings(equation) == _settings(other)
        and _are_equal(_constants(equation), _constants(other))
    )


def _settings(equation: JaxprEqn) -> dict[str, Any]:
    """Returns the parameters that say what an operation does, such as where a slice starts."""
    if equation.primitive.name in _CALLS:  # Its inner equations say that.
        return {}
    return {key: value for key, value in equation.params.items() if key not in _SHAPE_PARAMETERS}


def _constants(equation: JaxprEqn) -> list[Any]:
    """Returns the numbers and arrays that are written into an equation or its inner program."""
    atoms = list(equation.invars)
    for inner_program in jaxprs_in_params(equation.params):
        atoms += inner_program.outvars
    constants = [atom.val for atom in atoms if isinstance(atom, Literal)]
    for value in equation.params.values():
        if isinstance(value, ClosedJaxpr):
            constants += value.consts
    return constants


def _are_equal(arrays: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(arrays) == len(others) and all(map(_is_same_array, arrays, others))


def _is_same_array(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if jax.dtypes.issubdtype(jax.typeof(a).dtype, jax.dtypes.prng_key):  # NumPy cannot read a key.
        return False
    return np.array_equal(a, b, equal_nan=True)
