"""`Trainer`: one training run as pure functions, for a user's own `jit`, `vmap` and `scan`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from noisyjax.core.counts import normalise_columns, pair_counts
from noisyjax.core.inputs import Inputs
from noisyjax.core.seeds import Stream, key_for
from noisyjax.errors import InputError, check_int
from noisyjax.methods.base import RunInfo
from noisyjax.methods.fields import MethodKind, MethodLike, as_method, float_fields
from noisyjax.models.network import (
    Network,
    Variables,
    ensemble,
    predict,
    variables_of_members,
    with_convolutions,
)
from noisyjax.models.wrapping import Model, as_network, lookups_of, needs_pixels
from noisyjax.noise.matrix import check_labels
from noisyjax.training import hooks
from noisyjax.training.batches import traced_batch_positions
from noisyjax.training.engine.convolutions import can_be_rewritten
from noisyjax.training.inspection import check_class_count, inspected
from noisyjax.training.optimizers import Rates
from noisyjax.training.plan import BatchIndices, Lane, Plan, State
from noisyjax.training.recipe import Training
from noisyjax.training.step import init_state, init_variables, train_step

_MOST_ROWS_SEEN = 2**30  # The steps times the batch size must fit an int32, with room to run on.


class TrainerState(NamedTuple):
    """All that a `Trainer` carries from step to step. It is a tree of arrays."""

    step: Array  # [], how many steps have been taken.
    seed: Array  # [] uint32, from which the batches and all other random draws come.
    rows: Array  # [N], the rows in a fixed random order, which is that of a method's per-row state.
    trusted: Array | None  # [N] bool, in that order.
    true_q: Array | None  # [K, K], only for an oracle.
    true_noise_rate: Array | None  # [], only for an oracle.
    run: State  # The weights, the optimiser's state and the method's state.

    @property
    def params(self) -> Any:
        """The module's trained weights. If the method trains several networks, a tuple of them."""
        return self.run.variables.params

    @property
    def method_state(self) -> Any:
        """The state that the method's `objective` last returned. Its rows are in `rows` order."""
        return self.run.method_state

    def with_params(self, params: Any) -> "TrainerState":
        """Returns the state with these weights, such as pretrained ones, in place of its own."""
        variables = Variables(params, self.run.variables.buffers)
        return self._replace(run=self.run._replace(variables=variables))


class StepInfo(NamedTuple):
    """What one step reports."""

    loss: Array  # [], the mean over the batch.
    rows: Array  # [B], the batch's rows, as indices into `x`.


class _Model(NamedTuple):
    """The user's module, checked against rows of one shape."""

    network: Network  # One network, even if the method trains several.
    takes_ids: bool
    is_rewritable: bool  # Whether it has layers that the fast ones can replace.


class Trainer:
    """One training run, as the pure functions `init`, `step`, `predict` and `transition_matrix`.

    They work under `jit`, `vmap`, `grad` and `scan`, and take the same step that a sweep takes.
    A `Trainer` never changes, and holds no array. It may be built inside a traced function, so the
    optimiser's rates and the method's float fields may be traced too.

    The module gets `x` as float32. Bytes are divided by 255, unless the module looks them up as
    ids. Nothing else is scaled, so standardise `x` yourself.

    Args:
        module: A Flax module that maps a batch to logits [B, K], or a built-in network's name, as
            `run_sweep` takes for its `model`.
        method: The name of a built-in method, or any `Method`. One that works on the host before
            training, as `estimated_q` does, is refused.
        optimizer: An optax optimiser, such as `optax.adamw(3e-3)`.
        classes: K, the number of classes.
        steps: How many steps you will take. Methods time their phases by it.
        batch_size: B, the rows in a step.

    Example:
        >>> import flax.linen as nn
        >>> x = jax.random.normal(jax.random.key(0), (500, 2))
        >>> labels = (x[:, 0] > 0).astype(int)
        >>> trainer = Trainer(nn.Dense(2), "gce", optax.adam(0.1), classes=2, steps=50)
        >>> state = trainer.init(jax.random.key(1), x, labels)
        >>> step = jax.jit(trainer.step)
        >>> for _ in range(50):
        ...     state, info = step(state, x, labels)
        >>> print(trainer.predict(state, jnp.array([[-1.0, 0.0], [1.0, 0.0]])).argmax(-1))
        [0 1]
    """

    def __init__(
        self,
        module: Model,
        method: MethodLike,
        optimizer: optax.GradientTransformation,
        *,
        classes: int,
        steps: int,
        batch_size: int = 128,
    ) -> None:
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise InputError(
                f"optimizer must be an optax optimiser, such as optax.adamw(3e-3), not {optimizer}."
            )
        self.module = module
        self.method = as_method(method)
        self.classes = check_int("classes", classes, 2)
        self.batch_size = check_int("batch_size", batch_size, 1, 65_536)
        self.steps = check_int("steps", steps, 1, _MOST_ROWS_SEEN // self.batch_size)
        # Some of optax's optimisers, such as `MultiSteps`, are of a class of their own.
        optimizer = optax.GradientTransformation(optimizer.init, optimizer.update)
        self._training = Training(optimizer=optimizer, steps=steps, batch_size=batch_size)
        self._kind = MethodKind.of(self.method)
        if self._kind.overrides("prepare"):
            raise InputError(
                f"{self._kind.name} works on the host before it trains, in its hook prepare, so a "
                "pure Trainer cannot run it. Use fit or run_sweep."
            )
        check_class_count(self._kind, self.classes)
        # Checking a module or a method takes a moment, so it is done once for each shape of data.
        self._models: dict[tuple[int, ...], _Model] = {}
        self._plans: dict[tuple[tuple[int, ...], bool], Plan] = {}

    def __repr__(self) -> str:
        return (
            f"Trainer({self._kind.name}, classes={self.classes}, steps={self.steps}, "
            f"batch_size={self.batch_size})"
        )

    def init(
        self,
        key: Array,
        x: ArrayLike,
        labels: ArrayLike,
        *,
        trusted: ArrayLike | None = None,
        true_labels: ArrayLike | None = None,
    ) -> TrainerState:
        """Returns the state before the first step.

        Args:
            key: A random key, which sets the first weights and the batches.
            x: [N, ...], the training rows.
            labels: [N], their labels, which may be wrong: integers from 0 to K - 1.
            trusted: [N] bool, the rows whose labels are known to be true. They get plain
                cross-entropy. By default there are none.
            true_labels: [N]. Only an oracle, such as `known_q`, needs them or is told of them.
        """
        x = self._as_rows(x)
        self._check_labels(labels, x)
        _check_finite(x)
        seed = jax.random.bits(key, dtype=jnp.uint32)
        # Some methods hold out every tenth row. Shuffling makes those rows a random sample.
        rows = jax.random.permutation(key_for(seed, Stream.ROWS), np.shape(x)[0])
        if trusted is not None:
            _check_mask(trusted, x)
            trusted = jnp.asarray(trusted)
        true_q, true_noise_rate = self._true_noise(labels, true_labels, trusted)
        # `run` starts as an empty placeholder, since building it needs the other fields.
        state = TrainerState(
            step=jnp.zeros((), jnp.int32),
            seed=seed,
            rows=rows,
            trusted=None if trusted is None else trusted[rows],
            true_q=true_q,
            true_noise_rate=true_noise_rate,
            run=State(variables=Variables((), ()), optimizer_state=(), method_state=()),
        )
        lane = self._lane(state, labels)
        plan = self._plan(np.shape(x), lane, has_trusted=trusted is not None)
        variables = init_variables(plan.network, self._inputs(x), seed)
        return state._replace(run=init_state(plan, lane, variables))

    def step(
        self, state: TrainerState, x: ArrayLike, labels: ArrayLike
    ) -> tuple[TrainerState, StepInfo]:
        """Draws a batch and takes one step on it. Returns the new state, and the step's loss.

        Args:
            state: From `init`, or from the step before.
            x: [N, ...], all training rows, as they were given to `init`.
            labels: [N], all of their labels.
        """
        x = self._as_rows(x)
        self._check_labels(labels, x)
        if np.shape(x)[0] != len(state.rows):
            raise InputError(
                f"step draws its own batch, so give it all {len(state.rows)} rows that init had, "
                f"not {np.shape(x)[0]}."
            )
        inputs = self._inputs(x)
        lane = self._lane(state, labels)
        plan = self._plan(np.shape(x), lane, has_trusted=state.trusted is not None)

        indices = _draw_batch(plan, lane, state.step)
        run, loss = train_step(plan, inputs, lane, state.run, state.step, indices)
        if plan.method.overrides("after_epoch"):
            run = _after_any_epoch(plan, inputs, lane, run, state.step)
        info = StepInfo(loss, rows=indices.places)  # `places` are the batch's indices into `x`.
        return state._replace(step=state.step + 1, run=run), info

    def predict(self, state: TrainerState, x: ArrayLike) -> Array:
        """Returns the logits [n, K] of the true classes, for rows [n, ...]. Dropout is off."""
        x = self._as_rows(x)
        model = self._model(np.shape(x)[1:])
        network = ensemble(model.network, self._kind.networks)
        if model.is_rewritable:
            network = with_convolutions(network, "auto")
        weights = self.method.scored_weights(state.method_state, state.params)
        variables = Variables(weights, state.run.variables.buffers)
        rows = jnp.arange(np.shape(x)[0])
        return _logits_of(network, variables, self._inputs(x), rows, self.batch_size)

    def transition_matrix(self, state: TrainerState) -> Array | None:
        """Returns the method's current estimate of q[noisy, true], or None if it keeps none."""
        return self.method.transition_matrix(state.method_state, state.run.method_params)

    def _as_rows(self, x: ArrayLike) -> ArrayLike:
        """Returns `x`, with an axis of channels if a built-in network is given grey images."""
        if np.ndim(x) < 2 or np.shape(x)[0] == 0:
            raise InputError(
                f"x must hold one or more rows of features, but has shape {np.shape(x)}. For a "
                "single row, give x[None]."
            )
        if needs_pixels(self.module) and np.ndim(x) == 3:
            return jnp.expand_dims(jnp.asarray(x), -1)
        return x

    def _check_labels(self, labels: ArrayLike, x: ArrayLike) -> None:
        check_labels("labels", labels, self.classes)
        _check_one_per_row("labels", labels, x)

    def _true_noise(
        self, labels: ArrayLike, true_labels: ArrayLike | None, trusted: Array | None
    ) -> tuple[Array | None, Array | None]:
        """Returns the untrusted rows' Q and noise rate for an oracle, and None for any other."""
        if not self.method.oracle:
            return None, None
        if true_labels is None:
            raise InputError(f"{self._kind.name} is an oracle. Give init the true_labels.")
        check_labels("true_labels", true_labels, self.classes)
        _check_one_per_row("true_labels", true_labels, labels)
        weights = 1.0 if trusted is None else ~trusted  # A trusted row is not counted.
        counts = pair_counts(jnp.asarray(labels), jnp.asarray(true_labels), self.classes, weights)
        true_q = normalise_columns(counts)
        noise_rate = 1 - jnp.trace(counts) / counts.sum()  # The diagonal counts the right labels.
        return true_q, noise_rate

    def _inputs(self, x: ArrayLike) -> Inputs:
        x = jnp.asarray(x)
        is_pixels = x.dtype == jnp.uint8 and not self._model(x.shape[1:]).takes_ids
        return Inputs(x, centre=0.0, spread=255.0 if is_pixels else 1.0)

    def _lane(self, state: TrainerState, labels: ArrayLike) -> Lane:
        """Returns the run's arrays, in the form in which the engine has them."""
        floats = float_fields(self.method)
        return Lane(
            seed=state.seed,
            rows=state.rows,
            labels=jnp.asarray(labels, jnp.int32)[state.rows],
            trusted=jnp.zeros(len(state.rows), bool) if state.trusted is None else state.trusted,
            gamma=np.float32(1),  # The untrusted rows' losses have full weight.
            rates=Rates.of(peak=0, weight_decay=0, steps=self.steps),  # The optimiser has its own.
            method_floats={name: jnp.asarray(value, jnp.float32) for name, value in floats.items()},
            true_q=state.true_q,
            true_noise_rate=state.true_noise_rate,
        )

    def _model(self, row_shape: tuple[int, ...]) -> _Model:
        if row_shape not in self._models:
            # The checks run the module on made-up rows, even while the caller is being traced.
            with jax.ensure_compile_time_eval():
                network = as_network(self.module, row_shape, self.classes, to_train=True)
            lookups = lookups_of(self.module, row_shape, self.classes)
            self._models[row_shape] = _Model(
                network=network,
                # Inputs that are rescaled before a lookup, as in `(x / 10).astype(int)`, are not
                # ids. The module is sorting measurements into bins.
                takes_ids=lookups is not None and not lookups.rescaled,
                is_rewritable=can_be_rewritten(network, row_shape),
            )
        return self._models[row_shape]

    def _plan(self, shape: tuple[int, ...], lane: Lane, has_trusted: bool) -> Plan:
        """Returns the plan for training rows of this shape. Refuses a method that cannot train."""
        if (shape, has_trusted) in self._plans:
            return self._plans[shape, has_trusted]
        rows = shape[0]
        model = self._model(shape[1:])
        plan = Plan(
            network=ensemble(model.network, self._kind.networks),
            method=self._kind,
            training=self._training,
            sizes=RunInfo(
                classes=self.classes,
                rows=rows,
                batch_size=min(self.batch_size, rows),
                steps=self.steps,
            ),
            row_shape=shape[1:],
            has_trusted=has_trusted,
            takes_ids=model.takes_ids,
        )
        plan = inspected(plan, lane, knows_true_labels=False)
        if plan.reads_clean and not has_trusted:
            raise InputError(
                f"{self._kind.name} needs rows whose labels are known to be true. Give init a mask "
                "of them, as trusted."
            )
        if model.is_rewritable:
            # So far only the recipe names an algorithm. This makes the network use it.
            plan = plan.with_convolutions(plan.training.convolutions)
        self._plans[shape, has_trusted] = plan
        return plan


def _check_one_per_row(name: str, values: ArrayLike, x: ArrayLike) -> None:
    if np.shape(values) != np.shape(x)[:1]:
        raise InputError(f"{name} has shape {np.shape(values)}, for {np.shape(x)[0]} rows.")


def _check_finite(x: ArrayLike) -> None:
    """Refuses a NaN or an infinity, unless `x` is traced and so has no values yet."""
    if isinstance(x, jax.core.Tracer):
        return
    is_finite = np.isfinite(np.asarray(x))
    if not is_finite.all():
        first_bad_cell = np.argwhere(~is_finite)[0]
        row = first_bad_cell[0]
        raise InputError(f"x has a value that is not finite, in row {row}. Fill it in.")


def _check_mask(trusted: ArrayLike, x: ArrayLike) -> None:
    _check_one_per_row("trusted", trusted, x)
    if jnp.asarray(trusted).dtype != bool:
        raise InputError("trusted must be a mask, with True or False for each row.")
    if not isinstance(trusted, jax.core.Tracer) and not np.asarray(trusted).any():
        raise InputError("trusted is False in every row. Leave it out, or mark some rows.")


def _draw_batch(plan: Plan, lane: Lane, step: Array) -> BatchIndices:
    """Returns the step's rows and, if the method reads `batch.clean`, B random trusted rows.

    Each row is given twice: by its position in the lane's shuffled order, and by its place in `x`.
    """
    sizes = plan.sizes
    positions = traced_batch_positions(lane.seed, sizes.rows, sizes.batch_size, step)
    indices = BatchIndices(positions, places=lane.rows[positions])
    if not plan.reads_clean:
        return indices
    key = jax.random.fold_in(key_for(lane.seed, Stream.MIXING), step)
    # With the mask as the weights, only trusted rows are drawn, and all equally often.
    clean_positions = jax.random.choice(key, sizes.rows, (sizes.batch_size,), p=lane.trusted)
    clean = BatchIndices(clean_positions, places=lane.rows[clean_positions])
    return indices._replace(clean=clean)


def _after_any_epoch(plan: Plan, inputs: Inputs, lane: Lane, state: State, step: Array) -> State:
    """Calls the method's `after_epoch`, if this step has ended an epoch."""
    rows = plan.sizes.rows
    batch_size = plan.sizes.batch_size

    def after_epoch() -> State:
        logits = [
            _logits_of(plan.member, variables, inputs, lane.rows, batch_size)
            for variables in variables_of_members(plan.network, state.variables)
        ]
        ended = hooks.after_epoch(plan, lane, state, jnp.stack(logits))
        # Both branches must give the same types, which they may not in JAX's 64-bit mode.
        return jax.tree.map(lambda new, old: new.astype(old.dtype), ended, state)

    # These count the whole epochs that are done.
    epochs_after_step = (step + 1) * batch_size // rows
    epochs_before_step = step * batch_size // rows
    ends_epoch = epochs_after_step > epochs_before_step
    return jax.lax.cond(ends_epoch, after_epoch, lambda: state)


def _logits_of(
    network: Network, variables: Variables, inputs: Inputs, rows: Array, batch_size: int
) -> Array:
    """Returns the logits [n, K] of these rows, which pass through the network a batch at a time."""
    padding = -len(rows) % batch_size  # The rows that the last batch lacks.
    batches = jnp.pad(rows, (0, padding)).reshape(-1, batch_size)
    logits = predict(network, inputs, batch_count=len(batches), rows=batches, variables=variables)
    return logits[: len(rows)]
