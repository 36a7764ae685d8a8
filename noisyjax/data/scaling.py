"""How stored rows are brought to the scale of a network's inputs."""

import numpy as np

from noisyjax.core.inputs import UNBOUNDED
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.streamed import Stored

_BOUND = 10.0  # Standard deviations. One wild cell must not swamp a batch.
_SCALING_CELLS = 2**24  # About so many values give the mean and the spread.
_LEAST_SPREAD = 1e-30  # A feature with no more is constant, and is only centred.


def input_scaling(x: Stored, standardise: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the centre [C] and the spread [C] of each channel or feature, and a bound.

    A network gets (x - centre) / spread, clipped to the bound. Without `standardise`, bytes are
    brought to the range from 0 to 1, and other values stay as they are.
    """
    channels = x.shape[-1]
    if not standardise:
        full_range = 255 if x.dtype == np.uint8 else 1
        return np.zeros(channels, np.float32), np.full(channels, full_range, np.float32), UNBOUNDED

    # A fixed random sample of the rows is enough, and the same for every run.
    row_count = max(_SCALING_CELLS // x[0].size, 2)
    rows = shuffled(seed=0, stream=Stream.HOLD_OUT, size=len(x))[:row_count]
    sample = x[rows].reshape(-1, channels)
    centre = sample.mean(0, dtype=np.float64)
    spread = sample.std(0, dtype=np.float64)
    spread = np.where(spread > _LEAST_SPREAD, spread, 1)
    return centre.astype(np.float32), spread.astype(np.float32), _BOUND
