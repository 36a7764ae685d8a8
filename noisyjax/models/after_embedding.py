"""Changing a batch after a module has looked its ids up, which is where rows can be blended.

A bottleneck is a variable through which every path from the batch to the logits leads. The embedded
rows are the first bottleneck that holds looked-up numbers for each row. That is the embedding's
output or, if the module reads a padding mask later, the pooled rows.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from noisyjax.models.dataflow import Content, reached_from, variables_among
from noisyjax.models.lookups import follow_ids
from noisyjax.models.network import Network, Variables


class _Bottleneck(NamedTuple):
    """A variable of a program, and the position of the equation that makes it."""

    position: int
    var: Any


@dataclasses.dataclass(frozen=True, eq=False)
class AfterEmbedding:
    """A network whose embedded rows pass through a function.

    Attributes:
        inner: A network that looks up ids.
        change: Takes the embedded rows as float32, with as many axes as the batch has, and returns
            an array of the same shape.
    """

    inner: Network
    change: Callable[[Array], Array]

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        """Runs the program up to the embedded rows, changes those, and runs the rest."""
        program, output_shapes = self._trace(variables, x, key)
        # An axis may be as long as the batch by chance. A second trace, with one more row, shows
        # which axes really are the rows.
        longer_batch = jax.ShapeDtypeStruct((len(x) + 1, *x.shape[1:]), x.dtype)
        longer_program, _ = self._trace(variables, longer_batch, key)
        embedded = _find_embedded_rows(program, longer_program, variables)
        first_part, second_part = _cut(program.jaxpr, embedded.position + 1)

        run_first_part = jaxpr_as_fun(program.replace(jaxpr=first_part))
        flat_inputs = jax.tree.leaves((x, variables, key))
        handed_on = list(run_first_part(*flat_inputs))
        for position, var in enumerate(second_part.invars):
            if var is embedded.var:
                handed_on[position] = self._changed(handed_on[position], x.ndim)
        run_second_part = jaxpr_as_fun(ClosedJaxpr(second_part, ()))
        outputs = run_second_part(*handed_on)
        return jax.tree.unflatten(jax.tree.structure(output_shapes), outputs)

    def _trace(self, variables: Variables, x: Any, key: Array | None) -> tuple[ClosedJaxpr, Any]:
        """Returns the inner network's program, whose first input is the batch, and its shapes."""

        def forward(x: Array, variables: Variables, key: Array | None) -> tuple[Array, Any]:
            return self.inner.apply(variables, x, key)

        return jax.make_jaxpr(forward, return_shape=True)(x, variables, key)

    def _changed(self, embedded: Array, batch_ndim: int) -> Array:
        """Applies `change` to the embedded rows, reshaped to [B, values, 1, ...] for it."""
        unit_axes = (1,) * (batch_ndim - 2)  # They give the rows as many axes as the batch has.
        rows = embedded.astype(jnp.float32).reshape(len(embedded), -1, *unit_axes)
        changed = self.change(rows)
        if changed.shape != rows.shape:
            raise TypeError(f"blend must keep the shape {rows.shape}, but gave {changed.shape}.")
        return changed.reshape(embedded.shape).astype(embedded.dtype)


def _find_embedded_rows(
    program: ClosedJaxpr, longer_program: ClosedJaxpr, variables: Variables
) -> _Bottleneck:
    """Returns the bottleneck that holds the embedded rows, or the last one if none does.

    `longer_program` is the same network, traced on a batch with one more row.
    """
    flow = follow_ids(program, variables)
    row_count = program.in_avals[0].shape[0]
    longer_shapes = {var.aval.shape for _, var in _bottlenecks(longer_program.jaxpr)}
    bottlenecks = _bottlenecks(program.jaxpr)
    for bottleneck in bottlenecks:
        array = bottleneck.var.aval
        shape_if_longer = (row_count + 1, *array.shape[1:])
        grows_with_batch = shape_if_longer in longer_shapes
        first_axis_is_rows = array.shape[:1] == (row_count,) and grows_with_batch
        # Before the look-up, an array holds IDS or numbers COMPUTED from them. After it, the array
        # holds a table's values: LEARNED if that table is trained, and else NOTHING of the batch.
        is_looked_up = flow.content(bottleneck.var) in (Content.NOTHING, Content.LEARNED)
        if first_axis_is_rows and is_looked_up and jnp.issubdtype(array.dtype, jnp.floating):
            return bottleneck
    return bottlenecks[-1]


def _bottlenecks(program: Jaxpr) -> list[_Bottleneck]:
    """Returns, in order, the variables that every path from the batch to the logits goes through.

    Each is, at some point of the program, the only variable from the batch that is still needed.
    """
    last_read = _last_reads(program)
    bottlenecks = []
    still_needed: set[Any] = {program.invars[0]}
    for position, equation in enumerate(program.eqns):
        results_on_path = {var for var in equation.outvars if var in last_read}
        if not results_on_path:
            continue
        read_later = {var for var in still_needed if last_read[var] > position}
        still_needed = read_later | results_on_path
        if len(still_needed) == 1:
            bottlenecks.append(_Bottleneck(position, results_on_path.pop()))
    return bottlenecks


def _last_reads(program: Jaxpr) -> dict[Any, int]:
    """Returns, for each variable on a path from the batch to the logits, where it is last read."""
    batch = program.invars[0]
    from_batch = reached_from(program, [batch])
    logits = program.outvars[0]
    last_read: dict[Any, int] = {logits: len(program.eqns)}
    for position in reversed(range(len(program.eqns))):
        equation = program.eqns[position]
        leads_to_logits = any(var in last_read for var in equation.outvars)
        if leads_to_logits:
            operands_from_batch = from_batch.intersection(variables_among(equation.invars))
            for var in operands_from_batch:
                last_read.setdefault(var, position)  # Going backwards, the last read is met first.
    return last_read


def _cut(program: Jaxpr, position: int) -> tuple[Jaxpr, Jaxpr]:
    """Splits a program before an equation. The first part's results are the second's inputs."""
    later_equations = program.eqns[position:]
    made_later = set()
    read_later = []
    for equation in later_equations:
        made_later.update(equation.outvars)
        read_later += variables_among(equation.invars)
    read_later += variables_among(program.outvars)
    without_repeats = dict.fromkeys(read_later)  # Unlike a set, this keeps the order.
    handed_on = [var for var in without_repeats if var not in made_later]

    debug_info = program.debug_info.with_unknown_names()  # It names the old inputs and results.
    first_part = program.replace(
        eqns=program.eqns[:position], outvars=handed_on, debug_info=debug_info
    )
    second_part = program.replace(
        constvars=[], invars=handed_on, eqns=later_equations, debug_info=debug_info
    )
    return first_part, second_part
