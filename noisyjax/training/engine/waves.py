"""A wave: runs that train side by side, are scored on the way, and are saved together."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding

from noisyjax.core.seeds import batch_positions
from noisyjax.devices import is_cpu
from noisyjax.fitting.checkpoints import Checkpoints, Snapshot
from noisyjax.models.last_layer import reached_from
from noisyjax.models.network import (
    CONVOLUTIONS,
    Ensemble,
    Network,
    Variables,
    predict,
    with_convolutions,
)
from noisyjax.training import step as one
from noisyjax.training.engine import faults
from noisyjax.training.engine.convolutions import choose_convolutions
from noisyjax.training.engine.evaluation import (
    MAX_PATH_CLASSES,
    OWN,
    Monitor,
    Watch,
    classify,
    classify_fully,
    score_monitors,
    score_test_rows,
)
from noisyjax.training.engine.feed import BatchSource
from noisyjax.training.engine.programs import (
    BY_RUN,
    batched,
    batched_training,
    batched_weights,
    lanes_alike,
)
from noisyjax.training.engine.sizing import MAX_REFIT_CELLS, steps_per_call
from noisyjax.training.step import BatchIndices, Lane, Plan

_MONITOR_ROWS = 512  # Monitored rows are padded to a multiple of this, so that few programs serve.


class Shared(NamedTuple):
    """What all waves of a job use."""

    mesh: Mesh
    train: BatchSource
    test: tuple[BatchSource, np.ndarray] | None  # With its labels.
    checkpoints: Checkpoints | None


class Outcome(NamedTuple):
    """What one run leaves behind, on the host."""

    variables: Variables
    curve: dict[str, np.ndarray]  # Arrays over the points of the learning curve.
    fault: np.ndarray  # [2], as in `faults.no_faults`.
    state: Any  # The method's.
    q: Any = None  # [K, K], if the method has one.
    q_before_refit: Any = None


class _Chunk(NamedTuple):
    """Steps that were sent to the devices, with all that it takes to repeat them."""

    steps: range
    before: one.State
    inputs: Any
    indices: BatchIndices
    report: one.Report


class Wave:
    """Runs of one group that advance together. Lanes never touch: a NaN stays in its own."""

    def __init__(self, shared: Shared, plan: Plan, lanes: Sequence[Lane], size: int) -> None:
        """Takes the first `count` lanes: as many as have got equally far, by their checkpoints."""
        names = [_name(plan, lane) for lane in lanes] if shared.checkpoints else []
        saved = _equally_far(map(shared.checkpoints.latest, names)) if shared.checkpoints else []
        self._shared, self.count = shared, len(saved or lanes)
        self._names, self._lanes = names[: self.count], _padded(lanes[: self.count], size)
        self._on_accelerator = not is_cpu(shared.mesh.devices.flat[0])
        inputs, _ = shared.train.fetch(np.zeros(1, int))
        earlier = CONVOLUTIONS[saved[0]["convolutions"]] if any(saved) else None
        self._convolutions = choose_convolutions(
            plan, inputs.x.shape[1:], shared.mesh, size, earlier
        )
        self._plan = dataclasses.replace(
            plan,
            network=with_convolutions(plan.network, self._convolutions),
            training=dataclasses.replace(plan.training, convolutions=self._convolutions),  # type: ignore[arg-type]
        )
        self._stacked: Lane = self._by_run(jax.tree.map(lambda *x: np.stack(x), *self._lanes))
        model, sizes = plan.built_in_model, (plan.shape.classes, plan.method.networks)
        first_weights = batched_weights(plan.network, model and f"{model} {sizes}", shared.mesh)
        self._state: one.State = self._call(one.init, first_weights(inputs, self._stacked.seed))
        self._chunk = steps_per_call(plan, inputs.x.shape[1:], shared.mesh)
        self._alike = lanes_alike(self._lanes, shared.mesh)
        self.step, self._shown = 0, 0
        self._loss = np.zeros(size)  # Summed since the last point of the curve.
        self._curve: dict[str, list[np.ndarray]] = {}
        self._faults = faults.no_faults(size)
        self._finite = np.ones(size, bool)
        self._unchecked: collections.deque[_Chunk] = collections.deque()
        if any(saved):
            self._restore(jax.tree.map(lambda *x: np.stack(x), *_padded(saved, size)))

    def advance(self, until: int, progress: Callable[[int], object]) -> None:
        """Trains up to a step, telling `progress` of the run-steps done.

        An accelerator is sent each chunk before the last one is checked, to keep it busy.
        """
        shape, source = self._plan.shape, self._shared.train
        rows = len(self._lanes) * shape.batch_size * (1 + self._plan.reads_clean)
        size = source.most_batches(rows, self._chunk)
        while self.step < until:
            epoch_end = self._epoch_end()
            steps = range(self.step, min(self.step + size, until, epoch_end))
            if self._on_accelerator and len(steps) < size:
                steps = steps[:1]  # Each length is a program of its own there.
            batches = self._fetch(steps.start, len(steps) if self._on_accelerator else size)
            self._check(leaving=int(self._on_accelerator))
            progress((self.step - self._shown) * self.count)
            self._shown = self.step
            if self._shared.checkpoints:
                self._shared.checkpoints.offer(self.step, self._snapshots)
            state, report = self._train(steps, self._state, *batches)
            self._unchecked.append(_Chunk(steps, self._state, *batches, report))
            self._state, self.step = state, steps.stop
            if self.step == epoch_end < shape.steps:
                self._state = self._call(one.after_epoch, self._state, self._logits())
        self._check()
        progress((self.step - self._shown) * self.count)
        self._shown = self.step

    def complete(
        self, watches: Sequence[Watch] | None, progress: Callable[[int], object]
    ) -> list[Outcome]:
        """Trains to the end. Given how to watch each run, it scores on the way, and finds Q."""
        shape, q = self._plan.shape, None
        points = min(self._plan.training.evaluations, shape.steps) if watches else 1
        stops = np.linspace(0, shape.steps, points + 1).round().astype(int)
        for begin, stop in itertools.pairwise(stops[len(self._curve.get("step", ())) :]):
            self.advance(int(stop), progress)
            q = self._call(one.transition_matrix, self._state) if watches else None
            loss, self._loss = self._loss / (stop - begin), np.zeros_like(self._loss)
            point = {"train_loss": loss, "step": np.full(len(loss), stop)}
            point |= self._score(q, bool(watches)) | (self._follow(q, watches) if watches else {})
            for name, values in point.items():
                self._curve.setdefault(name, []).append(values)
            for lane, watch in enumerate(watches or ()):
                watch.tell({name: values[lane] for name, values in point.items()})
        curve = {name: np.stack(self._curve[name], axis=1) for name in point}
        outcome = Outcome(self._scored_variables(), curve, self._faults, self._state.method, q)
        if q is not None and self._plan.method.overrides("refit"):
            rows = np.stack([lane.rows[: MAX_REFIT_CELLS // shape.classes] for lane in self._lanes])
            p = self._predict(self._shared.train, rows, jax.nn.softmax, xp=jnp)
            outcome = outcome._replace(q=self._call(one.refit, q, p), q_before_refit=q)
        host = jax.device_get(outcome)
        if self._shared.checkpoints:
            self._shared.checkpoints.finished.update(self._names)
        return [jax.tree.map(lambda leaf, i=i: np.array(leaf[i]), host) for i in range(self.count)]

    def _fetch(self, first: int, count: int) -> tuple[Any, BatchIndices]:
        """The inputs of so many steps from the `first`, and their places [R, S, B]."""
        shape = self._plan.shape
        of_seed = functools.cache(
            lambda seed, rows: batch_positions(seed, rows, shape.batch_size, first, count)
        )
        kinds = [[of_seed(int(lane.seed), shape.rows) for lane in self._lanes]]
        if self._plan.reads_clean:
            trusted = [(int(lane.seed), np.flatnonzero(lane.trusted)) for lane in self._lanes]
            kinds.append([rows[of_seed(seed, len(rows))] for seed, rows in trusted])
        rows = [[x.rows[at] for x, at in zip(self._lanes, kind, strict=True)] for kind in kinds]
        inputs, places = self._shared.train.fetch(np.array(rows))
        batch, *clean = map(BatchIndices, np.array(kinds), places)
        return inputs, self._by_run(batch._replace(clean=clean[0] if clean else None))

    def _train(
        self, steps: range, state: one.State, inputs: Any, indices: BatchIndices
    ) -> tuple[one.State, one.Report]:
        mesh, span = self._shared.mesh, (np.int32(steps.start), np.int32(steps.stop))
        train = batched_training(self._plan, mesh, self._alike, self._on_accelerator)
        return train(inputs, span, self._stacked, state, indices)

    def _check(self, leaving: int = 0) -> None:
        """Waits for the chunks under way, but for so many of the latest, and notes their faults."""
        while len(self._unchecked) > leaving:
            chunk = self._unchecked.popleft()
            report = jax.device_get(chunk.report)
            self._loss, self._finite = self._loss + report.loss, report.weights_finite
            if (sought := faults.unhealthy(report) & (self._faults[:, 0] == faults.NONE)).any():
                self._replay(chunk, sought)

    def _replay(self, chunk: _Chunk, sought: np.ndarray) -> None:
        """Repeats a chunk step by step, to find the faults of the `sought` lanes."""
        gradient = batched(faults.gradient_is_finite, (self._plan,), self._shared.mesh, 2)
        steps, before, inputs, indices, _ = chunk
        kept = slice(1 if self._on_accelerator else None)

        def starting_at(number: int) -> BatchIndices:
            shift = steps.start - number
            return self._by_run(jax.tree.map(lambda x: np.roll(x, shift, 1)[:, kept], indices))

        def take_step(number: int, state: one.State) -> tuple[one.State, one.Report]:
            found = self._train(range(number, number + 1), state, inputs, starting_at(number))
            return found[0], jax.device_get(found[1])

        def check(number: int, state: one.State) -> Any:
            return gradient(inputs, np.int32(number), self._stacked, state, starting_at(number))

        self._faults = faults.locate(self._faults, sought, steps, before, take_step, check)

    def _score(self, q: Any, scored: bool) -> dict[str, np.ndarray]:
        classes = self._plan.shape.classes
        path = {"q": np.array(q)} if q is not None and classes <= MAX_PATH_CLASSES else {}
        if not (scored and self._shared.test):
            return path | {"finite": self._finite}
        source, labels = self._shared.test
        found = self._predict(source, np.arange(len(labels)), classify, q)
        return path | score_test_rows(found, labels, classes)

    def _follow(self, q: Any, watches: Sequence[Watch]) -> dict[str, np.ndarray]:
        watches = _padded(watches, len(self._lanes))
        found = self._monitored(q, [x.monitors for x in watches]) if watches[0].monitors else {}
        if self._plan.method.overrides("metrics"):
            truth = jax.tree.map(lambda *x: np.stack(x), *(watch.truth for watch in watches))
            logits = self._logits() if self._metrics_read_logits(truth) else None
            own = jax.device_get(self._call(one.metrics, self._state, truth, logits))
            found |= {OWN + name: values for name, values in own.items()}
        return found

    def _metrics_read_logits(self, truth: np.ndarray | None) -> bool:
        """They cost a pass over all rows."""
        sizes = self._plan.method.networks, self._plan.shape.rows, self._plan.shape.classes
        arrays = self._stacked, self._state, truth
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), arrays)
        logits = jax.ShapeDtypeStruct(sizes, np.float32)
        program = jax.make_jaxpr(one.metrics, static_argnums=0)(self._plan, *shapes, logits).jaxpr
        return len(reached_from(program, program.invars[-1:])) > 1

    def _monitored(self, q: Any, lanes: Sequence[Mapping[str, Monitor]]) -> dict[str, np.ndarray]:
        each = [np.concatenate([m.rows for m in own.values()]) for own in lanes]
        most = _MONITOR_ROWS * math.ceil(max(1, *map(len, each)) / _MONITOR_ROWS)
        rows = np.stack([np.pad(own, (0, most - len(own))) for own in each])
        fully = self._plan.training.validation and self._plan.shape.classes <= MAX_PATH_CLASSES
        found = self._predict(self._shared.train, rows, classify_fully if fully else classify, q)
        return score_monitors(found, lanes)

    def _epoch_end(self) -> int:
        """The next step at which the method works between epochs, if it does."""
        _, rows, size, steps, *_ = self._plan.shape
        if not self._plan.method.overrides("after_epoch"):
            return steps
        return -(-(self.step * size // rows + 1) * rows // size)

    def _logits(self) -> Array:
        """[R, E, M, K], of each run's own rows under the trained weights."""
        network, rows = self._plan.network, np.stack([lane.rows for lane in self._lanes])
        members = [(network, self._state.variables)]
        if isinstance(network, Ensemble):
            members = [(network.member, Variables(*x)) for x in zip(*members[0][1], strict=True)]
        logits = [
            self._predict(self._shared.train, rows, jnp.asarray, of=x, xp=jnp) for x in members
        ]
        return jnp.stack(logits, axis=1)

    def _scored_variables(self) -> Variables:
        if self._plan.method.overrides("scored_weights"):
            return self._call(one.scored_variables, self._state)
        return self._state.variables

    def _call(self, function: Callable[..., Any], *arrays: Any) -> Any:
        return batched(function, (self._plan,), self._shared.mesh, 0)(self._stacked, *arrays)

    def _predict(
        self,
        source: BatchSource,
        rows: np.ndarray,
        summary: Hashable,
        *extra: Any,
        of: tuple[Network, Variables] | None = None,
        xp: ModuleType = np,
    ) -> Any:
        """Arrays [R, n, ...] of `xp`, for rows [n] that all lanes share, or for [R, n]."""
        *lanes, count = rows.shape
        network, variables = of or (self._plan.network, self._scored_variables())
        size = self._plan.shape.batch_size
        batches = source.most_batches(size * math.prod(lanes), math.ceil(count / size))
        rows = np.pad(rows, [(0, 0)] * len(lanes) + [(0, -count % (batches * size))])
        program = batched(predict, (network, summary), self._shared.mesh, 2 - len(lanes))
        parts: list[Any] = []
        for some in np.moveaxis(rows.reshape(*lanes, -1, batches, size), -3, 0):
            batch = source.fetch(some)
            jax.block_until_ready(parts[-1:])  # Read one batch ahead, and no more.
            parts.append(program(*batch, variables, *extra))
        return jax.tree.map(lambda *leaves: xp.concatenate(leaves, axis=1)[:, :count], *parts)

    def _snapshots(self) -> dict[str, Snapshot]:
        """One for each run, so that it can go on beside any others."""
        self._check()
        own = {f"state.{i}": np.asarray(x) for i, x in enumerate(jax.tree.leaves(self._state))}
        own |= {f"curve.{name}": np.stack(points, 1) for name, points in self._curve.items()}
        own |= {"loss": self._loss, "faults": self._faults}
        algorithm = CONVOLUTIONS.index(self._convolutions)
        shared = {"step": np.array(self.step), "convolutions": np.array(algorithm)}
        return {
            name: shared | {key: np.asarray(values[lane]) for key, values in own.items()}
            for lane, name in enumerate(self._names)
        }

    def _restore(self, snapshot: Snapshot) -> None:
        """From the runs' snapshots, stacked."""
        self.step, self._loss = int(snapshot["step"][0]), snapshot["loss"]
        self._faults = snapshot["faults"]
        curves = {k: v for k, v in snapshot.items() if k.startswith("curve.")}
        self._curve = {k.removeprefix("curve."): list(v.swapaxes(0, 1)) for k, v in curves.items()}
        like, structure = jax.tree.flatten(self._state)
        # NumPy stores bfloat16 as raw bytes.
        typed = [snapshot[f"state.{i}"].view(leaf.dtype) for i, leaf in enumerate(like)]
        self._state = self._by_run(jax.tree.unflatten(structure, typed))

    def _by_run(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self._shared.mesh, BY_RUN))


def _name(plan: Plan, lane: Lane) -> str:
    """Tells a run from the others of its folder, which fixes the data and the recipe."""
    digest = hashlib.sha256(repr((plan.method.label, plan.shape.steps)).encode())
    for leaf in jax.tree.leaves(lane):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]


def _equally_far(snapshots: Iterable[Snapshot | None]) -> list[Any]:
    """The first of them, and those after it that are at the same step and train alike."""
    places = itertools.groupby(snapshots, lambda x: x and (int(x["step"]), int(x["convolutions"])))
    return list(next(places)[1])


def _padded(items: Sequence[Any], size: int) -> list[Any]:
    return [*items, *[items[-1]] * (size - len(items))]
