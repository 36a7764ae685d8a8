"""A short summary of each row's inputs, from which the checked rows can be learned."""

import numpy as np

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.provenance import Votes
from noisyjax.data.streamed import Stored, blocks

_COMPONENTS = 96
# The components are found on at most so many rows, and so many rows times columns.
_SAMPLED_ROWS = 5000
_SAMPLED_CELLS = 2**25
_FARTHEST = 4  # In standard deviations. A rare category or a wild number must not rule the rest.
_MOST_LABELLERS = 100


def row_features(data: Dataset) -> np.ndarray:
    """Returns [N, D]: the inputs' principal components, and what is known of how each label arose.

    Each large labeller, such as a vendor or a site, gets a 0/1 column. With votes, another such
    column marks the disputed labels.
    """
    columns = [_principal_components(data.x)]
    labeller_of_row = data.labels.source
    if labeller_of_row is not None:
        label_counts = np.bincount(labeller_of_row)
        largest_labellers = np.argsort(-label_counts, kind="stable")[:_MOST_LABELLERS]
        columns.append(labeller_of_row[:, None] == largest_labellers)  # [N, labellers], one-hot.
    if data.source.labels.votes is not None:
        columns.append(_is_disputed(data, data.source.labels.votes))
    return np.column_stack(columns).astype(np.float32, copy=False)


def _is_disputed(data: Dataset, votes: Votes) -> np.ndarray:
    """Returns [N] bool: the rows that have a vote for another label than their own."""
    rows = votes.rows_in(data.origin)
    code_of_voted_class = data.codes(np.array(votes.classes, object))
    voted_labels = code_of_voted_class[votes.label]  # [V], numbered as in `data.y`.
    is_dissent = (rows >= 0) & (voted_labels != data.y[rows])
    dissenting_votes = np.bincount(rows[is_dissent], minlength=len(data.y))
    return dissenting_votes > 0


def _principal_components(x: Stored) -> np.ndarray:
    """Returns [N, components]: the principal components of the standardised columns.

    They are scaled so that a row's mean squared length is 1.
    """
    width = int(np.prod(x.shape[1:]))
    affordable_rows = max(_SAMPLED_CELLS // width, _COMPONENTS)
    sample_size = min(_SAMPLED_ROWS, affordable_rows)
    shuffled_rows = shuffled(0, Stream.ROWS, len(x))
    sampled_rows = np.sort(shuffled_rows[:sample_size])
    sample = np.asarray(x[sampled_rows], np.float32).reshape(-1, width)
    centre = sample.mean(0)
    spread = sample.std(0)
    spread[spread == 0] = np.inf  # A constant column becomes 0.

    def standardised(rows: np.ndarray) -> np.ndarray:
        deviations = (rows.reshape(-1, width) - centre) / spread
        return deviations.clip(-_FARTHEST, _FARTHEST).astype(np.float32)

    axes = _main_axes(standardised(sample))
    components = np.concatenate([standardised(block) @ axes for block in blocks(x)])
    mean_squared_length = np.square(components[sampled_rows]).sum(1).mean()
    if mean_squared_length > 0:
        components /= np.sqrt(mean_squared_length)
    return components


def _main_axes(sample: np.ndarray) -> np.ndarray:
    """Returns [columns, components]: the directions in which centred rows vary most."""
    _, width = sample.shape
    if width <= _COMPONENTS:
        return np.eye(width, dtype=np.float32)
    from sklearn.utils.extmath import randomized_svd  # It is slow to import.

    _, _, axes = randomized_svd(sample, _COMPONENTS, n_iter=3, random_state=0)
    return axes.T
