"""Finding where a program computes a known function, such as a softmax, which is no primitive.

The function is traced on operands of the same types, and the two programs are compared from their
results backwards. So a match follows whatever equations this version of JAX or Flax writes.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from noisyjax.models.dataflow import variables_among


class Graph:
    """A program, with the equation that makes each variable and the number of its readers."""

    def __init__(self, program: Jaxpr) -> None:
        self.producers = {var: equation for equation in program.eqns for var in equation.outvars}
        self.operations = {equation.primitive.name for equation in program.eqns}
        self.read_counts = collections.Counter(variables_among(program.outvars))
        for equation in program.eqns:
            self.read_counts.update(variables_among(equation.invars))

    def producer(self, operand: Any) -> JaxprEqn | None:
        """Returns the equation that makes an operand. An input or a literal has none."""
        return None if isinstance(operand, Literal) else self.producers.get(operand)

    def operation_behind(self, operand: Any) -> str | None:
        """Returns the name of the primitive that makes an operand, if any does."""
        equation = self.producer(operand)
        return None if equation is None else equation.primitive.name

    def is_self_contained(self, equations: list[JaxprEqn], last: JaxprEqn) -> bool:
        """Returns whether the equations' intermediate results are read only among themselves.

        Only then can they be replaced as a whole. The result of `last` may be read anywhere.
        """
        inner_reads = collections.Counter(
            var for equation in equations for var in variables_among(equation.invars)
        )
        earlier_equations = [equation for equation in equations if equation is not last]
        intermediates = [var for equation in earlier_equations for var in equation.outvars]
        return all(self.read_counts[var] == inner_reads[var] for var in intermediates)


class Match(NamedTuple):
    """The place where a program computes a function."""

    operands: list[Any]  # The program's variables or literals, for the function's arguments.
    equations: list[JaxprEqn]


class Fused(NamedTuple):
    """Some equations, and the jitted function of `operands` that takes the place of them all."""

    function: Callable[..., Any]
    operands: list[Any]
    equations: list[JaxprEqn]


def match(graph: Graph, result: Any, function: Callable[..., Any], *types: Any) -> Match | None:
    """Returns where the program computes `result` as `function` does, or None if it does not.

    `types` are the shapes and dtypes of the function's arguments.
    """
    pattern, pattern_graph = _traced(function, types)
    counterpart: dict[Any, Any] = {}  # From the function's variables to the program's.
    equations: list[JaxprEqn] = []

    def matches(expected: Any, found: Any) -> bool:
        """Returns whether the program makes `found` just as the function makes `expected`."""
        if isinstance(expected, Literal):
            return isinstance(found, Literal) and np.array_equal(expected.val, found.val)
        if expected in counterpart:  # The function reads it again, so the program must do likewise.
            return counterpart[expected] is found
        counterpart[expected] = found
        if (expected.aval.shape, expected.aval.dtype) != (found.aval.shape, found.aval.dtype):
            return False
        expected_equation = pattern_graph.producer(expected)
        if expected_equation is None:  # It is one of the function's arguments.
            return True
        equation = graph.producer(found)
        if equation is None or not _same_operation(expected_equation, equation):
            return False
        equations.append(equation)
        operand_pairs = zip(expected_equation.invars, equation.invars, strict=False)
        return all(matches(*pair) for pair in operand_pairs)

    if not matches(pattern.outvars[0], result):
        return None
    return Match([counterpart[var] for var in pattern.invars], equations)


@functools.lru_cache(maxsize=256)
def _traced(function: Callable[..., Any], types: tuple[Any, ...]) -> tuple[Jaxpr, Graph]:
    program = jax.make_jaxpr(function)(*types).jaxpr
    return program, Graph(program)


def _same_operation(a: JaxprEqn, b: JaxprEqn) -> bool:
    # The parameters are compared as text, since a program among them is equal only to itself.
    return a.primitive is b.primitive and str(a.params) == str(b.params)
