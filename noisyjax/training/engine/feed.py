"""Getting rows to the devices: all of them once or, if they stay on disk, as they are needed."""

import math

import numpy as np
from jax.sharding import Mesh

from noisyjax import devices
from noisyjax.core.inputs import Inputs
from noisyjax.data.streamed import Streamed
from noisyjax.training.engine.sizing import holds

_CHUNK_BYTES = 2**25


class BatchSource:
    """One split's inputs, which all runs share."""

    def __init__(self, mesh: Mesh, inputs: Inputs) -> None:
        self._mesh, self._x = mesh, inputs.x
        self._streams = isinstance(inputs.x, Streamed) and not holds(mesh, inputs.x.nbytes)
        self._inputs: Inputs = devices.replicate(
            mesh, inputs._replace(x=None if self._streams else inputs.x[:])
        )

    def most_batches(self, rows: int, wanted: int) -> int:
        """How many batches of so many rows to fetch at once."""
        if not self._streams:
            return wanted
        return max(min(_CHUNK_BYTES * len(self._x) // (self._x.nbytes * rows), wanted), 1)

    def fetch(self, rows: np.ndarray) -> tuple[Inputs, np.ndarray]:
        """Inputs on the devices that hold these rows, and where in them each row is."""
        if not self._streams:
            return self._inputs, rows.astype(np.int32)
        distinct, places = np.unique(rows, return_inverse=True)
        # The chunk's shape follows that of `rows` alone, so that one program serves every chunk.
        chunk = devices.aligned((math.prod(rows.shape), *self._x.shape[1:]), self._x.dtype)
        chunk[: len(distinct)] = self._x[distinct]
        inputs = self._inputs._replace(x=devices.replicate(self._mesh, chunk))
        return inputs, places.astype(np.int32)
