"""How stored rows are brought to the scale of a network's inputs."""

import numpy as np

from noisyjax.core.inputs import UNBOUNDED
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.streamed import Stored

_BOUND = 10.0  # Standard deviations. One wild cell must not swamp a batch.
_SCALING_CELLS = 2**24  # About so many values give the mean and the spread.


def input_scaling(x: Stored, standardise: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """The centre and the spread of each channel or feature, and the bound on scaled values."""
    if not standardise:
        ones = np.ones(x.shape[-1], np.float32)
        return 0 * ones, 255 * ones if x.dtype == np.uint8 else ones, UNBOUNDED
    some = x[shuffled(0, Stream.HOLD_OUT, len(x))[: max(_SCALING_CELLS // x[0].size, 2)]]
    values = some.reshape(-1, x.shape[-1])
    centre, spread = values.mean(0, dtype=np.float64), values.std(0, dtype=np.float64)
    return centre.astype(np.float32), np.where(spread > 1e-30, spread, 1).astype(np.float32), _BOUND
