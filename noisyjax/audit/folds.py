"""Which rows are held out together."""

import numpy as np
import pandas as pd

from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.labels import UNLABELLED
from noisyjax.data.streamed import Stored


def identical_rows(x: Stored) -> np.ndarray:
    """[N]: a group number for each row, shared by rows with equal inputs."""
    # Adding zero makes -0.0 and 0.0 alike.
    return pd.factorize(np.fromiter((hash((row + 0).tobytes()) for row in x), np.int64, len(x)))[0]


def conflicts(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[N] bool: the rows of groups that carry more than one label."""
    known = pd.Series(labels).mask(labels == UNLABELLED)
    return known.groupby(groups).transform("nunique").to_numpy() > 1


def assign_folds(groups: np.ndarray, labels: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """[N]: each row's fold. Groups are dealt out like cards, class by class."""
    label_of = pd.Series(labels).groupby(groups).max().to_numpy()
    order = shuffled(seed, Stream.HOLD_OUT, len(label_of))
    order = order[np.argsort(-label_of[order], kind="stable")]
    return (np.argsort(order) % folds)[groups]
