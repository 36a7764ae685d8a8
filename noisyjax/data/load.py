"""From a name, a path or a data frame to a `Dataset` whose inputs a network can take."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.data.dataset import (
    Dataset,
    select_classes,
    with_label_source,
    with_row_names,
    with_source,
)
from noisyjax.data.encoders.images import PIXELS, read_images
from noisyjax.data.encoders.pretrained import DEFAULT_SIZE
from noisyjax.data.encoders.text import with_text
from noisyjax.data.formats.frames import as_pandas
from noisyjax.data.images.decode import grey, resize
from noisyjax.data.labels.vote_table import VoteSource, read_votes
from noisyjax.data.reading import Request, read_frame, read_source
from noisyjax.data.streamed import RESIDENT_BYTES, Stored, Streamed, converted
from noisyjax.data.tables.roles import Role
from noisyjax.data.tables.table import NamedColumns
from noisyjax.errors import InputError, check_int
from noisyjax.memory import check_images

_LARGEST_IMAGE = 1024  # Pixels a side.


def load_dataset(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    label_column: str | Sequence[str] | None = None,
    task: str | None = None,
    clean_column: str | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    source_column: str | None = None,
    split: str = "train",
    classes: Sequence[str | int] | None = None,
    image_size: int | None = None,
    encoder: str | os.PathLike[str] | None = None,
    text_column: str | Sequence[str] = (),
    ignore_columns: str | Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    votes: VoteSource | None = None,
    annotator_columns: Sequence[str] = (),
    for_finetune: int | str | None = None,
    progress: bool = True,
) -> Dataset:
    """Reads and checks a data set.

    Args:
        source: `mnist_sample`, a folder of class folders, of IDX or of `.npy` files, an `.npz`
            archive, a table (CSV, Parquet, Excel or JSON Lines), an export of Label Studio, a
            data frame or a TFDS name.
        label_column: The column, array or TFDS feature that holds labels which are already noisy.
            Without it and `clean_column`, the set's own labels are taken as true. Tags may have
            a column each.
        task: `classes`, or for the audit `tags` or `number`. By default the labels show it.
        clean_column: The one that holds the true labels of the same rows.
        id_column: The one that names the rows. By default `id`, or one such as `customerID`.
        group_column: The one that rows share if they belong together, such as a patient's id.
            They stay on one side of every split, and it is no feature.
        source_column: The one that says who or what gave each label, such as a vendor or a site.
            It is no feature. The audit learns and reports each source's errors.
        split: The training rows: any TFDS split, or for files a slice such as `train[:5000]`.
        classes: Keep only the rows of these classes.
        image_size: Bring images to this many pixels a side.
        encoder: The pretrained network that turns images or text into embeddings: a Hugging Face
            name, a folder, or `none`. By default image files and text get one, and arrays none.
        text_column: A table's columns of free text. It is not needed if text is the only feature.
        ignore_columns: A table's columns that are no features.
        sheet: Which sheet of a workbook to read, if it has several.
        encoding: That of a CSV or JSON Lines file, such as `cp1250`. By default it is UTF-8, or
            else it is guessed.
        votes: A table of `id`, `annotator` and `label`. Unless `label_column` is given, a table's
            or a folder's labels are then the majority of the votes.
        annotator_columns: The same votes as columns of the table, one for each annotator.
        for_finetune: The `finetune` of the recipe that will train on it. If that is a number
            of blocks, new texts' hidden states are cached as they are embedded, which saves a
            second pass through the encoder. The data set is the same.
        progress: Show a progress bar while images or texts are read.

    Returns:
        The checked data, for `run_sweep`, `run_audit` or `fit`.

    Example:
        >>> load_dataset("mnist_sample", split="train[:100]", classes=[3, 5]).classes
        ('3', '5')
    """
    options = LoadOptions(
        label_column=label_column,
        task=task,
        clean_column=clean_column,
        id_column=id_column,
        group_column=group_column,
        source_column=source_column,
        split=split,
        classes=classes,
        image_size=image_size,
        encoder=encoder,
        text_column=text_column,
        ignore_columns=ignore_columns,
        sheet=sheet,
        encoding=encoding,
        votes=votes,
        annotator_columns=annotator_columns,
        for_finetune=for_finetune,
        progress=progress,
    )
    return load(source, options)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LoadOptions:
    """The keywords of `load_dataset`, which describes them."""

    label_column: str | Sequence[str] | None = None
    task: str | None = None
    clean_column: str | None = None
    id_column: str | None = None
    group_column: str | None = None
    source_column: str | None = None
    split: str = "train"
    classes: Sequence[str | int] | None = None
    image_size: int | None = None
    encoder: str | os.PathLike[str] | None = None
    text_column: str | Sequence[str] = ()
    ignore_columns: str | Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    votes: VoteSource | None = None
    annotator_columns: Sequence[str] = ()
    for_finetune: int | str | None = None
    progress: bool = True

    @property
    def encoder_name(self) -> str | None:
        """The encoder as text."""
        return None if self.encoder is None else os.fspath(self.encoder)

    @property
    def names_an_encoder(self) -> bool:
        """Whether the user asks for embeddings, and does not merely accept the default."""
        return self.encoder_name is not None and self.encoder_name.lower() != PIXELS

    def blocks_to_cache_before(self) -> int:
        """Returns how many of the encoder's last blocks will be tuned, so their input is cached.

        It returns 0 if there is nothing to cache.
        """
        if self.for_finetune in (None, "all", "lora"):  # With the last two, no block is frozen.
            return 0
        if isinstance(self.for_finetune, str):
            raise InputError(
                f"for_finetune must be a number of blocks, all or lora, not {self.for_finetune!r}."
            )
        return check_int("for_finetune", self.for_finetune, low=1)

    def checked_image_size(self) -> int | None:
        """Returns `image_size` as an int. Refuses one that is out of range."""
        if self.image_size is None:
            return None
        return check_int("image_size", self.image_size, low=1, high=_LARGEST_IMAGE)

    def named_columns(self) -> NamedColumns:
        """Returns those of the options that name a table's columns."""
        for option in ("clean_column", "id_column", "group_column", "source_column"):
            if np.ndim(getattr(self, option)) > 0:
                raise InputError(f"{option} takes the name of one column, and not its values.")
        labels = ",".join(_as_list(self.label_column))
        annotators = _as_list(self.annotator_columns)
        if self.votes is not None and annotators:
            raise InputError("Give votes or annotator_columns, not both.")
        has_votes = self.votes is not None or bool(annotators)
        if self.source_column and has_votes:
            raise InputError("Votes already name their annotators. Leave out source_column.")
        return NamedColumns(
            label=labels if labels else None,
            clean=self.clean_column,
            id=self.id_column,
            text=_as_list(self.text_column),
            ignored=_as_list(self.ignore_columns),
            annotators=annotators,
            group=self.group_column,
            source=self.source_column,
            has_votes=has_votes,
            task=self.task,
        )


def _as_list(names: str | Sequence[Any] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else [str(name) for name in names]


def load(source: str | os.PathLike[str] | pd.DataFrame, options: LoadOptions) -> Dataset:
    """Does the work of `load_dataset`."""
    data = read_source(as_pandas(source), _request(options))
    return with_source(_prepared(data, options), loaded_from=_arguments(source, options))


def load_votes(options: LoadOptions) -> Dataset:
    """Makes a data set of votes alone. It has a row for each of their ids, and no features."""
    request = _request(options)
    assert request.votes is not None
    ids = request.votes.votes[["id"]].drop_duplicates(ignore_index=True)
    data = read_frame(request.votes.name, ids, request)
    data = with_row_names(data, frame_index=None)  # The frame of ids is not the user's own.
    data = _prepared(data, options)
    loaded_from = _arguments(source=None, options=options) | {"has_only_votes": True}
    return with_source(data, loaded_from=loaded_from)


def _arguments(source: object, options: LoadOptions) -> dict[str, Any]:
    """Returns the arguments that would load the data again, for `Source.loaded_from`."""
    arguments = {"source": _whole_path(source)}
    for field in dataclasses.fields(options):
        if field.name == "for_finetune":  # A review loads the data again, and trains nothing.
            continue
        value = getattr(options, field.name)
        if field.name in ("votes", "encoder"):
            arguments[field.name] = _whole_path(value)
        else:
            arguments[field.name] = np.asarray(value).tolist()  # Any sequence becomes a list.
    return arguments


def _whole_path(source: object) -> Any:
    """Returns an existing path as an absolute one, and any other name as it is.

    Anything else, such as a data frame, gives None.
    """
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    return str(path.absolute()) if path.exists() else os.fspath(source)


def _request(options: LoadOptions) -> Request:
    image_size = options.checked_image_size()
    if image_size is None and options.names_an_encoder:
        image_size = DEFAULT_SIZE
    return Request(
        named=options.named_columns(),
        split=options.split,
        sheet=options.sheet,
        encoding=options.encoding,
        votes=None if options.votes is None else read_votes(options.votes, options.encoding),
        image_size=image_size,
    )


def _prepared(data: Dataset, options: LoadOptions) -> Dataset:
    """Keeps the wanted classes, turns images and text into inputs, and records the options."""
    if options.classes is not None:
        data = select_classes(data, options.classes)
        truths = data.source.labels.ground_truth
        kept = {place: label for place, label in truths.items() if label in data.classes}
        data = with_label_source(data, ground_truth=kept)

    image_size = options.checked_image_size()
    if any(column.role == Role.TEXT for column in data.columns):
        data = with_text(
            data, options.encoder_name, options.progress, options.blocks_to_cache_before()
        )
    elif data.source.has_files or options.names_an_encoder:
        data = read_images(data, options.encoder_name, image_size, options.progress)
    elif image_size is not None:
        data = _with_resized_images(data, image_size)
    return dataclasses.replace(data, options=_recorded_options(data, options))


def _recorded_options(data: Dataset, options: LoadOptions) -> dict[str, object]:
    """Returns the options as a result folder stores them. Some are left out unless they are set."""
    named = options.named_columns()
    recorded: dict[str, object] = {
        "label_column": named.label,
        "clean_column": named.clean,
        "split": options.split,
    }
    if_set = {
        "id_column": named.id,
        "classes": _as_list(options.classes),
        "text_column": named.text,
        "ignore_columns": named.ignored,
        "sheet": options.sheet,
        "encoding": options.encoding,
        "group_column": named.group,
        "source_column": named.source,
        "task": named.task,
    }
    recorded.update({name: value for name, value in if_set.items() if value})
    recorded["image_size"] = options.checked_image_size()
    used_encoder = data.source.image_encoding
    if used_encoder is None:
        used_encoder = data.source.text_encoding
    recorded["encoder"] = None if used_encoder is None else dataclasses.asdict(used_encoder)
    return recorded


def _with_resized_images(data: Dataset, size: int) -> Dataset:
    """Brings arrays of images to so many pixels a side."""
    if data.x.ndim != 4:
        raise InputError(f"image_size is {size}, but {data.name} holds features, not images.")
    splits = [x for x in (data.x, data.x_test) if x is not None]
    needed_bytes = sum(_bytes_when_resized(x, size) for x in splits)
    check_images(data.name, size, needed_bytes)  # It refuses images that memory cannot hold.
    x_test = None if data.x_test is None else _resized(data.x_test, size)
    return dataclasses.replace(data, x=_resized(data.x, size), x_test=x_test)


def _bytes_when_resized(images: Stored, size: int) -> int:
    """Returns the new memory that a split will take: none if it stays as it is, or on disk."""
    if images.shape[1:3] == (size, size):
        return 0
    channels = images.shape[3]
    needed = len(images) * size**2 * channels * images.dtype.itemsize
    stays_on_disk = isinstance(images, Streamed) and needed > RESIDENT_BYTES
    return 0 if stays_on_disk else needed


def _resized(images: Stored, size: int) -> Stored:
    if images.shape[1:3] == (size, size):
        return images

    def resize_all(rows: Stored) -> np.ndarray:
        row_shape = (size, size, rows.shape[3])
        row_type = np.dtype((rows.dtype, row_shape))  # With it, np.fromiter takes whole images.
        return np.fromiter((resize(image, size) for image in rows), row_type, len(rows))

    goes_into_memory = _bytes_when_resized(images, size) > 0
    if goes_into_memory:
        return resize_all(images)
    return converted(images, resize_all)  # They stay on disk, and are resized as they are read.


def load_like(source: str | os.PathLike[str], main: Dataset, **options: Any) -> Dataset:
    """Loads a second data set, with its images in the form of the main one's."""
    encoder = main.source.image_encoding  # The network that embedded its images, if any did.
    if encoder is not None:
        return load_dataset(source, encoder=encoder.name, image_size=encoder.size, **options)
    is_square = main.x.ndim == 4 and main.x.shape[1] == main.x.shape[2]
    size = main.x.shape[1] if is_square else None
    data = load_dataset(source, encoder=PIXELS, image_size=size, **options)
    main_is_grey = main.x.shape[3:] == (1,)  # Images with one channel. Features have no such axis.
    if data.source.has_files and main_is_grey:  # Image files are always read in colour.
        pixels = data.x[:]  # An array, even if the rows were on disk.
        return dataclasses.replace(data, x=grey(pixels))
    return data
