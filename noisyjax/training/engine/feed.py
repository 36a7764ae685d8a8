"""Getting rows to the devices: all of them once or, if there is no room, as they are needed."""

import math

import numpy as np
from jax.sharding import Mesh

from noisyjax import devices
from noisyjax.core.inputs import Inputs
from noisyjax.training.engine.sizing import must_stream

_CHUNK_BYTES = 2**25  # The most that is streamed at once.


class BatchSource:
    """The inputs of one split, which all runs share.

    `Inputs.x` is an array, or a stand-in for one that reads its rows when it is indexed.
    """

    def __init__(self, mesh: Mesh, inputs: Inputs) -> None:
        self._mesh = mesh
        self._x = inputs.x
        self.row_count = len(inputs.x)
        is_on_disk = not isinstance(inputs.x, np.ndarray)
        self._streams = must_stream(mesh, inputs.x.nbytes, is_on_disk)
        resident_rows = None if self._streams else inputs.x[:]  # Loads rows that are on disk.
        self._inputs: Inputs = devices.replicate(mesh, inputs._replace(x=resident_rows))

    def batches_at_once(self, batch_rows: int, wanted: int) -> int:
        """Returns how many batches of so many rows to fetch at once, up to the number wanted."""
        if not self._streams:
            return wanted
        batch_bytes = batch_rows * self._x.nbytes // self.row_count
        batches_that_fit = _CHUNK_BYTES // batch_bytes
        return max(min(batches_that_fit, wanted), 1)

    def first_row(self) -> Inputs:
        """Returns inputs on the devices that hold only the first row."""
        return self._inputs._replace(x=devices.replicate(self._mesh, self._x[:1]))

    def fetch(self, rows: np.ndarray) -> tuple[Inputs, np.ndarray]:
        """Returns inputs on the devices that hold these rows, and each row's place in them."""
        if not self._streams:
            return self._inputs, rows.astype(np.int32)
        distinct_rows, places = np.unique(rows, return_inverse=True)
        # The chunk has room for all of `rows`, however many repeat. So its shape does not vary, and
        # one program serves every chunk.
        chunk_shape = (math.prod(rows.shape), *self._x.shape[1:])
        chunk = devices.aligned(chunk_shape, self._x.dtype)  # As `np.empty`, but CPUs can share it.
        chunk[: len(distinct_rows)] = self._x[distinct_rows]
        inputs = self._inputs._replace(x=devices.replicate(self._mesh, chunk))
        return inputs, places.astype(np.int32)
