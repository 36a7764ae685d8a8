"""What embeddings say without labels: which images are near copies, and which are like no other."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy  # Its submodules load on first use, which keeps start-up short.
from jax import Array

from noisyjax.data.dataset import Dataset
from noisyjax.data.labels.encoding import UNLABELLED

_NEIGHBOURS = 10
_BLOCK_CELLS = 2**24
# Distances are one minus the cosine of centred embeddings. A copy is close, and also far closer
# than the farthest neighbour, so that a collection of similar pictures is not all copies.
_CLOSE, _CLOSER = 0.2, 0.4
_MOST_COPIES = 0.05  # Of the rows. A larger cluster is a kind of picture.
_OUTLYING = 3.0


class Duplicates(NamedTuple):
    """Arrays over the N training rows."""

    groups: np.ndarray  # A number that copies share.
    test_twin: np.ndarray  # The test row that is a copy, or -1.
    remoteness: np.ndarray  # From all other rows, in standard deviations above the median.

    @property
    def outlier(self) -> np.ndarray:
        """The rows that seem to belong to no class."""
        return self.remoteness > _OUTLYING

    def conflicts(self, labels: np.ndarray) -> np.ndarray:
        """The rows whose copies carry more than one label."""
        known = pd.Series(labels).mask(labels == UNLABELLED)
        return known.groupby(self.groups).transform("nunique").to_numpy() > 1

    @classmethod
    def exact(cls, groups: np.ndarray) -> "Duplicates":
        """For rows that have no embeddings, and are only grouped."""
        return cls(groups, np.full(len(groups), -1), np.zeros(len(groups)))


def compare(data: Dataset, identical: np.ndarray) -> Duplicates:
    """Joins the groups of `identical` rows with their near copies, and looks for outliers."""
    x, count = data.x[:], len(data.x)
    centre = x.mean(0)
    x = _unit(x - centre)
    k = min(int(np.clip(count // (3 * len(data.classes)), 2, _NEIGHBOURS)) + 1, count)
    distance, neighbour = _nearest(x, x, k)  # The first is the row itself.
    usual = np.median(distance[:, -1])
    reach = np.minimum(_CLOSER * np.maximum(distance[:, -1], usual / 4), _CLOSE)

    rows, ranks = np.nonzero(distance <= np.minimum(reach[:, None], reach[neighbour]))
    first_identical = np.unique(identical, return_index=True)[1][identical]
    ends = np.r_[rows, np.arange(count)], np.r_[neighbour[rows, ranks], first_identical]
    links = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), (count, count))
    groups = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    too_many = np.bincount(groups)[groups] > max(_MOST_COPIES * count, k)
    groups = np.unique(np.where(too_many, count + identical, groups), return_inverse=True)[1]

    twin = np.full(count, -1)
    if data.x_test is not None:
        apart, nearest = _nearest(x, _unit(data.x_test[:] - centre), 1)
        twin = np.where(apart[:, 0] <= np.where(too_many, 0, reach), nearest[:, 0], -1)

    return Duplicates(groups, twin, _remoteness(data.x[:]))


def _remoteness(x: np.ndarray) -> np.ndarray:
    """Mahalanobis distances. Unlike those to neighbours, they also find a handful of like rows."""
    from sklearn.covariance import LedoitWolf  # It is slow to import.

    x = _unit(x)
    distance = np.sqrt(LedoitWolf().fit(x).mahalanobis(x))
    return (distance - np.median(distance)) / (
        scipy.stats.median_abs_deviation(distance, scale="normal") + 1e-6
    )


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def _nearest(x: np.ndarray, among: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """[N, k]: the distances to the nearest rows of `among`, and their numbers."""
    similarity, rows = jax.device_get(_top(x, among, k, max(_BLOCK_CELLS // len(among), 1)))
    return np.maximum(1 - similarity - 1e-5, 0), rows  # Rounding must not part exact copies.


@partial(jax.jit, static_argnums=(2, 3))
def _top(x: Array, among: Array, k: int, block: int) -> tuple[Array, Array]:
    def nearest(row: Array) -> tuple[Array, Array]:
        return jax.lax.top_k(jax.numpy.matmul(among, row, precision="highest"), k)

    return jax.lax.map(nearest, x, batch_size=min(block, len(x)))
