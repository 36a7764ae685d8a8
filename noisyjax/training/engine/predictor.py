"""Predicting rows for all runs of a wave, in parts of one size, so that one program serves."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from noisyjax.compiling import repays_search
from noisyjax.devices import put
from noisyjax.methods.base import RunInfo
from noisyjax.models.network import Network, Variables, batches_per_call, predict
from noisyjax.training.engine.feed import BatchSource
from noisyjax.training.engine.programs import BY_RUN, batched


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Predictor:
    """The networks of R runs at one step, on the N rows of one split. It is asked for rows [R, n].

    Attributes:
        mesh: The devices.
        network: The runs' network.
        variables: Its arrays, which lead with the run axis.
        sizes: The batch size and the number of classes, which all runs share.
        source: The split's inputs.
        same_rows: Whether all runs ask for the same rows, which are then fetched only once.
        known: If given, the logits [R, N, K] are kept in it, and no row is predicted twice. It
            has NaN for the rows that have not been predicted, so a diverged run's are never known.
    """

    mesh: Mesh
    network: Network
    variables: Variables
    sizes: RunInfo
    source: BatchSource
    same_rows: bool
    known: np.ndarray | None = None

    def remembering(self) -> "Predictor":
        """Returns a copy that keeps its logits."""
        runs = len(jax.tree.leaves(self.variables)[0])
        shape = (runs, self.source.row_count, self.sizes.classes)
        return dataclasses.replace(self, known=np.full(shape, np.nan, np.float32))

    def logits(self, rows: np.ndarray) -> Array:
        """Returns the logits [R, n, K], on the devices."""
        with_padding = jnp.concatenate(list(self._logits_in_parts(rows)), axis=1)
        return with_padding[:, : rows.shape[1]]

    def summarise(self, rows: np.ndarray, summary: Callable[..., Any], *extra: Any) -> Any:
        """Returns each run's `summary(logits, *extra)`, as NumPy arrays [R, n, ...].

        `summary` is a function of one run. The arrays of `extra` lead with a run axis.
        """
        summary_of_all_runs = batched(summary, (), self.mesh, shared=0)
        parts = [summary_of_all_runs(logits, *extra) for logits in self._logits_in_parts(rows)]

        def join_without_padding(*arrays: Array) -> np.ndarray:
            return np.concatenate(arrays, axis=1)[:, : rows.shape[1]]

        return jax.tree.map(join_without_padding, *parts)

    def remember(self, rows_by_run: Sequence[np.ndarray]) -> None:
        """Predicts those of each run's rows that `known` lacks, and stores their logits there."""
        assert self.known is not None
        new_by_run = []
        for known, rows in zip(self.known, rows_by_run, strict=True):
            is_new = np.isnan(known[rows, 0])  # An unknown row has NaN for every class.
            new_by_run.append(rows[is_new])
        longest = max(len(rows) for rows in new_by_run)
        if longest == 0:
            return
        new_rows = _padded_rows(new_by_run, longest)
        parts = list(self._predicted_parts(new_rows))
        logits = np.concatenate(parts, axis=1)  # [R, n with padding, K]
        for run, rows in enumerate(new_by_run):
            self.known[run, rows] = logits[run, : len(rows)]

    def _logits_in_parts(self, rows: np.ndarray) -> Iterator[Array]:
        """Yields the logits [R, part, K] of equal parts of the rows. The last part is padded."""
        if self.known is None:
            yield from self._predicted_parts(rows)
            return
        self.remember(list(rows))
        for part, _ in self._parts(rows):
            # For each run, this is `known[run, part[run]]`.
            logits = np.take_along_axis(self.known, part[..., None], axis=1)
            yield put(self.mesh, logits, BY_RUN)

    def _predicted_parts(self, rows: np.ndarray) -> Iterator[Array]:
        """Runs the networks on equal parts of the rows, and yields the logits [R, part, K]."""
        batch_size = self.sizes.batch_size
        # The program takes (inputs, real_batches, places, variables). All runs share the first two
        # arguments. If they ask for the same rows, they share the third too.
        shared_arguments = 3 if self.same_rows else 2
        with_search = repays_search(self.mesh, self.sizes.steps)
        program = batched(predict, (self.network,), self.mesh, shared_arguments, with_search)
        logits = None
        for part, real_count in self._parts(rows):
            batches = part.reshape(len(part), -1, batch_size)  # [R, S, B]
            if self.same_rows:
                batches = batches[0]  # [S, B]. The first run's rows serve all runs.
            inputs, places = self.source.fetch(batches)
            # Wait for the previous part, so that the host reads no more than one part ahead.
            jax.block_until_ready(logits)
            real_batches = np.int32(math.ceil(real_count / batch_size))
            logits = program(inputs, real_batches, places, self.variables)
            yield logits

    def _parts(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Yields each padded part [R, part] of the rows, and its length without the padding."""
        batch_size = self.sizes.batch_size
        runs, rows_per_run = rows.shape
        fetched_per_batch = batch_size if self.same_rows else batch_size * runs
        wanted_batches = batches_per_call(batch_size, self.sizes.classes)
        part_size = batch_size * self.source.batches_at_once(fetched_per_batch, wanted_batches)
        for start in range(0, rows_per_run, part_size):
            real_rows = rows[:, start : start + part_size]
            yield _padded_rows(list(real_rows), part_size), real_rows.shape[1]


def _padded_rows(rows_by_run: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Returns the runs' rows as [R, length]. Row 0 serves as padding."""
    return np.stack([np.pad(rows, (0, length - len(rows))) for rows in rows_by_run])
