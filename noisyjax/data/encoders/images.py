"""Filling in a data set's inputs from its images: as embeddings, or as squares of pixels."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from noisyjax.data.dataset import Dataset, check_variety, select_rows, select_test_rows
from noisyjax.data.encoders.embed import Read, embed, read_pixels
from noisyjax.data.encoders.hub import NO_ENCODER
from noisyjax.data.encoders.pretrained import DEFAULT_ENCODER, DEFAULT_SIZE, Encoder
from noisyjax.data.images.decode import GreyLevels, grey_levels
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.streamed import Stored, joined, on_demand, pick
from noisyjax.errors import InputError, listing

PIXELS = NO_ENCODER
_PIXEL_SIZE = 32


def reader(
    encoder: str | None, size: int | None, levels: GreyLevels, progress: bool
) -> tuple[Callable[[Stored], Read], Encoder | None]:
    """The function that turns images into inputs, and its encoder."""
    if encoder is not None and encoder.lower() == PIXELS:
        return lambda photos: read_pixels(photos, size or _PIXEL_SIZE, levels, progress), None
    chosen = Encoder(encoder or DEFAULT_ENCODER, size or DEFAULT_SIZE)
    return lambda photos: embed(photos, chosen, levels, progress), chosen


def read_images(data: Dataset, encoder: str | None, size: int | None, progress: bool) -> Dataset:
    """Fills in the inputs of both splits, and leaves out the images that cannot be read."""
    if not data.source.has_files:
        data = _as_own_source(data)
    if len(data.classes) < 2:
        check_variety(data)  # Before minutes of encoding.
    photos, count, tested = data.source.photos, len(data.y), data.test_origin is not None
    origin = np.concatenate([data.origin, data.test_origin]) if tested else data.origin
    ids = np.concatenate([data.ids, data.test_ids]) if tested else data.ids
    assert photos is not None
    levels = grey_levels(photos[origin]) if data.source.has_files else {}
    read, chosen = reader(encoder, size, levels, progress)
    x, failed = read(pick(photos, origin))
    good = ~np.isin(np.arange(len(x)), list(failed))
    skipped = [*data.source.skipped, *((str(ids[row]), failed[row]) for row in sorted(failed))]
    if not good[:count].any():
        first = photos[origin[0]] if isinstance(photos[origin[0]], Path) else f"row {ids[0]}"
        raise InputError(f"No image of {data.name} can be read. For {first}, {failed[0]}.")
    notes = list(data.source.notes)
    if skipped:
        some = listing((f"{id_} ({reason})" for id_, reason in skipped), 3)
        notes.append(f"Skipped, since they cannot be read: {len(skipped):,} in all. {some}.")
    if lost := np.setdiff1d(data.y, [UNLABELLED, *data.y[good[:count]]]).tolist():
        names = listing(repr(data.classes[k]) for k in lost)
        notes.append(f"No image of these classes can be read, so they are left out: {names}.")
    source = dataclasses.replace(
        data.source,
        encoding=chosen.encoding if chosen else None,
        grey_levels=levels,
        skipped=skipped,
        notes=notes,
    )
    data = dataclasses.replace(
        data, x=x[:count], x_test=x[count:] if tested else None, source=source
    )
    if good.all():
        return data
    return select_rows(select_test_rows(data, good[count:]), good[:count])


def _as_own_source(data: Dataset) -> Dataset:
    if data.x.ndim != 4 or data.x.dtype != np.uint8 or data.x.shape[3] > 4:
        raise InputError(
            f"An encoder needs images of uint8, but {data.name} has rows of shape "
            f"{data.x.shape[1:]} and type {data.x.dtype}."
        )
    photos = joined([on_demand(x) for x in (data.x, data.x_test) if x is not None])
    # Rows keep their places in the file, where a corrected copy looks for their labels.
    places = np.zeros(data.origin.max() + 1, int)
    places[data.origin] = np.arange(len(data.x))
    tests = np.arange(len(data.x), len(photos))
    return dataclasses.replace(
        data,
        source=dataclasses.replace(data.source, photos=pick(photos, np.r_[places, tests])),
        test_origin=None if data.x_test is None else len(places) + np.arange(len(tests)),
    )
