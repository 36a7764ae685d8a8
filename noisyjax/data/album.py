"""Images as a data set's inputs: files that a table names, or an array through an encoder."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from noisyjax.data.columns import as_text
from noisyjax.data.dataset import (
    Dataset,
    check_classes,
    select_rows,
    select_test_rows,
    with_source,
    with_test_rows,
)
from noisyjax.data.images import GreyLevels, grey_levels
from noisyjax.data.labels import UNLABELLED
from noisyjax.data.names import find
from noisyjax.data.photos import TEST_NAMES, is_photo, split_named
from noisyjax.data.strays import repeated_headers
from noisyjax.data.streamed import Stored, joined, on_demand, pick
from noisyjax.encoder.embed import Read, embed, read_pixels
from noisyjax.encoder.pretrained import DEFAULT_ENCODER, DEFAULT_SIZE, Encoder
from noisyjax.errors import InputError, listing

PIXELS = "none"  # In place of an encoder's name.
_PIXEL_SIZE = 32


def path_column(name: str, frame: pd.DataFrame) -> str | None:
    """The column `path`, if it names images."""
    key = find(name, frame.columns, "path")
    return key if key and any(map(is_photo, as_text(frame[key].dropna().head(100)))) else None


def locate(name: str, frame: pd.DataFrame, key: str, base: Path) -> pd.DataFrame:
    """The table with its paths made absolute. Unless it has ids, the paths as given are those."""
    paths = as_text(frame[key])
    if paths.hasnans:
        raise InputError(f"{name} has no path in row {paths.isna().argmax()}.")
    headers = frame.index.isin(repeated_headers(frame))

    def full(text: str) -> str:
        path = base.absolute() / os.path.expanduser(text)  # noqa: PTH111  A name may start with ~.
        if "\\" in text and not os.path.lexists(path):  # Written on Windows.
            return full(text.replace("\\", "/"))
        return str(path)

    ids = {} if find(name, frame.columns, "id") else {"id": paths.mask(headers, "id")}
    if ids and (again := paths.duplicated() & ~headers).any():
        raise InputError(
            f"{name} lists {paths[again].iloc[0]!r} twice. Keep one, or add a column id."
        )
    return frame.assign(**{key: paths.map(full).mask(headers, paths)} | ids)[[*ids, *frame.columns]]


def as_paths(cells: pd.Series) -> np.ndarray:
    """[N] objects."""
    return np.fromiter(map(Path, cells), object, len(cells))


def as_album(data: Dataset, frame: pd.DataFrame, key: str) -> Dataset:
    """The rows of a located table, split by its column `split`. Their inputs are still to read."""
    data = with_source(dataclasses.replace(data, columns=()), photos=as_paths(frame[key]))
    if not (column := find(data.name, frame.columns, "split")):
        return data
    cells = as_text(frame[column].iloc[data.origin]).fillna("")
    kinds = cells.map({cell: split_named(cell) for cell in cells.unique()}).to_numpy(object)
    if (unknown := pd.isna(kinds)).any():
        raise InputError(
            f"Column {column!r} of {data.name} has {cells[unknown].iloc[0]!r}. Each cell must be "
            f"one of train, {listing(TEST_NAMES)}. Or rename the column."
        )
    if (kept := kinds == "train").all() or not kept.any():
        return data
    tests = ((kinds == name) & (data.best_labels != UNLABELLED) for name in TEST_NAMES)
    held = next((rows for rows in tests if rows.any()), kinds == "")
    if (idle := ~kept & ~held).any():
        note = (
            f"{idle.sum():,} images, such as {data.ids[idle][0]}, are in neither the training nor "
            "the labelled test split, and are not read."
        )
        data = with_source(data, notes=[*data.source.notes, note])
    return with_test_rows(data, kept, held)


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
        check_classes(data)  # Before minutes of encoding.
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
        raise InputError(
            f"No image of {data.name} can be read. For {photos[origin[0]]}, {failed[0]}."
        )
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
