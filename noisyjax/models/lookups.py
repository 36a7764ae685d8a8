"""Telling whether a user's module looks its inputs up in a table, and which of its columns.

Such inputs are ids, like the tokens of a text. They must reach the module whole, and not scaled. C
is the number of columns.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from noisyjax.models.dataflow import Content, Flow, Operation, follow, only_moves
from noisyjax.models.network import Network, Variables, variable_shapes

# Ids stay ids under these, as in `x - 1`, `x % buckets` and `x.round().clip(0, last)`. Rounding
# down is left out, since it is meant for measurements that are sorted into bins.
_OPERATIONS_ON_IDS = {"add", "sub", "rem", "max", "min", "clamp", "abs", "round"}
_FROM_BATCH_ALONE = (Content.IDS, Content.COMPUTED)  # Such an array depends on no weight.


@dataclasses.dataclass(frozen=True)
class TakesIntegers:
    """A network whose module refuses floats. The engine holds ids as float32, which is exact."""

    inner: Network

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x.astype(jnp.int32))

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        return self.inner.apply(variables, x.astype(jnp.int32), key)


@dataclasses.dataclass(frozen=True)
class Lookups:
    """How a module uses its inputs as ids.

    Attributes:
        indices: A program from a batch of two rows and the variables to all the indices that are
            looked up. It is None if the module takes only integers, so that every column holds ids.
        rescaled: Whether the module rescales its inputs first, as in `(x / 10).astype(int)`. Then
            they may be measurements.
    """

    indices: ClosedJaxpr | None
    rescaled: bool = False

    def looked_up_columns(self, row: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Returns [C] bool: the columns in which another value changes an index.

        Args:
            row: [..., C], one row of the data, in which one column at a time is changed.
            low: [C], the lowest value of each column.
            high: [C], the highest value of each column.
        """
        program = self.indices
        if program is None:
            return np.ones(len(low), bool)

        def indices_of(row: Array) -> list[Array]:
            _batch_type, *variable_types = program.in_avals
            # The indices depend on no trained weight, so zeros can stand in for the variables.
            variables = [jnp.zeros(array.shape, array.dtype) for array in variable_types]
            batch = jnp.stack([row, row])  # The program was traced on two rows.
            return jaxpr_as_fun(program)(batch, *variables)

        def changes_an_index(column: Array, value: Array) -> Array:
            before = indices_of(jnp.asarray(row))
            changed_row = jnp.asarray(row).at[..., column].set(value)
            after = indices_of(changed_row)
            differs = [(old != new).any() for old, new in zip(before, after, strict=True)]
            return jnp.array(differs).any()

        def try_values(column_and_values: tuple[Array, Array]) -> Array:
            column, values = column_and_values
            return jax.vmap(changes_an_index, in_axes=(None, 0))(column, values)

        # `low` and `high` alone would miss a column that is constant, or whose lowest and highest
        # values give the same index. So three more values are tried.
        values = np.column_stack([low, high, high + 1, np.zeros_like(low), np.ones_like(low)])
        changes = jax.lax.map(try_values, (np.arange(len(low)), values))  # [C, values]
        return np.asarray(changes.any(axis=1))


def find_lookups(network: Network, shape: tuple[int, ...]) -> Lookups | None:
    """Returns how the network looks up rows of this shape, or None if it reads them as numbers."""
    if isinstance(network, TakesIntegers):
        return Lookups(indices=None)

    def logits_of(x: Array, variables: Variables) -> Array:
        logits, _ = network.apply(variables, x, None)
        return logits

    batch = jax.ShapeDtypeStruct((2, *shape), jnp.float32)
    variables = variable_shapes(network, batch)
    program = jax.make_jaxpr(logits_of)(batch, variables)
    flow = follow_ids(program, variables)
    lookups = [
        operation for operation in flow.operations if _index_content(operation) in _FROM_BATCH_ALONE
    ]
    if not lookups:
        return None

    # A look-up may lie inside a call. Then the operands of that call stand for its index.
    indices = []
    for lookup in lookups:
        operands = lookup.outermost.invars
        indices += [var for var in operands if flow.content(var) in _FROM_BATCH_ALONE]

    # Make a copy of the program that returns those indices in place of the logits.
    debug_info = program.jaxpr.debug_info.with_unknown_names()
    to_indices = program.jaxpr.replace(outvars=indices, debug_info=debug_info)
    indices_program = program.replace(jaxpr=to_indices)

    # Each index holds either the batch's own IDS, or numbers that were COMPUTED from them.
    looks_up_own_ids = any(_index_content(lookup) == Content.IDS for lookup in lookups)
    return Lookups(indices=indices_program, rescaled=not looks_up_own_ids)


def follow_ids(program: ClosedJaxpr, variables: Variables) -> Flow:
    """Follows ids through a program whose inputs are the batch, the variables and perhaps a key."""
    inputs = [Content.IDS]
    for weights in jax.tree.leaves(variables.params):
        is_trained = jnp.issubdtype(weights.dtype, jnp.floating)
        inputs.append(Content.LEARNED if is_trained else Content.NOTHING)
    buffer_and_key_count = len(program.in_avals) - len(inputs)
    inputs += [Content.NOTHING] * buffer_and_key_count
    return follow(program.jaxpr, inputs, _keeps_ids)


def _keeps_ids(equation: JaxprEqn) -> bool:
    """Returns whether the equation's result still holds ids, if its operands do."""
    if only_moves(equation) or equation.primitive.name in _OPERATIONS_ON_IDS:
        return True
    result: Any = equation.outvars[0].aval
    return jnp.issubdtype(result.dtype, jnp.integer)


def _index_content(operation: Operation) -> Content:
    """Returns what the operation's index holds. An operation that is no look-up has NOTHING.

    Of several indices, the highest content counts: NOTHING < IDS < COMPUTED < LEARNED.
    """
    name = operation.equation.primitive.name
    if name in ("gather", "dynamic_slice"):
        contents = operation.operands[1:]  # All that follows the table.
    elif name.startswith("scatter"):  # As in counting the ids of a row.
        _table, index, _updates = operation.operands
        contents = [index]
    elif name == "eq" and _is_one_hot(operation):
        contents = operation.operands
    else:
        contents = []
    return max(contents, default=Content.NOTHING)


def _is_one_hot(comparison: Operation) -> bool:
    """Returns whether each value is compared with a whole list of constants.

    One-hot encoding does that, as in `x[..., None] == jnp.arange(count)`.
    """
    # Exactly one side must be constant, and so hold NOTHING of the batch.
    if comparison.operands.count(Content.NOTHING) != 1:
        return False
    constant_side = comparison.operands.index(Content.NOTHING)
    value_side = 1 - constant_side
    constants: Any = comparison.equation.invars[constant_side].aval
    values: Any = comparison.equation.invars[value_side].aval
    # Along the list's axis, the values are broadcast. A scalar has no axes to compare.
    lengths = zip(values.shape, constants.shape, strict=False)
    return any(value_length == 1 and list_length > 1 for value_length, list_length in lengths)
