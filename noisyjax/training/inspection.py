"""Trying a user's method before any training, and hashing what it computes."""

import contextlib
import dataclasses
import difflib
import hashlib
import traceback
import types
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core.inputs import Inputs
from noisyjax.errors import InputError, listing
from noisyjax.methods.base import Method
from noisyjax.methods.fields import MethodKind
from noisyjax.models.network import Variables, ensemble
from noisyjax.training import step as one
from noisyjax.training.recipe import Training
from noisyjax.training.step import BatchIndices, Lane, Plan

_HOOKS = [name for name, value in vars(Method).items() if isinstance(value, types.FunctionType)]
_HOOKS = [name for name in _HOOKS if not name.startswith("_")]


@dataclasses.dataclass(frozen=True)
class _StandIn:
    """The least that depends on its inputs and its weights, so that the hash is the method's."""

    classes: int

    def init(self, key: Array, x: Array) -> Variables:
        return Variables(jnp.zeros(self.classes), ())

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        scale = 1 if key is None else 2
        return scale * jnp.outer(x.reshape(len(x), -1).sum(1), variables.params), ()


def inspect_method(plan: Plan, lane: Lane, row_shape: tuple[int, ...]) -> str:
    """Traces every hook, and refuses a method that cannot train. Returns a hash of its code.

    The hash is that of the lowered program, so it covers all functions and constants that the
    hooks reach, and no comment.
    """
    kind, called = plan.method, set[str]()
    _check_hooks(kind)
    network = ensemble(_StandIn(plan.shape.classes), kind.networks)
    watched = MethodKind(_watching(kind.cls, called), kind.static)
    plan = dataclasses.replace(plan, network=network, method=watched, training=Training(jitter=1))
    size, ones = plan.shape.batch_size, np.ones(row_shape[-1], np.float32)

    def run(lane: Lane, x: Array, number: Array, rows: Array) -> Any:
        inputs = Inputs(x, ones, ones)
        state = one.init(plan, lane, one.init_variables(network, inputs, lane.seed))
        after, loss = one.step(plan, inputs, lane, state, number, BatchIndices(rows, rows))
        _check_state(kind, "objective", state.method, after.method)
        logits = jnp.broadcast_to(loss, (kind.networks, plan.shape.rows, plan.shape.classes))
        ended = one.after_epoch(plan, lane, after, logits)
        _check_state(kind, "after_epoch", state.method, ended.method)
        if (q := one.transition_matrix(plan, lane, ended)) is None:
            return after, ended
        _check_shape(kind, "transition_matrix", q, (plan.shape.classes,) * 2, "a matrix")
        _check_shape(
            kind, "refit", final := one.refit(plan, lane, q, logits[0]), q.shape, "a matrix"
        )
        return after, ended, q, final

    arrays = jax.ShapeDtypeStruct((size, *row_shape), np.float32), np.int32(0), np.arange(size)
    with explained(kind):
        program = jax.jit(run).lower(lane, *arrays).as_text()
    for hook in filter(kind.overrides, set(_HOOKS) - called - {"prepare"}):
        if _owner(kind, hook) <= _owner(kind, "objective") or hook != "loss":
            user = "objective never calls it" if hook == "loss" else "it has nothing to work on"
            raise InputError(f"{kind.name} overrides {hook}, but {user}, so it would be ignored.")
    host = _bytecode(kind.cls.prepare.__code__) if kind.overrides("prepare") else ""
    return hashlib.sha256(f"{program} {host}".encode()).hexdigest()[:16]


@contextlib.contextmanager
def explained(kind: MethodKind) -> Iterator[None]:
    """Turns an error in a method's code into a message that names the class and the place."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The user's code may raise anything.
        files = {
            getattr(kind.cls, hook).__code__.co_filename for hook in filter(kind.overrides, _HOOKS)
        }
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
        place = (
            f" in {frames[-1].name} ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
        )
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            cause += (
                " Its arrays and float fields are traced by JAX, so use jax.numpy in place of "
                "NumPy, and jnp.where in place of if."
            )
        raise InputError(f"The method {kind.name} fails{place}. {cause}") from error


def _check_hooks(kind: MethodKind) -> None:
    own = {name for cls in kind.cls.__mro__[:-2] for name, x in vars(cls).items() if callable(x)}
    for name in sorted(name for name in own - set(_HOOKS) if not name.startswith("_")):
        near = difflib.get_close_matches(name, _HOOKS, 1, 0.8)
        if (near and not kind.overrides(near[0])) or not any(map(kind.overrides, _HOOKS)):
            raise InputError(
                f"{kind.name} has {name}, which is no hook. The hooks are {listing(_HOOKS)}. If it "
                "is a helper, begin its name with an underscore."
            )


def _owner(kind: MethodKind, hook: str) -> int:
    """How far up the bases a hook is defined."""
    return next(place for place, cls in enumerate(kind.cls.__mro__) if hook in vars(cls))


def _watching(cls: type[Method], called: set[str]) -> type[Method]:
    """A subclass that notes which hooks are called, and checks the shape of a loss."""

    def watch(hook: str) -> Any:
        def call(self: Method, *args: Any, **more: Any) -> Any:
            called.add(hook)
            found = getattr(super(watching, self), hook)(*args, **more)
            if hook == "loss" and args:
                _check_shape(
                    MethodKind(cls, ()), hook, found, args[0].shape[:-1], "a loss for each row"
                )
            return found

        return call

    overridden = filter(MethodKind(cls, ()).overrides, _HOOKS)
    watching: Any = type(cls.__name__, (cls,), {hook: watch(hook) for hook in overridden})
    return watching


def _check_shape(
    kind: MethodKind, hook: str, found: Any, shape: tuple[int, ...], what: str
) -> None:
    if getattr(found, "shape", None) != shape:
        given = f"shape {found.shape}" if hasattr(found, "shape") else type(found).__name__
        raise InputError(
            f"{kind.name}.{hook} must return {what}, of shape {shape}, but gave {given}."
        )


def _check_state(kind: MethodKind, hook: str, before: Any, after: Any) -> None:
    old, new = (
        jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", state)
        for state in (before, after)
    )
    if old != new:
        raise InputError(
            f"{kind.name}.{hook} must return a state like init's, {old}, but gave {new}."
        )


def _bytecode(code: types.CodeType) -> str:
    constants = [_bytecode(c) if isinstance(c, types.CodeType) else c for c in code.co_consts]
    return repr(
        (
            code.co_code,
            code.co_names,
            [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants],
        )
    )
