"""A wave: runs of one group that train side by side. Lanes never touch, so a NaN stays in one."""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from noisyjax.core.inputs import Inputs
from noisyjax.devices import is_cpu, put
from noisyjax.models.network import (
    CONVOLUTIONS,
    Network,
    Variables,
    variables_of_members,
)
from noisyjax.training import hooks
from noisyjax.training.batches import batch_positions
from noisyjax.training.engine import faults
from noisyjax.training.engine.chunks import Report
from noisyjax.training.engine.convolutions import choose_convolutions
from noisyjax.training.engine.feed import BatchSource
from noisyjax.training.engine.lowered import Cache
from noisyjax.training.engine.predictor import Predictor
from noisyjax.training.engine.programs import (
    BY_RUN,
    batched,
    batched_training,
    batched_weights,
    lanes_per_block,
)
from noisyjax.training.engine.sizing import has_fixed_chunks, steps_per_chunk
from noisyjax.training.plan import BatchIndices, Lane, Plan, State
from noisyjax.training.step import init_state

Snapshot = dict[str, np.ndarray]  # All that one unfinished run needs in order to go on.
Item = TypeVar("Item")


class Split(NamedTuple):
    """The test rows."""

    source: BatchSource
    labels: np.ndarray  # [N]


class Resources(NamedTuple):
    """What all waves of a job share."""

    mesh: Mesh
    train: BatchSource
    test: Split | None
    cache: Cache | None


class _Chunk(NamedTuple):
    """Steps that were sent to the devices, with all that it takes to replay them."""

    steps: range
    state_before: State
    inputs: Inputs
    indices: BatchIndices
    report: Report


class Wave:
    """The state of some runs on the devices, and the means to advance it.

    Attributes:
        count: The number of real runs. Any further lanes are padding, whose values mean nothing.
        step: How many steps have been taken.
        state: The `State` of all lanes. Each of its arrays leads with the run axis.
        curve: For each name, a list with an array [R, ...] for each evaluation so far.
        faults: [R, 2], as described in `faults.py`.
        weights_finite: [R] bool, after the latest chunk.
    """

    def __init__(
        self,
        resources: Resources,
        plan: Plan,
        lanes: Sequence[Lane],
        size: int,
        snapshots: Sequence[Snapshot] = (),
    ) -> None:
        """Starts a wave of `size` lanes, or resumes it from a snapshot of each run at one step."""
        mesh = resources.mesh
        self.resources = resources
        self.count = len(lanes)
        self.lanes = padded(lanes, size)
        self._stacked_lanes: Lane = self._to_devices(stacked(self.lanes))
        self._on_accelerator = not is_cpu(mesh.devices.flat[0])
        self._block_size = lanes_per_block(self.lanes, mesh)  # A block's lanes share their batches.

        resumed_with = None
        if snapshots:  # They all name the same algorithm, by its place in `CONVOLUTIONS`.
            resumed_with = CONVOLUTIONS[snapshots[0]["convolutions"]]
        self._convolutions = choose_convolutions(plan, mesh, size, resumed_with)
        self.plan = plan.with_convolutions(self._convolutions)
        self._traced_plan = self.plan.as_traced()  # Without the settings that no program reads.
        self._has_fixed_chunks = has_fixed_chunks(plan, mesh)
        self._chunk_length = steps_per_chunk(plan, mesh)

        self.step = 0
        self.state: State = self.call(init_state, self._first_weights(plan))
        self.curve: dict[str, list[np.ndarray]] = {}
        self.faults = faults.no_faults(size)
        self.weights_finite = np.ones(size, bool)
        self._loss_since_evaluation = np.zeros(size)
        self._unchecked: collections.deque[_Chunk] = collections.deque()
        if snapshots:
            snapshot_of_each_lane = padded(snapshots, size)
            self._restore(stacked(snapshot_of_each_lane))

    def train_until(self, stop: int) -> Iterator[int]:
        """Trains up to step `stop`. Before it sends each chunk, it yields that chunk's first step.

        While the devices work on one chunk, the host fetches the rows of the next. An accelerator
        is even sent the next chunk before the last one is checked, so that it is never idle.
        """
        batch_rows = len(self.lanes) * self.plan.sizes.batch_size
        if self.plan.reads_clean:
            batch_rows *= 2  # Each step also reads a batch of trusted rows.
        full_length = self.resources.train.batches_at_once(batch_rows, self._chunk_length)

        while self.step < stop:
            epoch_end = self._next_epoch_end()  # The last step, if the method has no `after_epoch`.
            chunk_end = min(self.step + full_length, stop, epoch_end)
            steps = range(self.step, chunk_end)
            batch_count = full_length  # The program takes so many, even if it stops sooner.
            if self._has_fixed_chunks and len(steps) < full_length:
                # Take a single step, since each length of chunk would be a program of its own.
                steps = steps[:1]
                batch_count = 1
            inputs, indices = self._fetch(steps.start, batch_count)
            self._check_chunks(leaving=1 if self._on_accelerator else 0)
            yield self.step

            state, report = self._train(steps, self.state, inputs, indices)
            self._unchecked.append(_Chunk(steps, self.state, inputs, indices, report))
            self.state = state
            self.step = steps.stop
            is_finished = self.step >= self.plan.sizes.steps
            if self.step == epoch_end and not is_finished:
                self.state = self.call(hooks.after_epoch, self.state, self.training_logits())
        self._check_chunks()

    def evaluation_steps(self) -> list[int]:
        """Spreads the evaluations evenly over the run, and returns the steps yet to come."""
        steps = self.plan.sizes.steps
        count = min(self.plan.training.evaluations, steps)
        boundaries = np.linspace(0, steps, count + 1).round().astype(int)
        stops = boundaries[1:]  # There is no evaluation at step 0.
        evaluations_done = len(self.curve.get("step", []))
        return stops[evaluations_done:].tolist()

    def add_point(self, scores: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Adds the step, the mean loss and these scores to the curve. Returns that point."""
        previous_step = 0
        if self.curve:
            steps_by_run = self.curve["step"][-1]
            previous_step = steps_by_run[0]  # All runs of a wave are at the same step.
        point = {
            "train_loss": self._loss_since_evaluation / (self.step - previous_step),
            "step": np.full(len(self.lanes), self.step),
            **scores,
        }
        self._loss_since_evaluation = np.zeros(len(self.lanes))
        for name, values in point.items():
            self.curve.setdefault(name, []).append(values)
        return point

    def call(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Returns `function(plan, lane, *arrays)` of every run. The arrays lead with a run axis."""
        program = batched(function, (self._traced_plan,), self.resources.mesh, shared=0)
        return program(self._stacked_lanes, *arrays)

    def scored_variables(self) -> Variables:
        """Returns the variables to score and save."""
        if self.plan.method.overrides("scored_weights"):
            return self.call(hooks.scored_variables, self.state)
        return self.state.variables

    def transition_matrix(self) -> Array | None:
        """Returns each run's current Q [R, K, K], or None if the method has none."""
        if not self.plan.method.overrides("transition_matrix"):
            return None
        return self.call(hooks.transition_matrix, self.state)

    def training_logits(self) -> Array:
        """Returns the logits [R, E, M, K] of each run's own rows, under its trained weights."""
        rows = np.stack([lane.rows for lane in self.lanes])
        logits = []
        for variables in variables_of_members(self.plan.network, self.state.variables):
            predictor = self.predictor(self.plan.member, variables, self.resources.train)
            logits.append(predictor.logits(rows))
        return jnp.stack(logits, axis=1)

    def predictor(
        self,
        network: Network,
        variables: Variables,
        source: BatchSource,
        *,
        same_rows: bool = False,
    ) -> Predictor:
        """Returns a predictor for the source. Give `same_rows` if all runs ask for equal rows."""
        # Each value of `same_rows` compiles its own program. For a lone run, True always serves.
        is_lone_run = len(self.lanes) == 1
        return Predictor(
            mesh=self.resources.mesh,
            network=network,
            variables=variables,
            sizes=self.plan.sizes,
            source=source,
            same_rows=same_rows or is_lone_run,
        )

    def snapshots(self) -> list[Snapshot]:
        """Returns a snapshot of each run, from which it can go on beside any other runs."""
        self._check_chunks()
        by_run = {}
        for number, leaf in enumerate(jax.tree.leaves(self.state)):
            by_run[f"state.{number}"] = np.asarray(leaf)
        for name, points in self.curve.items():
            by_run[f"curve.{name}"] = np.stack(points, axis=1)
        by_run["loss"] = self._loss_since_evaluation
        by_run["faults"] = self.faults
        by_run["step"] = np.full(len(self.lanes), self.step)
        by_run["convolutions"] = np.full(len(self.lanes), CONVOLUTIONS.index(self._convolutions))
        return [of_lane(by_run, lane) for lane in range(self.count)]

    def _restore(self, snapshots: Snapshot) -> None:
        """Takes over the runs' snapshots, whose arrays have been stacked along a run axis."""
        self.step = int(snapshots["step"][0])
        self._loss_since_evaluation = snapshots["loss"]
        self.faults = snapshots["faults"]
        for key, values in snapshots.items():
            if key.startswith("curve."):
                by_point = values.swapaxes(0, 1)  # [points, R, ...]
                self.curve[key.removeprefix("curve.")] = list(by_point)
        fresh_leaves, structure = jax.tree.flatten(self.state)
        leaves = [
            snapshots[f"state.{number}"].view(fresh.dtype)  # NumPy stores bfloat16 as raw bytes.
            for number, fresh in enumerate(fresh_leaves)
        ]
        self.state = self._to_devices(jax.tree.unflatten(structure, leaves))

    def _first_weights(self, plan: Plan) -> Variables:
        name = None  # The program's name in the cache. A user's module gets none, so is not cached.
        if plan.built_in_model is not None:
            name = f"{plan.built_in_model} {plan.sizes.classes} {plan.method.networks}"
        program = batched_weights(plan.network, name, self.resources.mesh, self.resources.cache)
        # One row is enough to initialise a network, and one program then serves data of any size.
        return program(self.resources.train.first_row(), self._stacked_lanes.seed)

    def _next_epoch_end(self) -> int:
        """Returns the step after which the method's `after_epoch` is due, or else the last step."""
        sizes = self.plan.sizes
        if not self.plan.method.overrides("after_epoch"):
            return sizes.steps
        epochs_done = self.step * sizes.batch_size // sizes.rows
        rows_seen_at_end = (epochs_done + 1) * sizes.rows
        return math.ceil(rows_seen_at_end / sizes.batch_size)

    def _fetch(self, first_step: int, steps: int) -> tuple[Inputs, BatchIndices]:
        """Returns the inputs of so many steps, and the indices [R, S, B] of their batches."""
        sizes = self.plan.sizes

        @functools.cache  # Many lanes have the same seed.
        def positions_for(seed: int, rows: int) -> np.ndarray:
            return batch_positions(seed, rows, sizes.batch_size, first_step, steps)

        positions = np.stack([positions_for(int(lane.seed), sizes.rows) for lane in self.lanes])
        if not self.plan.reads_clean:
            inputs, places = self.resources.train.fetch(self._rows_at(positions))
            return inputs, self._to_devices(BatchIndices(positions, places))

        # Each step also reads a clean batch, which is drawn from the lane's trusted rows alone.
        clean_positions = np.empty_like(positions)
        for number, lane in enumerate(self.lanes):
            trusted_positions = np.flatnonzero(lane.trusted)
            among_trusted = positions_for(int(lane.seed), len(trusted_positions))  # [S, B]
            clean_positions[number] = trusted_positions[among_trusted]
        both_rows = np.stack([self._rows_at(positions), self._rows_at(clean_positions)])
        inputs, (places, clean_places) = self.resources.train.fetch(both_rows)
        clean = BatchIndices(clean_positions, clean_places)
        return inputs, self._to_devices(BatchIndices(positions, places, clean))

    def _rows_at(self, positions: np.ndarray) -> np.ndarray:
        """Returns the rows of the data that stand at each lane's positions [R, S, B]."""
        return np.stack([lane.rows[positions[number]] for number, lane in enumerate(self.lanes)])

    def _train(
        self, steps: range, state: State, inputs: Inputs, indices: BatchIndices
    ) -> tuple[State, Report]:
        """Sends one chunk to the devices, and returns without waiting for it."""
        program = batched_training(
            self._traced_plan,
            self.resources.mesh,
            block_size=self._block_size,
            fixed_length=self._has_fixed_chunks,
            cache=self.resources.cache,
        )
        end_steps = np.full(len(self.lanes), steps.stop, np.int32)
        end_steps[self.count :] = steps.start  # The padding need not train.
        first_step = np.int32(steps.start)
        return program(inputs, first_step, end_steps, self._stacked_lanes, state, indices)

    def _check_chunks(self, leaving: int = 0) -> None:
        """Waits for the chunks under way, except the latest `leaving`, and notes any faults."""
        while len(self._unchecked) > leaving:
            chunk = self._unchecked.popleft()
            report = jax.device_get(chunk.report)
            self._loss_since_evaluation = self._loss_since_evaluation + report.loss
            self.weights_finite = report.weights_finite
            is_faulty = faults.newly_faulty(self.faults, report)
            if is_faulty.any():
                self._replay(chunk, is_faulty)

    def _replay(self, chunk: _Chunk, is_faulty: np.ndarray) -> None:
        """Repeats a chunk step by step, and records where each run of the mask [R] failed."""
        # All runs share this program's first two arguments: the inputs and the step.
        gradient_program = batched(
            faults.gradient_is_finite, (self._traced_plan,), self.resources.mesh, shared=2
        )
        self.faults = self.faults.copy()
        left_to_find = is_faulty
        state = chunk.state_before
        for step in chunk.steps:
            indices = self._starting_at(chunk.indices, step - chunk.steps.start)
            next_state, report = self._train(range(step, step + 1), state, chunk.inputs, indices)
            report = jax.device_get(report)
            fails_here = left_to_find & faults.newly_faulty(self.faults, report)
            if fails_here.any():
                arguments = (chunk.inputs, np.int32(step), self._stacked_lanes, state, indices)
                check_gradients = functools.partial(gradient_program, *arguments)
                failed_values = faults.value_that_failed(report, fails_here, check_gradients)
                # A run's fault is its step, and the value that failed.
                self.faults[fails_here, 0] = step
                self.faults[fails_here, 1] = failed_values[fails_here]
                left_to_find = left_to_find & ~fails_here
            if not left_to_find.any():
                return
            state = next_state

    def _starting_at(self, indices: BatchIndices, batch: int) -> BatchIndices:
        """Returns a chunk's indices with this batch first, in a shape that is already compiled."""

        def moved_to_front(array: Array) -> np.ndarray:
            rolled = np.roll(array, -batch, axis=1)  # [R, S, B]
            # Fixed chunks have a program for a single step. Others take a whole chunk's indices.
            return rolled[:, :1] if self._has_fixed_chunks else rolled

        return self._to_devices(jax.tree.map(moved_to_front, indices))

    def _to_devices(self, tree: Any) -> Any:
        """Gives each device its own runs' part of arrays that lead with the run axis."""
        return put(self.resources.mesh, tree, BY_RUN)


def padded(items: Sequence[Item], size: int) -> list[Item]:
    """Repeats the last item until there are `size` items."""
    return list(items) + [items[-1]] * (size - len(items))


def stacked(trees: Sequence[Any]) -> Any:
    """Joins the trees of several runs into one, whose arrays lead with a run axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def of_lane(tree: Any, lane: int) -> Any:
    """Returns a copy of one run's part of a tree whose arrays lead with a run axis."""
    return jax.tree.map(lambda leaf: np.array(leaf[lane]), tree)
