"""Training runs side by side: `vmap` within a device, `shard_map` across devices."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from noisyjax.core import run as one
from noisyjax.core.inputs import Inputs
from noisyjax.core.run import Plan, Run, Score, Variables
from noisyjax.core.seeds import batch_positions
from noisyjax.engine import devices
from noisyjax.engine.checkpoints import Checkpoints, Snapshot

_BY_RUN = PartitionSpec(devices.RUNS)
_CHUNK_ROWS = 16_384  # Rows per run between two returns to Python, for progress and Ctrl-C.
_MAX_PATH_CLASSES = 100  # With more, a learning curve leaves out its matrices.


class Point(NamedTuple):
    """One point of a learning curve. In `Outcome` each field gains a leading axis of points."""

    step: np.ndarray  # [], the steps taken.
    loss: np.ndarray  # [], the mean training loss since the last point.
    score: Score
    q: Any  # [K, K]


class Outcome(NamedTuple):
    """What one run leaves behind, on the host."""

    curve: Point
    trained_q: Any  # [K, K], after the last step.
    q: Any  # [K, K], after the method's `finish`.


@functools.lru_cache(maxsize=32)
def batched(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    mesh: Mesh,
    shared: int,
    donate: tuple[int, ...] = (),
) -> Any:
    """Compiles `function(*static, *arrays)`, written for one run, for a wave.

    All runs see the same first `shared` arrays. The rest, and the results, lead with a run axis.
    """

    def wave(*arrays: Any) -> Any:
        axes = tuple(None if place < shared else 0 for place in range(len(arrays)))
        specs = tuple(PartitionSpec() if axis is None else _BY_RUN for axis in axes)
        on_device = jax.vmap(functools.partial(function, *static), axes)
        # check_vma would refuse loops whose carry starts as a constant. Runs never communicate.
        return jax.shard_map(
            on_device, mesh=mesh, in_specs=specs, out_specs=_BY_RUN, check_vma=False
        )(*arrays)

    wave.__name__ = function.__name__  # For profiles and compilation logs.
    return jax.jit(wave, donate_argnums=donate)


def _name(plan: Plan, lanes: Sequence[Run]) -> str:
    """Tells a wave from the others of its folder, which fixes the data and the recipe."""
    digest = hashlib.sha256(repr((plan.method, plan.setting.steps)).encode())
    for leaf in jax.tree.leaves(lanes):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]


class Wave:
    """Runs of one group that advance together. Lanes never touch: a NaN stays in its own."""

    def __init__(
        self,
        mesh: Mesh,
        inputs: Inputs,
        plan: Plan,
        runs: Sequence[Run],
        size: int,
        checkpoints: Checkpoints | None,
    ) -> None:
        self._mesh, self._inputs, self._plan, self._count = mesh, inputs, plan, len(runs)
        lanes = [*runs, *[runs[-1]] * (size - len(runs))]
        self._seeds = [int(run.seed) for run in lanes]
        self._runs: Run = self._spread(lanes)
        variables = batched(one.init_variables, (plan.network,), mesh, 1)(inputs, self._runs.seed)
        self._state: one.State = batched(one.init, (plan,), mesh, 0)(self._runs, variables)
        self.step, self._shown = 0, 0
        self._loss = np.zeros(size)  # Summed since the last point of the curve.
        self._points: list[Point] = []
        self._checkpoints, self._name = checkpoints, _name(plan, lanes) if checkpoints else ""
        if checkpoints and (snapshot := checkpoints.latest(self._name)):
            self._restore(snapshot)

    def advance(self, until: int, progress: Callable[[int], object]) -> None:
        """Trains up to a step, telling `progress` of the run-steps done."""
        setting = self._plan.setting
        train = batched(one.train, (self._plan,), self._mesh, 2, donate=(3,))
        chunk = min(max(_CHUNK_ROWS // setting.batch_size, 1), setting.steps)

        def positions(first: int) -> jax.Array:
            rows = {
                seed: batch_positions(seed, setting.rows, setting.batch_size, first, chunk)
                for seed in set(self._seeds)
            }
            return self._spread([rows[seed] for seed in self._seeds])

        ahead = positions(self.step)
        while self.step < until:
            if self._checkpoints:
                self._checkpoints.offer(self._name, self.step, self._snapshot)
            last = min(self.step + chunk, until)
            span = (np.int32(self.step), np.int32(last))
            self._state, loss = train(self._inputs, span, self._runs, self._state, ahead)
            ahead = positions(last) if last < until else ahead  # While the chunk runs.
            self._loss, self.step = self._loss + np.asarray(loss), last
            progress((self.step - self._shown) * self._count)
            self._shown = self.step

    def complete(
        self, test: Inputs, labels: jax.Array, progress: Callable[[int], object]
    ) -> list[Outcome]:
        """Trains to the end, scoring at even intervals on the way."""
        plan, setting = self._plan, self._plan.setting
        score = batched(one.score, (plan.network, setting.batch_size), self._mesh, 2)
        stops = np.linspace(0, setting.steps, min(setting.training.evaluations, setting.steps) + 1)
        for begin, stop in itertools.pairwise(stops.round().astype(int)[len(self._points) :]):
            self.advance(int(stop), progress)
            variables, _, (q, _) = self._state
            loss, self._loss = self._loss / (stop - begin), np.zeros_like(self._loss)
            point = Point(np.full(len(q), stop), loss, score(test, labels, variables, q), q)
            self._points.append(
                jax.tree.map(np.array, self._trimmed(point))
            )  # The state is donated.
        curve = jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *self._points)
        final = batched(one.finish, (plan,), self._mesh, 1)(self._inputs, self._runs, self._state)
        return self._split(Outcome(curve, self._state.belief.q, final))

    def predict(self, inputs: Inputs, summary: Callable[[jax.Array], Any]) -> list[Any]:
        """For each run, `summary` of its probabilities [B, K], over all rows of `inputs`."""
        static = (self._plan.network, self._plan.setting.batch_size, summary)
        predict = batched(one.summarise, static, self._mesh, 1)
        return self._split(predict(inputs, self._state.variables))

    def probabilities(self, rows: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each run, its probabilities [len(rows), K] on its own rows, equally many in all."""
        static = (self._plan.network, self._plan.setting.batch_size)
        lanes = self._spread([*rows, *[rows[-1]] * (len(self._seeds) - len(rows))])
        predict = batched(one.predict, static, self._mesh, 1)
        return self._split(predict(self._inputs, self._state.variables, lanes))

    def variables(self) -> list[Variables]:
        """Each run's network, on the host."""
        return self._split(self._state.variables)

    def _trimmed(self, point: Point) -> Point:
        if self._plan.setting.classes <= _MAX_PATH_CLASSES:
            return point
        return point._replace(q=None, score=point.score._replace(confusion=None))

    def _snapshot(self) -> Snapshot:
        leaves = jax.tree.leaves((self.step, self._loss, self._state, self._points))
        arrays = {str(place): np.asarray(leaf) for place, leaf in enumerate(leaves)}
        return arrays | {"points": np.array(len(self._points))}

    def _restore(self, snapshot: Snapshot) -> None:
        blank: Any = 0
        points = [self._trimmed(Point(blank, blank, Score(*[blank] * 4), blank))]
        layout: Any = jax.tree.structure((0, 0, self._state, points * int(snapshot["points"])))
        leaves = [snapshot[str(place)] for place in range(layout.num_leaves)]
        step, self._loss, state, self._points = layout.unflatten(leaves)
        self.step = int(step)
        self._state = jax.device_put(state, NamedSharding(self._mesh, _BY_RUN))

    def _spread(self, lanes: Sequence[Any]) -> Any:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *lanes)
        return jax.device_put(stacked, NamedSharding(self._mesh, _BY_RUN))

    def _split(self, tree: Any) -> list[Any]:
        host = jax.device_get(tree)
        return [jax.tree.map(lambda leaf, i=i: np.array(leaf[i]), host) for i in range(self._count)]
