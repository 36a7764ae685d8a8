"""Trying a user's method before any training, and hashing what it computes."""

import contextlib
import dataclasses
import difflib
import functools
import hashlib
import textwrap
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
from noisyjax.models.fast.product import product
from noisyjax.models.last_layer import reached_from
from noisyjax.models.network import Network, Variables, ensemble
from noisyjax.training import step as one
from noisyjax.training.recipe import Training
from noisyjax.training.step import BatchIndices, Lane, Plan

_HOOKS = [name for name, value in vars(Method).items() if isinstance(value, types.FunctionType)]
_HOOKS = [name for name in _HOOKS if not name.startswith("_")]
_MOST_LETTERS = 300  # Of a tree in a message.


@dataclasses.dataclass(frozen=True)
class _StandIn:
    """The least that depends on its inputs and its weights, so that the hash is the method's."""

    classes: int

    def init(self, key: Array, x: Array) -> Variables:
        return Variables(jnp.zeros(self.classes), ())

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        scale = 1 if key is None else 2
        return scale * jnp.outer(x.reshape(len(x), -1).sum(1), variables.params), ()


@dataclasses.dataclass(frozen=True)
class _ReverseOnly:
    """A network that, like the fast layers, has no forward-mode derivative."""

    inner: Network

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        logits, buffers = self.inner.apply(variables, x, key)
        return product(logits, jnp.eye(logits.shape[-1]), None), buffers


def inspected(plan: Plan, lane: Lane, truth: np.ndarray | None) -> Plan:
    """The plan with what tracing each hook shows. Refuses a method that cannot train.

    A user's method gets the hash of its lowered program, which covers all functions and constants
    that the hooks reach, and no comment.
    """
    kind, called = plan.method, set[str]()
    _check_hooks(kind)
    trace = functools.partial(_traced, plan, lane, truth, called)
    network: Network = _StandIn(plan.shape.classes)
    try:
        program = trace(network)
    except InputError:  # It may need what the stand-in lacks.
        called.add("weights")
    if called & {"weights", "with_features", "init_from_weights", "scored_weights"}:
        program = trace(network := getattr(plan.network, "member", plan.network))
    for hook in filter(kind.overrides, set(_HOOKS) - called - {"prepare"}):
        if _owner(kind, hook) <= _owner(kind, "objective") or hook != "loss":
            user = "objective never calls it" if hook == "loss" else "it has nothing to work on"
            raise InputError(f"{kind.name} overrides {hook}, but {user}, so it would be ignored.")
    if "clean" in called and not plan.has_trusted:
        raise InputError(
            f"{kind.name}.objective reads batch.clean, but the run has no trusted rows. Give "
            "clean_size, with the clean_use train or both."
        )
    try:
        trace(_ReverseOnly(network))
    except InputError:
        plan = dataclasses.replace(
            plan, training=dataclasses.replace(plan.training, convolutions="xla")
        )
    host = _bytecode(kind.cls.prepare.__code__) if kind.overrides("prepare") else ""
    code = None if kind.built_in else hashlib.sha256(f"{program} {host}".encode()).hexdigest()[:16]
    method = dataclasses.replace(kind, code=code)
    return dataclasses.replace(plan, method=method, reads_clean="clean" in called)


def _traced(
    plan: Plan, lane: Lane, truth: np.ndarray | None, called: set[str], member: Network
) -> str:
    """The program of all hooks. `called` gets those that ran, and what they read of the engine."""
    kind, network = plan.method, ensemble(member, plan.method.networks)
    watched = MethodKind(_watching(kind.cls, called), kind.static)
    plan = dataclasses.replace(plan, network=network, method=watched, training=Training(jitter=1))
    size, ones = plan.shape.batch_size, np.ones(plan.row_shape[-1], np.float32)

    def run(lane: Lane, x: Array, number: Array, rows: Array) -> Any:
        inputs, indices = Inputs(x, ones, ones), BatchIndices(rows, rows)
        state = one.init(plan, lane, one.init_variables(network, inputs, lane.seed))
        after, loss = one.step(plan, inputs, lane, state, number, indices)
        _check_like(kind, "objective", "a state like init's", state.method, after.method)
        _check_gradients(plan, functools.partial(one.gradients, plan, inputs, lane), state, indices)
        logits = jnp.broadcast_to(loss, (kind.networks, plan.shape.rows, plan.shape.classes))
        ended = one.after_epoch(plan, lane, after, logits)
        _check_like(kind, "after_epoch", "a state like init's", state.method, ended.method)
        scored = one.scored_variables(plan, lane, ended).params
        _check_like(kind, "scored_weights", "a tree like weights", state.variables.params, scored)
        unseen = None if truth is None else lane.labels  # Only their shape matters.
        more = [scored] * kind.overrides("scored_weights")
        more += [one.metrics(plan, lane, ended, unseen, logits)] * kind.overrides("metrics")
        if (q := one.transition_matrix(plan, lane, ended)) is None:
            return after, ended, *more
        _check_shape(kind, "transition_matrix", q, (plan.shape.classes,) * 2, "a matrix")
        final = one.refit(plan, lane, q, logits[0])
        _check_shape(kind, "refit", final, q.shape, "a matrix")
        return after, ended, q, final, *more

    x = jax.ShapeDtypeStruct((size, *plan.row_shape), np.float32)
    with explained(kind):
        return jax.jit(run).lower(lane, x, np.int32(0), np.arange(size)).as_text()


def _check_gradients(plan: Plan, gradients: Any, state: one.State, indices: BatchIndices) -> None:
    """A network that no loss reaches would stay random, and still count in the predictions."""

    def each(state: one.State) -> list[Any]:
        grads = gradients(state, jnp.int32(0), indices)[1][0]
        networks = grads if plan.method.networks > 1 else [grads]
        return [sum(leaf.sum() for leaf in jax.tree.leaves(own)) for own in networks]

    program = jax.make_jaxpr(each)(state).jaxpr
    reached = reached_from(program, [*program.invars, *program.constvars])
    for network, result in enumerate(program.outvars):
        if result not in reached:
            raise InputError(
                f"{plan.method.name}.objective returns losses that do not depend on network "
                f"{network}, so that would never train. For an averaged teacher, keep its weights "
                "in the state, with init_from_weights."
            )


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


@dataclasses.dataclass
class _Noting:
    """Stands for an object. It notes a call under its `name`, and an attribute under that one's."""

    inner: Any
    called: set[str]
    name: str

    def __getattr__(self, name: str) -> Any:
        self.called.add(name)
        return getattr(self.inner, name)

    def __call__(self, *args: Any, **more: Any) -> Any:
        self.called.add(self.name)
        return self.inner(*args, **more)


def _watching(cls: type[Method], called: set[str]) -> type[Method]:
    """A subclass that notes which hooks are called, and checks the shape of a loss."""

    def watch(hook: str) -> Any:
        def call(self: Method, *args: Any, **more: Any) -> Any:
            called.add(hook)
            if hook == "objective" and not isinstance(args[0], _Noting):
                clean = _Noting(args[2].draw_clean, called, "clean")
                args = (
                    _Noting(args[0], called, "model"),
                    args[1],
                    args[2]._replace(draw_clean=clean),
                )
            found = getattr(super(watching, self), hook)(*args, **more)
            if hook == "loss" and args:
                _check_shape(
                    MethodKind(cls, ()), hook, found, args[0].shape[:-1], "a loss for each row"
                )
            if hook == "metrics":
                _check_metrics(cls.__name__, found)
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


def _check_like(kind: MethodKind, hook: str, what: str, before: Any, after: Any) -> None:
    old, new = (
        jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", tree)
        for tree in (before, after)
    )
    if old != new:
        old, new = (textwrap.shorten(str(tree), _MOST_LETTERS) for tree in (old, new))
        raise InputError(f"{kind.name}.{hook} must return {what}, {old}, but gave {new}.")


def _check_metrics(method: str, found: Any) -> None:
    if not isinstance(found, dict):
        raise InputError(f"{method}.metrics must return a dict, but gave {type(found).__name__}.")
    for name, value in found.items():
        if not (isinstance(name, str) and name.isidentifier()) or jnp.ndim(value):
            raise InputError(
                f"{method}.metrics must return scalars under names such as kept_share, but gave "
                f"shape {jnp.shape(value)} under {name!r}."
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
