"""Filling in a data set's inputs from its images: as embeddings, or as squares of pixels."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from noisyjax.data.dataset import (
    Dataset,
    check_variety,
    select_rows,
    select_test_rows,
    with_images,
    with_notes,
    with_source,
)
from noisyjax.data.encoders.embed import ImageInputs, embed, read_pixels
from noisyjax.data.encoders.hub import NO_ENCODER
from noisyjax.data.encoders.pretrained import DEFAULT_ENCODER, DEFAULT_SIZE, Encoder
from noisyjax.data.images.decode import GreyLevels, grey_levels
from noisyjax.data.streamed import Stored, joined, on_demand, pick
from noisyjax.errors import InputError, listing
from noisyjax.tasks.base import UNLABELLED

PIXELS = NO_ENCODER  # As the encoder's name, it asks for the images' own pixels.
_DEFAULT_PIXEL_SIZE = 32
_MAX_CHANNELS = 4


def reader(
    encoder: str | None, size: int | None, levels: GreyLevels, progress: bool
) -> tuple[Callable[[Stored], ImageInputs], Encoder | None]:
    """Returns the function that turns images into inputs, and its encoder if it has one."""
    if encoder is not None and encoder.lower() == PIXELS:
        size = size or _DEFAULT_PIXEL_SIZE
        return functools.partial(read_pixels, size=size, levels=levels, progress=progress), None
    network = Encoder(encoder or DEFAULT_ENCODER, size or DEFAULT_SIZE)
    return functools.partial(embed, encoder=network, levels=levels, progress=progress), network


def read_images(data: Dataset, encoder: str | None, size: int | None, progress: bool) -> Dataset:
    """Fills in the inputs of both splits, and leaves out the images that cannot be read."""
    if not data.source.has_files:
        data = _with_inputs_as_photos(data)
    if len(data.classes) < 2:
        check_variety(data)  # It refuses a single class now, and not after minutes of encoding.
    photos = data.source.images.photos
    assert photos is not None
    # Both splits are read as one, with the training rows first. A row's `origin` is the place of
    # its image among the photos.
    train_count = len(data.y)
    has_test = data.test_origin is not None
    places = np.concatenate([data.origin, data.test_origin]) if has_test else data.origin
    ids = np.concatenate([data.ids, data.test_ids]) if has_test else data.ids
    levels = grey_levels(photos[places]) if data.source.has_files else {}
    read, network = reader(encoder, size, levels, progress)
    x, failed = read(pick(photos, places))  # `failed` has the reason for each unreadable row.

    is_readable = np.ones(len(x), bool)
    is_readable[list(failed)] = False
    if not is_readable[:train_count].any():
        first_photo = photos[places[0]]
        first = first_photo if isinstance(first_photo, Path) else f"row {ids[0]}"
        raise InputError(f"No image of {data.name} can be read. For {first}, {failed[0]}.")
    skipped = list(data.source.images.skipped)
    skipped += [(str(ids[row]), failed[row]) for row in sorted(failed)]
    data = with_images(data, grey_levels=levels, skipped=skipped)
    data = with_source(data, image_encoding=network.encoding if network else None)
    data = with_notes(data, _notes_on_skipped(data, skipped, is_readable[:train_count]))
    x_test = x[train_count:] if has_test else None
    data = dataclasses.replace(data, x=x[:train_count], x_test=x_test)
    if is_readable.all():
        return data
    data = select_test_rows(data, is_readable[train_count:])
    return select_rows(data, is_readable[:train_count])


def _notes_on_skipped(
    data: Dataset, skipped: list[tuple[str, str]], is_readable: np.ndarray
) -> list[str]:
    """Returns notes on the skipped files, and on classes with no readable training image."""
    notes = []
    if skipped:
        examples = listing((f"{photo_id} ({reason})" for photo_id, reason in skipped), 3)
        notes.append(f"Skipped, since they cannot be read: {len(skipped):,} in all. {examples}.")
    all_labels = data.y[data.y != UNLABELLED]
    lost_classes = np.setdiff1d(all_labels, data.y[is_readable])
    if len(lost_classes):
        names = listing(repr(data.classes[code]) for code in lost_classes)
        notes.append(f"No image of these classes can be read, so they are left out: {names}.")
    return notes


def _with_inputs_as_photos(data: Dataset) -> Dataset:
    """Keeps an array's images as the source's photos, since embeddings will replace the inputs."""
    holds_images = data.x.ndim == 4 and data.x.shape[3] <= _MAX_CHANNELS
    if not holds_images or data.x.dtype != np.uint8:
        raise InputError(
            f"An encoder needs images of uint8, but {data.name} has rows of shape "
            f"{data.x.shape[1:]} and type {data.x.dtype}."
        )
    splits = [on_demand(split) for split in (data.x, data.x_test) if split is not None]
    images = joined(splits)
    # Photos are looked up by a row's `origin`, its place in the user's file. The training rows keep
    # their places, since a corrected copy finds their labels there. Test rows get the next places.
    image_of_place = np.zeros(data.origin.max() + 1, int)  # A place with no row keeps image 0.
    image_of_place[data.origin] = np.arange(len(data.x))
    test_images = np.arange(len(data.x), len(images))
    test_places = len(image_of_place) + np.arange(len(test_images))
    photos = pick(images, np.concatenate([image_of_place, test_images]))  # One for each place.
    data = with_images(data, photos=photos)
    return dataclasses.replace(data, test_origin=None if data.x_test is None else test_places)
