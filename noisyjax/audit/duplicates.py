"""What embeddings say without labels: which images are near copies, and which are like no other.

The distance between two rows is one minus the cosine of their centred embeddings.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy  # Its submodules load on first use, which keeps start-up short.
from jax import Array

from noisyjax.data.dataset import Dataset
from noisyjax.data.groups import connected_rows
from noisyjax.tasks.base import UNLABELLED

_MOST_NEIGHBOURS = 10
_BLOCK_CELLS = 2**24  # So many distances are computed at a time.
# A copy lies within a fixed radius of a row, and also within a share of the distance to the row's
# farthest neighbour. Without the second rule, a collection of similar pictures would be all copies.
_LARGEST_RADIUS = 0.2
_SHARE_OF_FARTHEST = 0.4
_MOST_COPIES = 0.05  # Of the rows. A larger cluster is a kind of picture.
_OUTLYING = 3.0  # The remoteness from which a row is an outlier.


class Duplicates(NamedTuple):
    """What is known of the N training rows' copies."""

    groups: np.ndarray  # [N], a number that copies share.
    test_twin: np.ndarray  # [N], the test row that is a copy, or -1.
    remoteness: np.ndarray  # [N], from all other rows, in standard deviations above the median.

    @classmethod
    def exact(cls, groups: np.ndarray) -> "Duplicates":
        """Returns the duplicates of rows that have no embeddings, and are only grouped."""
        return cls(groups, test_twin=np.full(len(groups), -1), remoteness=np.zeros(len(groups)))

    @property
    def outlier(self) -> np.ndarray:
        """[N] bool: the rows that seem to belong to no class."""
        return self.remoteness > _OUTLYING

    @property
    def has_copy(self) -> np.ndarray:
        """[N] bool: the rows that have a copy among the training rows."""
        group_sizes = np.bincount(self.groups)
        return group_sizes[self.groups] > 1

    def conflicts(self, labels: np.ndarray) -> np.ndarray:
        """Returns [N] bool: the rows whose copies carry more than one label."""
        known_labels = pd.Series(labels).mask(labels == UNLABELLED)
        labels_in_own_group = known_labels.groupby(self.groups).transform("nunique")
        return labels_in_own_group.to_numpy() > 1


def find_near_copies(data: Dataset, identical: np.ndarray) -> Duplicates:
    """Joins the groups of identical rows with their near copies, and looks for outliers.

    `identical` [N] has a number that identical rows share.
    """
    embeddings = data.x[:]
    row_count = len(embeddings)
    centre = embeddings.mean(0)
    directions = _unit_rows(embeddings - centre)

    # A row's neighbours should all be of its class, so they are far fewer than a class's rows.
    third_of_a_class = row_count // (3 * len(data.classes))
    other_neighbours = int(np.clip(third_of_a_class, 2, _MOST_NEIGHBOURS))
    neighbour_count = min(other_neighbours + 1, row_count)  # A row is its own first neighbour.
    distances, neighbours = _nearest(directions, directions, neighbour_count)
    farthest = distances[:, -1]
    # A row's copies are close, and much closer than its farthest neighbour. But all neighbours of a
    # row with many copies are close, so that distance is at least a quarter of the usual one.
    floored_farthest = np.maximum(farthest, np.median(farthest) / 4)
    radius = np.minimum(_SHARE_OF_FARTHEST * floored_farthest, _LARGEST_RADIUS)  # [N]

    # A graph links two neighbours if each is within the other's radius. It also links each row to
    # the first of its identical rows.
    smaller_radius = np.minimum(radius[:, None], radius[neighbours])  # [N, neighbours]
    rows, ranks = np.nonzero(distances <= smaller_radius)
    _, first_row_of_group = np.unique(identical, return_index=True)
    link_starts = np.concatenate([rows, np.arange(row_count)])
    link_ends = np.concatenate([neighbours[rows, ranks], first_row_of_group[identical]])
    clusters = connected_rows(link_starts, link_ends, row_count)

    # A cluster that is too large falls apart into its identical rows, under unused numbers.
    cluster_sizes = np.bincount(clusters)
    largest_size = max(_MOST_COPIES * row_count, neighbour_count)
    is_too_large = cluster_sizes[clusters] > largest_size
    unused_numbers = row_count + identical  # Every cluster's number is below `row_count`.
    numbers = np.where(is_too_large, unused_numbers, clusters)
    _, groups = np.unique(numbers, return_inverse=True)  # Numbered from 0 again, with no gaps.

    test_twin = np.full(row_count, -1)
    if data.x_test is not None:
        test_directions = _unit_rows(data.x_test[:] - centre)
        test_distances, test_rows = _nearest(directions, test_directions, count=1)
        # For a row of a cluster that fell apart, only an exact copy counts.
        test_radius = np.where(is_too_large, 0, radius)
        is_twin = test_distances[:, 0] <= test_radius
        test_twin = np.where(is_twin, test_rows[:, 0], -1)
    return Duplicates(groups, test_twin, _remoteness(embeddings))


def _remoteness(embeddings: np.ndarray) -> np.ndarray:
    """Returns [N]: robustly standardised Mahalanobis distances.

    Unlike distances to neighbours, they also find a handful of strange rows that are alike.
    """
    from sklearn.covariance import LedoitWolf  # It is slow to import.

    directions = _unit_rows(embeddings)
    covariance = LedoitWolf().fit(directions)
    distances = np.sqrt(covariance.mahalanobis(directions))  # That method gives their squares.
    spread = scipy.stats.median_abs_deviation(distances, scale="normal") + 1e-6
    return (distances - np.median(distances)) / spread


def _unit_rows(x: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return x / np.maximum(lengths, 1e-12)


def _nearest(x: np.ndarray, among: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distances [N, count] to the nearest rows of `among`, and those rows."""
    block_rows = max(_BLOCK_CELLS // len(among), 1)
    cosines, rows = jax.device_get(_most_similar(x, among, count, block_rows))
    distances = np.maximum(1 - cosines - 1e-5, 0)  # The slack puts exact copies at exactly 0.
    return distances, rows


@functools.partial(jax.jit, static_argnames=("count", "block_rows"))
def _most_similar(x: Array, among: Array, count: int, block_rows: int) -> tuple[Array, Array]:
    """Returns each row's `count` highest cosines with rows of `among`, and those rows."""

    def of_one_row(row: Array) -> tuple[Array, Array]:
        return jax.lax.top_k(jnp.matmul(among, row, precision="highest"), count)

    return jax.lax.map(of_one_row, x, batch_size=min(block_rows, len(x)))
