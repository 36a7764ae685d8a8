"""Rows that belong together, and so must stay on one side of every split.

Groups are given as an array [N] of numbers, which the rows of one group share.
"""

import numpy as np
import pandas as pd
import scipy

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.streamed import Stored

WIDEST_COINCIDENCE = 128  # Rows of more columns than this are never equal by chance.


def row_groups(data: Dataset, alike: np.ndarray | None = None) -> np.ndarray:
    """Returns groups that keep copies together, and the rows of a group that the user has named.

    `alike` groups the rows that count as equal. By default they are the identical ones.
    """
    if alike is None:
        alike = identical_rows(data.x)
    widths = [column.width for column in data.columns if column.width]
    copies = without_coincidences(alike, data.x, widths)
    if data.source.rows.groups is None:
        return copies

    named = data.source.rows.groups[data.origin]
    joined = join(copies, named)
    is_one_group = joined.max() == 0
    if is_one_group:  # Copies chain all the named groups together, so the copies are ignored.
        each_alone = np.arange(len(named))
        return join(each_alone, named)  # The named groups, and one for each row that has none.
    return joined


def identical_rows(x: Stored) -> np.ndarray:
    """Returns the groups of rows that have equal inputs."""
    hashes = (hash((row + 0).tobytes()) for row in x)  # Adding zero makes -0.0 and 0.0 alike.
    groups, _ = pd.factorize(np.fromiter(hashes, np.int64, len(x)))
    return groups


def without_coincidences(alike: np.ndarray, x: Stored, widths: list[int]) -> np.ndarray:
    """Returns the groups `alike`, in which rows that are equal only by chance now stand alone.

    A row's *twin* is another row with the same inputs. Where columns take few values, a row may be
    expected to have one even if the columns were independent. Such twins are no copies.

    Args:
        alike: [N], a number that equal rows share.
        x: The rows' inputs.
        widths: How many features each of a table's columns became. Any features of `x` after
            those count as a column each.
    """
    rows = len(x)
    further_features = x.shape[-1] - sum(widths)
    widths = widths + [1] * further_features
    group_count = alike.max() + 1
    all_differ = group_count == rows
    could_match_by_chance = x.ndim == 2 and len(widths) <= WIDEST_COINCIDENCE  # A narrow table.
    if all_differ or not could_match_by_chance:
        return alike

    # A row expects as many twins as there are rows, times the chance of a match in every column.
    expected_twins = np.full(rows, float(rows))
    borders = np.cumsum(widths)[:-1]
    for column in np.split(x[:], borders, axis=1):
        hashes = pd.util.hash_pandas_object(pd.DataFrame(column), index=False)
        values, _ = pd.factorize(hashes)  # [N], a number for each distinct value.
        value_counts = np.bincount(values)
        other_rows_with_value = value_counts[values] - 1
        expected_twins *= other_rows_with_value / (rows - 1)
    alone = -1 - np.arange(rows)  # A number for each row that no group has.
    may_be_chance = expected_twins >= 1
    groups, _ = pd.factorize(np.where(may_be_chance, alone, alike))
    return groups


def join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns groups that merge any two rows which share a group in `first` or in `second`.

    A row with the number -1 is in no group of that array.
    """
    rows = np.arange(len(first))
    # Each row is linked to the first row of its group in each of the two arrays.
    starts = np.concatenate([rows, rows])
    ends = np.concatenate([_first_row_of_group(first), _first_row_of_group(second)])
    return connected_rows(starts, ends, len(rows))


def _first_row_of_group(groups: np.ndarray) -> np.ndarray:
    """Returns [N]: the first row of each row's group, or the row itself if it is in none."""
    rows = np.arange(len(groups))
    first_rows = pd.Series(rows).groupby(groups).transform("first")
    return np.where(groups < 0, rows, first_rows)


def connected_rows(starts: np.ndarray, ends: np.ndarray, rows: int) -> np.ndarray:
    """Returns [rows]: a group number that linked rows share. Link i joins starts[i] and ends[i]."""
    link_weights = np.ones(len(starts))
    graph = scipy.sparse.coo_array((link_weights, (starts, ends)), shape=(rows, rows))
    _, groups = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return groups


def assign_folds(groups: np.ndarray, labels: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Returns [N]: each row's fold. Groups are shuffled, and dealt out in turn, class by class."""
    # A group of several classes counts as the one with the highest number.
    label_of_group = pd.Series(labels).groupby(groups).max().to_numpy()
    shuffled_groups = shuffled(seed, Stream.HOLD_OUT, len(label_of_group))
    # The highest class comes first. The sort is stable, so each class stays shuffled.
    by_class = np.argsort(-label_of_group[shuffled_groups], kind="stable")
    dealing_order = shuffled_groups[by_class]
    turn_of_group = np.argsort(dealing_order)  # Each group's place in that order.
    fold_of_group = turn_of_group % folds
    return fold_of_group[groups]
