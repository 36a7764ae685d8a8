"""From a name, a path or a data frame to a `Dataset` whose inputs a network can take."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import pandas as pd

from noisyjax.data.dataset import Dataset, select_classes
from noisyjax.data.images import grey
from noisyjax.data.sources import read_source, resized_images
from noisyjax.encoders.images import PIXELS, read_images
from noisyjax.encoders.pretrained import DEFAULT_SIZE
from noisyjax.errors import check_int


def load_dataset(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    label_column: str | None = None,
    clean_column: str | None = None,
    id_column: str | None = None,
    split: str = "train",
    classes: Sequence[str | int] | None = None,
    image_size: int | None = None,
    encoder: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Dataset:
    """Reads and checks a data set.

    Args:
        source: `mnist_sample`, a folder of class folders, of IDX or of `.npy` files, an `.npz`
            archive, a CSV or Parquet table, a data frame or a TFDS name.
        label_column: The column, array or TFDS feature that holds labels which are already noisy.
            Without it and `clean_column`, the set's own labels are taken as true.
        clean_column: The one that holds the true labels of the same rows.
        id_column: The one that names the rows. By default `id`, if there is one.
        split: The training rows: any TFDS split, or for files a slice such as `train[:5000]`.
        classes: Keep only the rows of these classes.
        image_size: Bring images to this many pixels a side.
        encoder: The pretrained network that turns images into embeddings: a Hugging Face name or
            a folder, or `none` for pixels. By default image files get one, and arrays none.
        progress: Show a progress bar while images are read.

    Returns:
        The checked data, for `run_sweep`, `run_audit` or `fit`.

    Example:
        >>> load_dataset("mnist_sample", split="train[:100]", classes=[3, 5]).classes
        ('3', '5')
    """
    if image_size is not None:
        image_size = check_int("image_size", image_size, 1, 1024)
    encoder = None if encoder is None else os.fspath(encoder)
    encodes = encoder is not None and encoder.lower() != PIXELS
    size = image_size or (DEFAULT_SIZE if encodes else None)
    data = read_source(source, (label_column, clean_column, id_column), split, size)
    if classes is not None:
        data = select_classes(data, classes)
    if data.source.has_files or encodes:
        data = read_images(data, encoder, image_size, progress)
    elif image_size is not None:
        data = resized_images(data, image_size)
    options: dict[str, Any] = {
        "label_column": label_column,
        "clean_column": clean_column,
        "split": split,
    }
    chosen = {"id_column": id_column, "classes": classes and [*map(str, classes)]}
    options |= {name: value for name, value in chosen.items() if value}
    encoding = data.source.encoding and dataclasses.asdict(data.source.encoding)
    return dataclasses.replace(
        data, options={**options, "image_size": image_size, "encoder": encoding}
    )


def load_like(source: str | os.PathLike[str], main: Dataset, **options: Any) -> Dataset:
    """Loads a second data set, with its images in the form of the main one's."""
    if encoding := main.source.encoding:
        return load_dataset(source, encoder=encoding.name, image_size=encoding.size, **options)
    square = main.x.ndim == 4 and main.x.shape[1] == main.x.shape[2]
    size = main.x.shape[1] if square else None
    data = load_dataset(source, encoder=PIXELS, image_size=size, **options)
    if data.source.has_files and main.x.shape[3:] == (1,):
        return dataclasses.replace(data, x=grey(data.x[:]))
    return data
