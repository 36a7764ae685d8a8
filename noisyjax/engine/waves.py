"""Training runs side by side: `vmap` within a device, `shard_map` across devices."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from noisyjax.core import run as one
from noisyjax.core.inputs import Inputs
from noisyjax.core.run import Plan, Run, Score, Variables
from noisyjax.core.seeds import batch_positions
from noisyjax.engine import devices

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


class Engine:
    """Holds one job's inputs on its devices, and starts waves on them."""

    def __init__(self, inputs: Inputs, groups: Mapping[Plan, int], width: int | None) -> None:
        """`groups` counts the runs of each plan. `width`, runs per device, overrides the choice."""
        self._shape, self._width = np.shape(inputs.x)[1:], width
        largest = max(devices.run_bytes(plan, self._shape) for plan in groups)
        self.mesh = devices.choose_mesh(max(groups.values()), largest, width)
        self.inputs: Inputs = self.share(inputs)

    def share(self, arrays: Any) -> Any:
        """Puts arrays where all runs can read them."""
        return devices.replicate(self.mesh, arrays)

    def wave_size(self, plan: Plan, runs: int) -> int:
        """How many of a group's runs train at once, over all devices."""
        size = devices.run_bytes(plan, self._shape)
        return self.mesh.size * (self._width or devices.choose_width(self.mesh, runs, size))

    def start(self, plan: Plan, runs: Sequence[Run], size: int) -> "Wave":
        """A wave of `size` lanes, those beyond `runs` being padding."""
        return Wave(self.mesh, self.inputs, plan, runs, size)


class Wave:
    """Runs of one group that advance together. Lanes never touch: a NaN stays in its own."""

    def __init__(
        self, mesh: Mesh, inputs: Inputs, plan: Plan, runs: Sequence[Run], size: int
    ) -> None:
        self._mesh, self._inputs, self._plan, self._count = mesh, inputs, plan, len(runs)
        lanes = [*runs, *[runs[-1]] * (size - len(runs))]
        self._seeds = [int(run.seed) for run in lanes]
        self._runs: Run = self._spread(lanes)
        variables = batched(one.init_variables, (plan.network,), mesh, 1)(inputs, self._runs.seed)
        self._state: one.State = batched(one.init, (plan,), mesh, 0)(self._runs, variables)
        self.step = 0

    def advance(self, until: int, progress: Callable[[int], object]) -> np.ndarray:
        """Trains up to a step, telling `progress` of the run-steps done. Returns the mean loss."""
        setting = self._plan.setting
        train = batched(one.train, (self._plan,), self._mesh, 2, donate=(3,))
        chunk = min(max(_CHUNK_ROWS // setting.batch_size, 1), setting.steps)
        begin, losses = self.step, []
        for first in range(begin, until, chunk):
            rows = {
                seed: batch_positions(seed, setting.rows, setting.batch_size, first, chunk)
                for seed in set(self._seeds)
            }
            positions = self._spread([rows[seed] for seed in self._seeds])
            jax.block_until_ready(self._state)  # The last chunk ran while these were worked out.
            self.step = min(first + chunk, until)
            span = (np.int32(first), np.int32(self.step))
            self._state, loss = train(self._inputs, span, self._runs, self._state, positions)
            losses.append(loss)
            progress((self.step - first) * self._count)
        return np.sum(jax.device_get(losses), axis=0) / (until - begin)

    def complete(
        self, test: Inputs, labels: jax.Array, progress: Callable[[int], object]
    ) -> list[Outcome]:
        """Trains to the end, scoring at even intervals on the way."""
        plan, setting = self._plan, self._plan.setting
        score = batched(one.score, (plan.network, setting.batch_size), self._mesh, 2)
        stops = np.linspace(0, setting.steps, min(setting.training.evaluations, setting.steps) + 1)
        points: list[Point] = []
        for stop in stops[1:].round().astype(int):
            loss = self.advance(int(stop), progress)
            variables, _, (q, _) = self._state
            point = Point(np.full(len(loss), stop), loss, score(test, labels, variables, q), q)
            if setting.classes > _MAX_PATH_CLASSES:
                point = point._replace(q=None, score=point.score._replace(confusion=None))
            points.append(jax.tree.map(np.array, point))  # A copy: the state is donated next.
        curve = jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *points)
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

    def _spread(self, lanes: Sequence[Any]) -> Any:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *lanes)
        return jax.device_put(stacked, NamedSharding(self._mesh, _BY_RUN))

    def _split(self, tree: Any) -> list[Any]:
        host = jax.device_get(tree)
        return [jax.tree.map(lambda leaf, i=i: np.array(leaf[i]), host) for i in range(self._count)]
