"""Trying a user's method before any training, and hashing what it computes.

Every hook is traced once, on a run that computes nothing. That turns a mistake into a message that
names the hook, and shows what the method needs of the engine.
"""

import contextlib
import dataclasses
import difflib
import hashlib
import inspect
import textwrap
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.extend.core import Literal

from noisyjax.core.counts import MAX_MATRIX_CLASSES
from noisyjax.core.inputs import Inputs
from noisyjax.errors import InputError, listing
from noisyjax.methods import INSPECTED
from noisyjax.methods.base import Batch, Method
from noisyjax.methods.fields import MethodKind
from noisyjax.models.dataflow import reached_from
from noisyjax.models.fast.product import product
from noisyjax.models.network import Network, Variables, ensemble
from noisyjax.training import hooks
from noisyjax.training.plan import BatchIndices, Lane, Plan, State
from noisyjax.training.recipe import Training
from noisyjax.training.step import differentiate, init_state, init_variables, train_step

_HOOKS = [
    name
    for name, value in vars(Method).items()
    if inspect.isfunction(value) and not name.startswith("_")
]
# A method that uses any of these depends on the network's insides, so no stand-in will do.
_NEED_REAL_NETWORK = {"weights", "with_features", "init_from_weights", "scored_weights"}
_MAX_DESCRIPTION_LENGTH = 300  # A message describes a tree in at most so many characters.


@dataclasses.dataclass(frozen=True)
class _StandIn:
    """The smallest network that depends on its inputs and weights.

    A method is traced on it, so that the method's hash does not depend on the user's network.
    """

    classes: int

    def init(self, key: Array, x: Array) -> Variables:
        return Variables(jnp.zeros(self.classes), ())

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        # Only a training pass has a key. Its logits differ, so that the hash shows its mode.
        scale = 1 if key is None else 2
        row_sums = x.reshape(len(x), -1).sum(1)
        logits = scale * jnp.outer(row_sums, variables.params)  # The weights are one [K] vector.
        return logits, ()


@dataclasses.dataclass(frozen=True)
class _ReverseModeOnly:
    """A network that, like the fast layers, has no forward-mode derivative."""

    inner: Network

    def init(self, key: Array, x: Array) -> Variables:
        return self.inner.init(key, x)

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        logits, buffers = self.inner.apply(variables, x, key)
        identity = jnp.eye(logits.shape[-1])
        # This changes no value, but `product` has only a reverse-mode rule.
        return product(logits, identity, None), buffers


class _Trace(NamedTuple):
    """What tracing all of a method's hooks has shown."""

    program: str  # The lowered program.
    # The names of the hooks that ran, and of the attributes of `model` that they read. It also has
    # "clean" if they read `batch.clean`.
    used: set[str]


class _HashedState(NamedTuple):
    """A `State`, under the names that its arrays have in the program that is hashed."""

    variables: Variables
    optimizer: Any
    method: Any
    own: tuple[Any, Any]  # The method's own parameters, and the state of their optimiser.

    @classmethod
    def of(cls, state: State) -> "_HashedState":
        own = (state.method_params, state.method_optimizer_state)
        return cls(
            variables=state.variables,
            optimizer=state.optimizer_state,
            method=state.method_state,
            own=own,
        )


def check_class_count(kind: MethodKind, classes: int) -> None:
    """Refuses a method whose matrix of classes by classes would be too large."""
    if kind.overrides("transition_matrix") and classes > MAX_MATRIX_CLASSES:
        raise InputError(
            f"{kind.name} keeps a matrix of classes by classes, so it takes at most "
            f"{MAX_MATRIX_CLASSES:,}, and the data has {classes:,}. Use a method with no Q, such "
            "as plain, gce or co_teaching."
        )


def inspected(plan: Plan, lane: Lane, knows_true_labels: bool) -> Plan:
    """Returns the plan, with what tracing its method shows. Refuses a method that cannot train.

    A user's method gets the hash of its lowered program. That covers all functions and constants
    that its hooks reach, and no comment. A result folder trains the method's runs again when the
    hash changes. The program includes the training step, so reordering the step changes it too.
    """
    kind = plan.method
    # A built-in method is traced only if it may read `batch.clean`. `INSPECTED` lists those.
    if kind.built_in and kind.cls not in INSPECTED:
        return plan
    _refuse_misspelled_hooks(kind)

    def trace_with(network: Network) -> _Trace:
        return _trace_hooks(plan, lane, network, knows_true_labels)

    # Try a tiny stand-in for the network first, so that the hash does not depend on the real one.
    network: Network = _StandIn(plan.sizes.classes)
    trace = None
    with contextlib.suppress(InputError):  # The method may need what the stand-in lacks.
        trace = trace_with(network)
    is_all_built_in = kind.built_in and plan.built_in_model is not None
    if trace is not None and is_all_built_in:  # There is no user's code to check or to hash.
        return dataclasses.replace(plan, reads_clean="clean" in trace.used)
    if trace is None or trace.used.intersection(_NEED_REAL_NETWORK):
        network = plan.member
        trace = trace_with(network)
    _refuse_idle_hooks(kind, trace.used)

    training = plan.training
    try:
        trace_with(_ReverseModeOnly(network))
    except InputError:  # The method takes a forward-mode derivative, which needs XLA's layers.
        training = dataclasses.replace(training, convolutions="xla")

    if not kind.built_in:
        host_code = _bytecode(kind.cls.prepare.__code__) if kind.overrides("prepare") else ""
        all_code = f"{trace.program} {host_code}"
        digest = hashlib.sha256(all_code.encode()).hexdigest()[:16]
        kind = dataclasses.replace(kind, code=digest)
    reads_clean = "clean" in trace.used
    return dataclasses.replace(plan, method=kind, training=training, reads_clean=reads_clean)


def _trace_hooks(plan: Plan, lane: Lane, member: Network, knows_true_labels: bool) -> _Trace:
    """Traces a step and every other hook, on this network, and checks what each returns."""
    kind = plan.method
    sizes = plan.sizes
    used: set[str] = set()
    plan = dataclasses.replace(
        plan,
        network=ensemble(member, kind.networks),
        method=MethodKind(_recording_subclass(kind, used), kind.static),
        training=Training(jitter=1),  # A fixed recipe, so that the user's does not change the hash.
    )
    # Any centre and spread would do for the inputs, but stored hashes depend on these.
    made_up_scaling = np.ones(plan.row_shape[-1], np.float32)

    def run(lane: Lane, x: Array, step: Array, rows: Array) -> tuple[Any, ...]:
        inputs = Inputs(x, centre=made_up_scaling, spread=made_up_scaling)
        indices = BatchIndices(positions=rows, places=rows)
        variables = init_variables(plan.network, inputs, lane.seed)
        first_state = init_state(plan, lane, variables)
        after_step, loss = train_step(plan, inputs, lane, first_state, step, indices)
        _check_like(kind, "objective", first_state.method_state, after_step.method_state)
        _check_gradients(plan, inputs, lane, first_state, indices)

        # Any traced value will do for the logits, since nothing is computed.
        logits = jnp.broadcast_to(loss, (kind.networks, sizes.rows, sizes.classes))
        after_epoch = hooks.after_epoch(plan, lane, after_step, logits)
        _check_like(kind, "after_epoch", first_state.method_state, after_epoch.method_state)

        scored_weights = hooks.scored_variables(plan, lane, after_epoch).params
        _check_like(kind, "scored_weights", first_state.variables.params, scored_weights)
        true_labels = lane.labels if knows_true_labels else None  # Only their shape matters.
        metrics = hooks.metrics(plan, lane, after_epoch, true_labels, logits)

        results: list[Any] = [_HashedState.of(after_step), _HashedState.of(after_epoch)]
        q = hooks.transition_matrix(plan, lane, after_epoch)
        if q is not None:
            square = (sizes.classes, sizes.classes)
            _check_shape(kind, "transition_matrix", q, square, "a matrix")
            probabilities = logits[0]  # [M, K]. Again, any traced value will do.
            final_q = hooks.refit(plan, lane, q, probabilities)
            _check_shape(kind, "refit", final_q, square, "a matrix")
            results += [q, final_q]
        if kind.overrides("scored_weights"):
            results.append(scored_weights)
        if kind.overrides("metrics"):
            results.append(metrics)
        return tuple(results)

    x = jax.ShapeDtypeStruct((sizes.batch_size, *plan.row_shape), np.float32)
    with explained(kind):
        lowered = jax.jit(run).lower(lane, x, np.int32(0), np.arange(sizes.batch_size))
    return _Trace(lowered.as_text(), used)


@contextlib.contextmanager
def explained(kind: MethodKind) -> Iterator[None]:
    """Turns an error in a method's code into a message that names the class and the place."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The user's code may raise anything.
        first_line, _, _ = str(error).strip().partition("\n")
        cause = f"{type(error).__name__}: {first_line}"
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            cause += (
                " Its arrays and float fields are traced by JAX, so use jax.numpy in place of "
                "NumPy, and jnp.where in place of if."
            )
        raise InputError(f"The method {kind.name} fails{_place(kind, error)}. {cause}") from error


def _place(kind: MethodKind, error: Exception) -> str:
    """Returns words such as " in loss (mine.py:12)" for where the method's own code raised."""
    own_hooks = [getattr(kind.cls, hook) for hook in _overridden_hooks(kind)]
    files = {hook.__code__.co_filename for hook in own_hooks}
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in files:
            return f" in {frame.name} ({frame.filename}:{frame.lineno})"
    return ""


def _overridden_hooks(kind: MethodKind) -> list[str]:
    return [hook for hook in _HOOKS if kind.overrides(hook)]


def _refuse_misspelled_hooks(kind: MethodKind) -> None:
    """Refuses a public function that is probably a hook with a typo in its name.

    That is one whose name is near that of a hook which the method does not override. If the method
    overrides no hook at all, every public function is refused.
    """
    names: set[str] = set()
    for cls in kind.cls.__mro__:
        if cls not in (Method, object):
            names.update(name for name, value in vars(cls).items() if callable(value))
    for name in sorted(names):
        if name in _HOOKS or name.startswith("_"):
            continue
        similar_hooks = difflib.get_close_matches(name, _HOOKS, n=1, cutoff=0.8)
        is_misspelled = bool(similar_hooks) and not kind.overrides(similar_hooks[0])
        if is_misspelled or not _overridden_hooks(kind):
            raise InputError(
                f"{kind.name} has {name}, which is no hook. The hooks are {listing(_HOOKS)}. If it "
                "is a helper, begin its name with an underscore."
            )


def _refuse_idle_hooks(kind: MethodKind, used: set[str]) -> None:
    """Refuses a hook that is overridden but that nothing called."""
    for hook in _overridden_hooks(kind):
        if hook in used or hook == "prepare":  # `prepare` runs on the host, and is not traced.
            continue
        if hook == "loss":
            is_loss_of_parent = _depth(kind, "loss") > _depth(kind, "objective")
            if is_loss_of_parent:  # A subclass's objective may leave its parent's loss unused.
                continue
            reason = "objective never calls it"
        else:
            reason = "it has nothing to work on"
        raise InputError(f"{kind.name} overrides {hook}, but {reason}, so it would be ignored.")


def _depth(kind: MethodKind, hook: str) -> int:
    """Returns 0 if the class itself defines the hook, 1 if its parent does, and so on."""
    defines_hook = [hook in vars(cls) for cls in kind.cls.__mro__]
    return defines_hook.index(True)


@dataclasses.dataclass
class _RecordingModel:
    """Stands for the `model` of an objective, and records which of its attributes are read."""

    model: Any
    used: set[str]

    def __getattr__(self, name: str) -> Any:
        self.used.add(name)
        return getattr(self.model, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model(*arguments, **keywords)


def _recording_batch(batch: Batch, used: set[str]) -> Batch:
    """Returns a copy of the batch that adds "clean" to `used` when `batch.clean` is read."""

    def draw_clean() -> Any:
        used.add("clean")
        return batch.draw_clean()

    return batch._replace(draw_clean=draw_clean)


def _recording_subclass(kind: MethodKind, used: set[str]) -> type[Method]:
    """Returns a subclass of the method that adds what it uses to `used`, and checks its results."""

    def recording(hook: str) -> Callable[..., Any]:
        def call(self: Method, *arguments: Any, **keywords: Any) -> Any:
            used.add(hook)
            # Wrap the objective's model and batch, unless an outer call has done so already.
            if hook == "objective" and not isinstance(arguments[0], _RecordingModel):
                model, state, batch = arguments
                arguments = (_RecordingModel(model, used), state, _recording_batch(batch, used))
            users_hook = getattr(super(subclass, self), hook)  # `subclass` is made below.
            result = users_hook(*arguments, **keywords)
            if hook == "loss" and arguments:  # A call with only keywords goes unchecked.
                logits = arguments[0]
                _check_shape(kind, hook, result, logits.shape[:-1], "a loss for each row")
            if hook == "metrics":
                _check_metrics(kind, result)
            return result

        return call

    overrides = {hook: recording(hook) for hook in _overridden_hooks(kind)}
    subclass: Any = type(kind.cls.__name__, (kind.cls,), overrides)
    return subclass


def _check_gradients(
    plan: Plan, inputs: Inputs, lane: Lane, state: State, indices: BatchIndices
) -> None:
    """Refuses a network that no loss reaches. It would stay random, and still predict."""

    def gradient_sums(state: State) -> list[Any]:
        gradients = differentiate(plan, inputs, lane, state, jnp.int32(0), indices).of_weights
        by_network = gradients if plan.method.networks > 1 else [gradients]
        return [optax.tree.sum(gradient) for gradient in by_network]

    # The gradient of a network that the loss does not reach is a constant zero.
    program = jax.make_jaxpr(gradient_sums)(state).jaxpr
    computed_from_inputs = reached_from(program, [*program.invars, *program.constvars])
    for network, gradient_sum in enumerate(program.outvars):
        is_constant = isinstance(gradient_sum, Literal) or gradient_sum not in computed_from_inputs
        if is_constant:
            raise InputError(
                f"{plan.method.name}.objective returns losses that do not depend on network "
                f"{network}, so that would never train. For an averaged teacher, keep its weights "
                "in the state, with init_from_weights."
            )


def _check_shape(
    kind: MethodKind, hook: str, result: Any, shape: tuple[int, ...], what: str
) -> None:
    if getattr(result, "shape", None) == shape:
        return
    actual = f"shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
    raise InputError(f"{kind.name}.{hook} must return {what}, of shape {shape}, but gave {actual}.")


def _check_like(kind: MethodKind, hook: str, template: Any, result: Any) -> None:
    """Refuses a result whose structure, shapes or types differ from those of `template`."""

    def describe(leaf: Any) -> str:
        return f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}"

    expected = jax.tree.map(describe, template)
    actual = jax.tree.map(describe, result)
    if actual != expected:
        what = "a tree like weights" if hook == "scored_weights" else "a state like init's"
        expected = textwrap.shorten(str(expected), _MAX_DESCRIPTION_LENGTH)
        actual = textwrap.shorten(str(actual), _MAX_DESCRIPTION_LENGTH)
        raise InputError(f"{kind.name}.{hook} must return {what}, {expected}, but gave {actual}.")


def _check_metrics(kind: MethodKind, metrics: Any) -> None:
    if not isinstance(metrics, dict):
        raise InputError(
            f"{kind.name}.metrics must return a dict, but gave {type(metrics).__name__}."
        )
    for name, value in metrics.items():
        is_identifier = isinstance(name, str) and name.isidentifier()
        if not is_identifier or jnp.ndim(value) != 0:
            raise InputError(
                f"{kind.name}.metrics must return scalars under names such as kept_share, but gave "
                f"shape {jnp.shape(value)} under {name!r}."
            )


def _bytecode(code: types.CodeType) -> str:
    """Returns a text that changes with what a function does, and not with where it stands."""
    constants: list[object] = []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):  # A nested function.
            constants.append(_bytecode(constant))
        elif isinstance(constant, frozenset):  # Its order differs between processes.
            constants.append(sorted(map(repr, constant)))
        else:
            constants.append(constant)
    return repr((code.co_code, code.co_names, constants))
