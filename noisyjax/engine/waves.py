"""Training runs side by side: `vmap` within a device, `shard_map` across devices."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from noisyjax.core import run as one
from noisyjax.core.run import MAX_REFIT_CELLS, Picks, Plan, Run, Score, Variables
from noisyjax.core.seeds import batch_positions
from noisyjax.engine import devices
from noisyjax.engine.checkpoints import Checkpoints, Snapshot
from noisyjax.engine.feed import Feed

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
        feed: Feed,
        plan: Plan,
        runs: Sequence[Run],
        size: int,
        checkpoints: Checkpoints | None,
    ) -> None:
        self._mesh, self._feed, self._plan, self._count = mesh, feed, plan, len(runs)
        lanes = [*runs, *[runs[-1]] * (size - len(runs))]
        self._lanes = lanes
        self._runs: Run = self._by_run(jax.tree.map(lambda *leaves: np.stack(leaves), *lanes))
        inputs, _ = feed.fetch(np.zeros(1, int))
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
        chunk = self._feed.most_batches(len(self._lanes) * setting.batch_size, chunk)

        def fetch(first: int) -> tuple[Any, Picks]:
            by_seed = {
                seed: batch_positions(seed, setting.rows, setting.batch_size, first, chunk)
                for seed in {int(run.seed) for run in self._lanes}
            }
            positions = np.stack([by_seed[int(run.seed)] for run in self._lanes])
            rows = np.stack([run.rows[by_seed[int(run.seed)]] for run in self._lanes])
            inputs, places = self._feed.fetch(rows)
            return inputs, self._by_run(Picks(positions, places))

        inputs, picks = fetch(self.step)
        while self.step < until:
            if self._checkpoints:
                self._checkpoints.offer(self._name, self.step, self._snapshot)
            last = min(self.step + chunk, until)
            span = (np.int32(self.step), np.int32(last))
            self._state, loss = train(inputs, span, self._runs, self._state, picks)
            if last < until:
                inputs, picks = fetch(last)  # While the chunk runs.
            self._loss, self.step = self._loss + np.asarray(loss), last
            progress((self.step - self._shown) * self._count)
            self._shown = self.step

    def complete(
        self, test: Feed, labels: jax.Array, progress: Callable[[int], object]
    ) -> list[Outcome]:
        """Trains to the end, scoring at even intervals on the way."""
        method, setting = self._plan.method, self._plan.setting
        score = batched(one.score, (setting.classes,), self._mesh, 1)
        stops = np.linspace(0, setting.steps, min(setting.training.evaluations, setting.steps) + 1)
        for begin, stop in itertools.pairwise(stops.round().astype(int)[len(self._points) :]):
            self.advance(int(stop), progress)
            q = self._state.belief.q
            loss, self._loss = self._loss / (stop - begin), np.zeros_like(self._loss)
            verdicts = self._predict(test, np.arange(len(test)), one.verdicts, q)
            point = self._trimmed(Point(np.full(len(q), stop), loss, score(labels, *verdicts), q))
            self._points.append(jax.tree.map(np.array, point))  # A copy: the state is donated.
        curve = jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *self._points)
        final = self._state.belief.q
        if method.refits_q:
            rows = np.stack([run.rows[: MAX_REFIT_CELLS // setting.classes] for run in self._lanes])
            p = self._predict(self._feed, rows, one.whole)
            final = batched(one.finish, (method,), self._mesh, 0)(self._runs, self._state.belief, p)
        return self._split(Outcome(curve, self._state.belief.q, final))

    def predict(self, feed: Feed, summary: Callable[[jax.Array], Any]) -> list[Any]:
        """For each run, `summary` of its probabilities [B, K], over all rows of `feed`."""
        return self._split(self._predict(feed, np.arange(len(feed)), summary))

    def probabilities(self, rows: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each run, its probabilities [len(rows), K] on its own rows, equally many in all."""
        lanes = np.stack([*rows, *[rows[-1]] * (len(self._lanes) - len(rows))])
        return self._split(self._predict(self._feed, lanes, one.whole))

    def variables(self) -> list[Variables]:
        """Each run's network, on the host."""
        return self._split(self._state.variables)

    def _predict(self, feed: Feed, rows: np.ndarray, summary: Hashable, *extra: Any) -> Any:
        """Arrays [R, n, ...] on the host, for rows [n] that all lanes share, or for [R, n]."""
        *lanes, count = rows.shape
        size = self._plan.setting.batch_size
        batches = feed.most_batches(size * math.prod(lanes), math.ceil(count / size))
        rows = np.pad(rows, [(0, 0)] * len(lanes) + [(0, -count % (batches * size))])
        predict = batched(one.predict, (self._plan.network, summary), self._mesh, 2 - len(lanes))
        parts: list[Any] = []
        for some in np.moveaxis(rows.reshape(*lanes, -1, batches, size), -3, 0):
            parcel = feed.fetch(some)
            jax.block_until_ready(parts[-1:])  # Read one parcel ahead, and no more.
            parts.append(predict(*parcel, self._state.variables, *extra))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1)[:, :count], *parts)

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
        self._state = self._by_run(state)

    def _by_run(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self._mesh, _BY_RUN))

    def _split(self, tree: Any) -> list[Any]:
        host = jax.device_get(tree)
        return [jax.tree.map(lambda leaf, i=i: np.array(leaf[i]), host) for i in range(self._count)]
