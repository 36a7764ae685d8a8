"""Image classification sets from TensorFlow Datasets, which is imported only when needed."""

import dataclasses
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

_Example = tuple[np.ndarray, list[int]]  # An image, and its value of each label feature.


@dataclasses.dataclass(frozen=True)
class _ImageSet:
    """A prepared set, and which of its features are read."""

    tfds: Any  # The package.
    builder: Any
    name: str
    image_feature: str
    label_features: list[str]
    target_feature: str  # The label feature that the set itself takes for its target.
    image_size: int | None  # The side that images are brought to.
    shape: tuple[int, ...]  # [H, W, C] of an image as it is read.
    dtype: np.dtype

    def row_count(self, split: str) -> int:
        """Returns the size of a split, which may be an expression such as train[:100]."""
        try:
            return self.builder.info.splits[split].num_examples
        except (KeyError, ValueError, AssertionError) as error:
            known = listing(self.builder.info.splits)
            raise InputError(f"{self.name} has no split {split!r}. It has: {known}.") from error

    def image_bytes(self, split: str) -> int:
        """Returns the size of a split's decoded images."""
        return self.row_count(split) * math.prod(self.shape) * self.dtype.itemsize

    def is_labelled(self, split: str) -> bool:
        """Returns whether a split has labels. Some sets give -1 for all their test labels."""
        examples = _raw_examples(self.tfds, self.builder, f"{split}[:1]")
        first = next(iter(examples))
        return first[self.target_feature] >= 0

    def read(self, split: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Returns a split's images [N, H, W, C], and the labels [N] of each label feature."""
        count = self.row_count(split)
        if self.image_bytes(split) <= streamed.RESIDENT_BYTES:
            # Each row is a record of an image and its labels, so one pass fills both arrays.
            image_field = ("x", self.dtype, self.shape)
            labels_field = ("y", np.int32, (len(self.label_features),))
            row_type = np.dtype([image_field, labels_field])
            rows = np.fromiter(self._examples(split), row_type, count)
            images = rows["x"]
            labels = rows["y"]
        else:
            info_file = Path(self.builder.data_dir, "dataset_info.json")
            cache_key = repr((info_file, info_file.stat().st_mtime_ns, split, self.shape))
            shape = (count, *self.shape)
            images, labels = _cached_on_disk(cache_key, self._examples(split), shape, self.dtype)
        return images, dict(zip(self.label_features, labels.T, strict=True))

    def _examples(self, split: str) -> Iterator[_Example]:
        for example in _raw_examples(self.tfds, self.builder, split):
            image = example[self.image_feature]
            if self.image_size is not None:
                image = resize(image, self.image_size)
            yield image, [example[feature] for feature in self.label_features]


def read_tfds(
    name: str, split: str, image_size: int | None
) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """Reads a set, and downloads and prepares it first if need be.

    Returns:
        The arrays, and the class names of each label feature and of `y_train`. The arrays are
        `x_train`, the set's own target as `y_train`, and each label feature under its name. If
        there is a test split, `x_test`, `y_test` and `<feature>_test` are there too.
    """
    image_set = _open_set(name, image_size)
    train_split, test_split = _choose_splits(image_set, split)
    split_sizes = [image_set.image_bytes(used) for used in (train_split, test_split) if used]
    # Only the small splits must fit into memory. A larger one stays on disk.
    resident_bytes = sum(size for size in split_sizes if size <= streamed.RESIDENT_BYTES)
    check_images(name, side=image_set.shape[0], size=resident_bytes)

    images, labels = image_set.read(train_split)
    arrays = {**labels, "x_train": images, "y_train": labels[image_set.target_feature]}
    if test_split:
        images, labels = image_set.read(test_split)
        arrays.update({f"{feature}_test": values for feature, values in labels.items()})
        arrays.update(x_test=images, y_test=labels[image_set.target_feature])
    return arrays, _class_names(image_set)


def _open_set(name: str, image_size: int | None) -> _ImageSet:
    """Checks that the set holds labelled images, and only then prepares it."""
    tfds, builder = _find_builder(name)
    features = builder.info.features
    images = [key for key in features if isinstance(features[key], tfds.features.Image)]
    labels = [key for key in features if isinstance(features[key], tfds.features.ClassLabel)]
    if not images or not labels:
        raise InputError(f"{name} is no image classification set. It has: {listing(features)}.")
    input_and_target = builder.info.supervised_keys or ()
    preferred = [*input_and_target, "image", "label"]
    image_feature = _first_preferred(images, preferred)

    height, width, channels = features[image_feature].shape
    if image_size is not None:
        height = image_size
        width = image_size
    elif height is None or width is None:
        raise InputError(f"The images of {name} differ in size. Set image_size, such as 32.")
    return _ImageSet(
        tfds=tfds,
        builder=_prepared(tfds, builder, name),
        name=name,
        image_feature=image_feature,
        label_features=labels,
        target_feature=_first_preferred(labels, preferred),
        image_size=image_size,
        shape=(height, width, channels or 3),
        dtype=np.dtype(features[image_feature].np_dtype),
    )


def _first_preferred(features: list[str], preferred: list[str]) -> str:
    """Returns the first of `preferred` that is among the features, or else the first feature."""
    for feature in preferred:
        if feature in features:
            return feature
    return features[0]


def _choose_splits(image_set: _ImageSet, split: str) -> tuple[str, str | None]:
    """Returns the training split, and a labelled test split that is no part of it, or None.

    The split `all` stands for every labelled split but the test split, joined as in train+extra.
    """
    available = image_set.builder.info.splits
    asked = re.findall(r"(?:^|\+)\s*([\w-]+)", split)  # The names in train[:100]+extra.
    test_split = None
    for candidate in ("test", "validation"):
        if candidate in available and candidate not in asked and image_set.is_labelled(candidate):
            test_split = candidate
            break
    if "all" in asked:
        others = [other for other in available if other not in ("test", test_split)]
        split = "+".join(other for other in others if image_set.is_labelled(other))
    return split, test_split


def _class_names(image_set: _ImageSet) -> dict[str, list[str]]:
    features = image_set.builder.info.features
    target_names = features[image_set.target_feature].names
    only_numbers = [str(number) for number in range(len(target_names))]
    names = {}
    for feature in image_set.label_features:
        # A set's further labels, such as cifar10_n's noisy ones, may have numbers for names.
        is_numbered = features[feature].names == only_numbers
        names[feature] = target_names if is_numbered else features[feature].names
    return {**names, "y_train": target_names}


def _find_builder(name: str) -> tuple[Any, Any]:
    """Imports the package, and returns it with its builder of that set."""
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


def _cached_on_disk(
    cache_key: str, examples: Iterable[_Example], shape: tuple[int, ...], dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Returns images and labels that are mapped from the cache, and decoded only the first time.

    Decoding costs more than training.
    """
    folder = cache_folder("decoded")
    name = hashlib.sha256(cache_key.encode()).hexdigest()[:16]
    images_path = folder / f"{name}-x.npy"
    labels_path = folder / f"{name}-y.npy"
    if not (images_path.exists() and labels_path.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        _check_disk_space(folder, math.prod(shape) * dtype.itemsize)
        all_labels = []
        with replacing(images_path) as partial, partial.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for image, labels in examples:
                file.write(np.asarray(image, dtype).tobytes())
                all_labels.append(labels)
        with replacing(labels_path) as partial, partial.open("wb") as file:
            np.save(file, np.array(all_labels, np.int32))
    return read_npy(images_path), read_npy(labels_path)


def _check_disk_space(folder: Path, needed_bytes: int) -> None:
    free_bytes = shutil.disk_usage(folder).free
    if needed_bytes > free_bytes:
        raise InputError(
            f"The decoded images need {needed_bytes / 2**30:,.1f} GiB in {folder}, but only "
            f"{free_bytes / 2**30:,.1f} GiB are free. Choose a smaller image_size, or set "
            "XDG_CACHE_HOME to a larger disk."
        )


def _prepared(tfds: Any, builder: Any, name: str) -> Any:
    """Returns the prepared set's builder. Of several jobs, one prepares it and the others wait."""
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


def _raw_examples(tfds: Any, builder: Any, split: str) -> Iterable[dict[str, Any]]:
    """Returns a split's examples, without TensorFlow if the set's files allow that."""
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
