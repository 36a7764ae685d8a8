"""Small data sets and files for the tests."""

import struct

import numpy as np
from PIL import Image

TAGS = np.array(["auth", "bug", "ui"])


def make_blobs(rows=600, classes=3, seed=0):
    """Well separated, unbalanced clusters of 8 features."""
    random = np.random.default_rng(seed)
    weights = np.linspace(2, 1, classes)
    y = random.choice(classes, rows, p=weights / weights.sum())
    return (6 * np.eye(classes, 8)[y] + random.normal(size=(rows, 8))).astype(np.float32), y


def make_tags(rows=400):
    """Features, the three tags that they plainly show, and those with one off in 40 rows."""
    random = np.random.default_rng(0)
    truth = random.random((rows, 3)) < [0.5, 0.4, 0.3]
    given = truth.copy()
    given[np.arange(0, rows, 10), random.integers(3, size=rows // 10)] ^= True
    return (8 * truth + random.normal(size=truth.shape)).round(3), truth, given


def make_prices(rows=400):
    """Features, the price that they give, that price within 4%, and that with 24 misrecorded."""
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (rows, 2)).round(3)
    expected = 50 + x @ [20, 10]
    truth = (expected * random.normal(1, 0.04, rows)).round(2)
    given = truth.copy()
    given[:12], given[12:24] = (10 * truth[:12]).round(1), (2.2 * truth[12:24]).round(2)
    return x, expected, truth, given


def idx_bytes(array):
    """A uint8 array in the IDX format."""
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def make_pictures(rows=120, classes=3, side=8, seed=0):
    """Colour images whose class is the row of pixels that is lit."""
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    x = random.integers(60, size=(rows, side, side, 3), dtype=np.uint8)
    x[np.arange(rows), y] += 180
    return x, y


def make_photo(kind, seed):
    """A coarse random pattern in one of three tints."""
    cells = np.random.default_rng(seed).integers(110, size=(6, 6, 3), dtype=np.uint8)
    cells[..., kind] += 140
    return Image.fromarray(cells).resize((48, 48), Image.Resampling.BICUBIC)


def save_photo(path, kind, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    make_photo(kind, seed).save(path)
