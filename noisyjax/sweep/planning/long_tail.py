"""`imbalance`: classes whose sizes fall exponentially, from the commonest to the rarest."""

import numpy as np
import pandas as pd

from noisyjax.errors import InputError


def most_rows(sizes: np.ndarray, imbalance: float, clean: int) -> int:
    """The longest tail that classes of these sizes [K] can give, beside so many clean rows."""
    shares = _shares(sizes, imbalance)
    spare = (sizes - _reserved(sizes, clean))[sizes > 0]
    return int((spare / shares[sizes > 0]).min())


def quotas(sizes: np.ndarray, imbalance: float, rows: int) -> np.ndarray:
    """[K]: each class's part of so many rows, rounded by the largest remainders."""
    exact = rows * _shares(sizes, imbalance)
    found = np.floor(exact + 1e-9).astype(int)
    found[np.argsort(found - exact, kind="stable")[: rows - found.sum()]] += 1
    if not found[sizes > 0].all():
        raise InputError(
            f"At imbalance {imbalance:g}, {rows} rows leave the rarest class with none."
        )
    return found


def split(
    labels: np.ndarray, sizes: np.ndarray, imbalance: float, rows: int, clean: int
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the clean rows and of the tail, among shuffled rows with these labels."""
    rank = pd.Series(labels).groupby(labels).cumcount().to_numpy() - _reserved(sizes, clean)[labels]
    tail = np.flatnonzero((rank >= 0) & (rank < quotas(sizes, imbalance, rows)[labels]))
    # The rare classes fill their quotas first, so the order would give them away.
    return np.flatnonzero(rank < 0)[:clean], np.random.default_rng(0).permutation(tail)


def _shares(sizes: np.ndarray, imbalance: float) -> np.ndarray:
    """Classes keep their order of size, and equal ones the order of the classes."""
    rank = np.argsort(np.argsort(-sizes, kind="stable"))
    weights = imbalance ** (-rank / max(int(np.count_nonzero(sizes)) - 1, 1)) * (sizes > 0)
    return weights / weights.sum()


def _reserved(sizes: np.ndarray, clean: int) -> np.ndarray:
    return -(-clean * sizes // sizes.sum())
