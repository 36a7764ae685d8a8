"""Image classification sets from TensorFlow Datasets, which is imported only when needed."""

import hashlib
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from noisyjax.data import streamed
from noisyjax.data.formats.arrays.npz import read_npy
from noisyjax.data.images.decode import resize
from noisyjax.errors import InputError, listing
from noisyjax.memory import check_images
from noisyjax.storage.atomic import cache_folder, replacing

_INSTALL = "install noisyjax with its tfds extra"


def read_tfds(
    name: str, split: str, image_size: int | None
) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """The arrays of a set, which is prepared if need be, and each label column's class names.

    The set's own target is also given as `y_train` and `y_test`.
    """
    tfds, builder = _builder(name)
    features = builder.info.features
    image, target, labels = _roles(tfds, builder, name)
    shape = features[image].shape
    if image_size is not None:
        shape = (image_size, image_size, shape[2])
    elif None in shape[:2]:
        raise InputError(f"The images of {name} differ in size. Set image_size, such as 32.")
    shape = (*shape[:2], shape[2] or 3)
    dtype = np.dtype(features[image].np_dtype)

    def read(part: str, suffix: str) -> dict[str, np.ndarray]:
        count = _count(builder, name, part)
        row = np.dtype([("x", dtype, shape), ("y", np.int32, (len(labels),))])

        def decoded() -> Iterator[tuple[np.ndarray, list[int]]]:
            for example in _examples(tfds, builder, part):
                x = example[image] if image_size is None else resize(example[image], image_size)
                yield x, [example[key] for key in labels]

        if count * math.prod(shape) * dtype.itemsize <= streamed.RESIDENT_BYTES:
            rows = np.fromiter(decoded(), row, count)
            x, y = rows["x"], rows["y"]
        else:
            prepared = Path(builder.data_dir, "dataset_info.json")
            source = repr((prepared, prepared.stat().st_mtime_ns, part, shape))
            x, y = _on_disk(source, decoded(), (count, *shape), dtype)
        columns = dict(zip(labels, y.T, strict=True))
        named = {key if suffix == "train" else f"{key}_test": columns[key] for key in labels}
        return {**named, f"x_{suffix}": x, f"y_{suffix}": columns[target]}

    def is_labelled(part: str) -> bool:  # Some sets withhold their test labels, as -1.
        return next(iter(_examples(tfds, builder, f"{part}[:1]")))[target] >= 0

    builder = _prepared(tfds, builder, name)
    asked = re.findall(r"(?:^|\+)\s*([\w-]+)", split)
    unasked = [p for p in ("test", "validation") if p in builder.info.splits and p not in asked]
    test = next(filter(is_labelled, unasked), None)
    if "all" in asked:
        rest = [part for part in builder.info.splits if part not in ("test", test)]
        split = "+".join(filter(is_labelled, rest))
    sizes = (
        _count(builder, name, x) * math.prod(shape) * dtype.itemsize for x in (split, test) if x
    )
    check_images(name, shape[0], sum(size for size in sizes if size <= streamed.RESIDENT_BYTES))
    arrays = read(split, "train") | (read(test, "test") if test else {})
    names = {key: builder.info.features[key].names for key in labels}
    # Other opinions on the target, such as cifar10_n's, may only number their classes.
    numbered = list(map(str, range(len(names[target]))))
    names = {key: names[target] if own == numbered else own for key, own in names.items()}
    return arrays, {**names, "y_train": names[target]}


def _builder(name: str) -> tuple[Any, Any]:
    """The package, and its builder of that set."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # TensorFlow narrates its start-up.
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(
            f"There is no file or folder {name!r}. If it is a TFDS name, {_INSTALL}."
        ) from error
    try:
        builder = tfds.builder(name)
    except (tfds.core.DatasetNotFoundError, ValueError, AssertionError) as error:
        raise InputError(f"{name!r} is not a file, a folder or a TFDS data set.") from error
    return tfds, builder


def _roles(tfds: Any, builder: Any, name: str) -> tuple[str, str, list[str]]:
    """The features that hold the image, the set's own target, and any labels."""
    features = builder.info.features
    images = [key for key in features if isinstance(features[key], tfds.features.Image)]
    labels = [key for key in features if isinstance(features[key], tfds.features.ClassLabel)]
    if not images or not labels:
        raise InputError(f"{name} is no image classification set. It has: {listing(features)}.")
    preferred = [*(builder.info.supervised_keys or ()), "image", "label"]
    image, target = (next(k for k in preferred + keys if k in keys) for keys in (images, labels))
    return image, target, labels


def _count(builder: Any, name: str, part: str) -> int:
    try:
        return builder.info.splits[part].num_examples
    except (KeyError, ValueError, AssertionError) as error:
        known = listing(builder.info.splits)
        raise InputError(f"{name} has no split {part!r}. It has: {known}.") from error


def _on_disk(
    source: str, rows: Iterable[tuple[np.ndarray, list[int]]], shape: tuple, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels, decoded once into the cache: decoding costs more than training."""
    folder = cache_folder("decoded")
    name = hashlib.sha256(source.encode()).hexdigest()[:16]
    images, labels = folder / f"{name}-x.npy", folder / f"{name}-y.npy"
    if not (images.exists() and labels.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        needed, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(folder).free
        if needed > free:
            raise InputError(
                f"The decoded images need {needed / 2**30:,.1f} GiB in {folder}, but only "
                f"{free / 2**30:,.1f} GiB are free. Choose a smaller image_size, or set "
                "XDG_CACHE_HOME to a larger disk."
            )
        found = []
        with replacing(images) as partial, partial.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for x, y in rows:
                file.write(np.asarray(x, dtype).tobytes())
                found.append(y)
        with replacing(labels) as partial, partial.open("wb") as file:
            np.save(file, np.array(found, np.int32))
    return read_npy(images), read_npy(labels)


def _prepared(tfds: Any, builder: Any, name: str) -> Any:
    """The builder of the prepared set. Of several jobs, one prepares it and the others wait."""
    if builder.is_prepared():
        return builder
    try:
        root = Path(builder.data_dir_root)
        root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(root / f".{builder.name}.lock"):
            builder = tfds.builder(name)  # Afresh, to see what another job has done meanwhile.
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
        return builder
    except ImportError as error:
        raise InputError(f"To prepare {builder.name}, {_INSTALL}. ({error})") from error
    except (OSError, AssertionError, tfds.download.DownloadError) as error:
        raise InputError(f"TFDS could not prepare {builder.name}: {error}") from error


def _examples(tfds: Any, builder: Any, split: str) -> Iterable[dict[str, Any]]:
    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
        source = builder.as_data_source(split=split)
        return (source[row] for row in range(len(source)))
    try:
        import tensorflow as tf
    except ImportError as error:
        raise InputError(f"Reading {builder.name} needs TensorFlow: {_INSTALL}.") from error
    if tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")  # Its memory is for JAX.
    return tfds.as_numpy(builder.as_dataset(split=split))
