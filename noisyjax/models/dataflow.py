"""Following a batch's values through a jaxpr, to see what is done to them on the way."""

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params


class Content(enum.IntEnum):
    """What an array holds of the batch. An array that is made from several holds the highest."""

    NOTHING = 0  # Constants, masks, ranks and positions.
    IDS = 1  # The batch's own values, which would still be ids.
    COMPUTED = 2  # Numbers that were computed from those.
    LEARNED = 3  # Numbers that depend on trained weights.


class Operation(NamedTuple):
    """One equation of a program, at any depth of calls, branches and loops.

    Attributes:
        equation: The equation.
        operands: What each of its operands holds.
        outermost: The equation at the top of the program that contains it, or itself.
    """

    equation: JaxprEqn
    operands: list[Content]
    outermost: JaxprEqn


class Flow(NamedTuple):
    """What `follow` finds.

    Attributes:
        contents: What each variable at the top of the program holds.
        operations: All operations of the program, in order.
    """

    contents: dict[Any, Content]
    operations: list[Operation]

    def content(self, var: Any) -> Content:
        """Returns what a variable or a literal holds."""
        if isinstance(var, Literal):
            return Content.NOTHING
        return self.contents.get(var, Content.NOTHING)


# Says of an equation whether its result still holds ids, if its operands do.
KeepsIds = Callable[[JaxprEqn], bool]

# Of these operations, only some operands give values. The others say which values are taken.
_VALUE_OPERANDS = {
    "select_n": slice(1, None),  # Of (which, *cases).
    "gather": slice(0, 1),  # Of (array, indices).
    "dynamic_slice": slice(0, 1),  # Of (array, *starts).
    "dynamic_update_slice": slice(0, 2),  # Of (array, update, *starts).
    "scatter": slice(0, None, 2),  # Of (array, indices, updates).
}
_MOVING_OPERATIONS = {
    *_VALUE_OPERANDS,
    "broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "pad", "tile",
    "concatenate", "split", "stack", "unstack", "sort", "top_k",
    "convert_element_type", "copy", "device_put", "name", "stop_gradient",
}  # fmt: skip
# These give masks or positions.
_VALUELESS_OPERATIONS = {
    "eq", "ne", "lt", "le", "gt", "ge", "is_finite", "argmax", "argmin", "Nonzero",
}  # fmt: skip
# A loop's body is followed up to this many times, since what one turn puts into the loop's state
# reaches the body's other arrays only in the next.
_LOOP_TURNS = 3


def variables_among(atoms: Iterable[Any]) -> list[Any]:
    """Returns those operands or results that are variables. Literals cannot be hashed."""
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def all_equations(equations: Iterable[JaxprEqn]) -> Iterator[JaxprEqn]:
    """Yields each equation, and after it those at any depth inside it."""
    for equation in equations:
        yield equation
        for program in jaxprs_in_params(equation.params):
            yield from all_equations(program.eqns)


def find_equations(name: str, equations: Iterable[JaxprEqn]) -> Iterator[JaxprEqn]:
    """Yields the operations of this name, among the equations or at any depth inside them."""
    return (equation for equation in all_equations(equations) if equation.primitive.name == name)


def reached_from(program: Jaxpr, sources: Iterable[Any]) -> set[Any]:
    """Returns the sources, and the program's variables that depend on any of them."""
    reached = set(sources)
    for equation in program.eqns:
        if any(var in reached for var in variables_among(equation.invars)):
            reached.update(equation.outvars)
    return reached


def only_moves(equation: JaxprEqn) -> bool:
    """Returns whether each value of the equation's result is a value of an operand."""
    if equation.primitive.name == "convert_element_type":
        return equation.params["new_dtype"].name not in ("bfloat16", "float16")  # These round.
    return equation.primitive.name in _MOVING_OPERATIONS


def follow(program: Jaxpr, inputs: Sequence[Content], keeps_ids: KeepsIds) -> Flow:
    """Returns what each array of a program holds, given what its inputs hold."""
    flow = Flow(contents=dict(zip(program.invars, inputs, strict=True)), operations=[])
    for equation in program.eqns:
        operands = [flow.content(var) for var in equation.invars]
        if _runs_inner_programs(equation):
            results, inner_operations = _follow_inside(equation, operands, keeps_ids)
            for operation in inner_operations:
                flow.operations.append(operation._replace(outermost=equation))
        else:
            results = _result_contents(equation, operands, keeps_ids)
            flow.operations.append(Operation(equation, operands, outermost=equation))
        flow.contents.update(zip(equation.outvars, results, strict=True))
    return flow


def _result_contents(
    equation: JaxprEqn, operands: list[Content], keeps_ids: KeepsIds
) -> list[Content]:
    """Returns what each result of a simple equation holds."""
    name = equation.primitive.name
    if name == "call_hi_primitive":  # From JAX 0.12 on, it stands for some functions of `jnp`.
        name = type(equation.params["_prim"]).__name__
    if _is_search(equation):
        return [_content_of_search(equation, operands)]
    if name in _VALUELESS_OPERATIONS:
        return [Content.NOTHING] * len(equation.outvars)
    if name == "sort":  # Each operand comes back in another order.
        return operands
    if name == "top_k":  # It gives the values and their positions.
        return [operands[0], Content.NOTHING]
    if name == "convert_element_type" and equation.params["new_dtype"].name == "bool":
        return [Content.NOTHING]
    if name in _VALUE_OPERANDS:  # Leave out the operands that only select, such as indices.
        operands = operands[_VALUE_OPERANDS[name]]
    content = max(operands, default=Content.NOTHING)
    if content == Content.IDS and not keeps_ids(equation):
        content = Content.COMPUTED
    return [content] * len(equation.outvars)


def _is_search(equation: JaxprEqn) -> bool:
    """Returns whether it is a call of `jnp.searchsorted` or of `jnp.digitize`."""
    return equation.params.get("name") in ("searchsorted", "digitize") and len(equation.invars) >= 2


def _content_of_search(search: JaxprEqn, operands: list[Content]) -> Content:
    """Returns the content of a search's result.

    A search among floats sorts measurements into bins, and so does `digitize`. One among integers
    may instead map ids to other ids, so its result counts as computed from them.
    """
    sorted_values: Any = search.invars[0].aval
    if search.params["name"] == "digitize" or sorted_values.dtype.kind not in "iu":
        return Content.NOTHING
    queries = operands[1]
    return Content.COMPUTED if queries == Content.IDS else queries


def _runs_inner_programs(equation: JaxprEqn) -> bool:
    """Returns whether it is a call, a branch or a loop, which hands its operands to programs."""
    if equation.primitive.name.startswith(("scatter", "reduce")):
        return False  # Their programs only combine two scalars.
    if _is_search(equation):
        return False  # Its program differs between its methods, and between JAX's releases.
    programs = _inner_programs(equation)
    if not programs:
        return False
    # Each program must take the equation's operands and give its results, one for one.
    input_count = len(equation.invars) - _control_operand_count(equation)
    return all(
        len(program.invars) == input_count and len(program.outvars) == len(equation.outvars)
        for program in programs
    )


def _inner_programs(equation: JaxprEqn) -> list[Jaxpr]:
    """Returns the programs that make the equation's results. A loop's condition makes none."""
    if equation.primitive.name == "while":
        return [equation.params["body_jaxpr"].jaxpr]
    return list(jaxprs_in_params(equation.params))


def _control_operand_count(equation: JaxprEqn) -> int:
    """Returns how many of its first operands only choose a branch or end a loop."""
    if equation.primitive.name == "cond":
        return 1
    return equation.params.get("cond_nconsts", 0)  # Only a `while` has this parameter.


def _follow_inside(
    equation: JaxprEqn, operands: list[Content], keeps_ids: KeepsIds
) -> tuple[list[Content], list[Operation]]:
    """Returns what the results of a call, a branch or a loop hold, and the operations in it."""
    results = [Content.NOTHING] * len(equation.outvars)
    operations = []
    for program in _inner_programs(equation):
        inputs = operands[_control_operand_count(equation) :]
        # A loop's body is followed again until its inputs settle. Other programs settle at once.
        for _ in range(_LOOP_TURNS):
            flow = follow(program, inputs, keeps_ids)
            outputs = [flow.content(var) for var in program.outvars]
            next_inputs = _inputs_of_next_turn(equation, inputs, outputs)
            if next_inputs == inputs:
                break
            inputs = next_inputs
        # Any branch may be taken, so a result holds the highest content of them all.
        results = [max(result, output) for result, output in zip(results, outputs, strict=True)]
        operations += flow.operations
    return results, operations


def _inputs_of_next_turn(
    equation: JaxprEqn, inputs: list[Content], outputs: list[Content]
) -> list[Content]:
    """Returns what the inputs of a loop's body hold, after a turn that gave these outputs.

    The loop's state may hold what it held before or what came out, so it gets the higher `Content`.
    The inputs of anything but a loop stay as they are.
    """
    # A body's inputs begin with constants, and the state follows. Its outputs begin with the state.
    if equation.primitive.name == "scan":
        state_start, state_size = _state_of_scan(equation)
        state = outputs[:state_size]
    elif equation.primitive.name == "while":
        state_start = equation.params["body_nconsts"]
        state = outputs
    else:
        return inputs
    next_inputs = list(inputs)
    for position, content in enumerate(state, start=state_start):
        next_inputs[position] = max(inputs[position], content)
    return next_inputs


def _state_of_scan(equation: JaxprEqn) -> tuple[int, int]:
    """Returns where a scan's state starts among its operands, and how many arrays it has.

    JAX's releases record this in different ways, so it is read from the shapes. The arrays that are
    scanned over, and those that collect each turn's results, have one axis more than in the body.
    """
    body = equation.params["jaxpr"].jaxpr

    def count_unscanned(outside: Sequence[Any], inside: Sequence[Any]) -> int:
        pairs = zip(outside, inside, strict=True)
        return sum(outer.aval.ndim == inner.aval.ndim for outer, inner in pairs)

    constants_and_state = count_unscanned(equation.invars, body.invars)
    state_size = count_unscanned(equation.outvars, body.outvars)
    return constants_and_state - state_size, state_size
