"""Where a data set's rows came from, for showing them to a person and for writing them back.

None of this enters the mathematics. A row's place is its number in the source. `Dataset.origin` has
the place of each row, so everything here stays valid when rows are picked.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from noisyjax.data.labels.values import LabelValues
from noisyjax.data.labels.written import WrittenLabels
from noisyjax.data.streamed import Stored


class Table(Protocol):
    """The cells of a table, with a row for each place."""

    def read(self) -> pd.DataFrame:
        """Returns the table's cells. The caller may change the frame."""


@dataclasses.dataclass(frozen=True, eq=False)
class FrameTable:
    """A `Table` that is in memory."""

    frame: pd.DataFrame

    def read(self) -> pd.DataFrame:
        """Returns a frame that shares the cells, until one of the two is changed."""
        return self.frame.copy(deep=False)


class SourceFile(NamedTuple):
    """What the data was read from on disk, if anything."""

    path: Path | None = None  # The file, or the folder of arrays, that holds the labels.
    sheet: str | None = None  # Of a workbook.
    encoding: str | None = None  # A text file's character set, such as cp1250, if it was named.
    folder: Path | None = None  # The folder of class folders, if it is one.


class Votes(NamedTuple):
    """The V votes of several annotators."""

    places: np.ndarray  # [V], the place in the source of the row that each vote is on.
    annotator: np.ndarray  # [V], indices into `annotators`.
    label: np.ndarray  # [V], indices into `classes`.
    annotators: tuple[str, ...]
    classes: tuple[str, ...]  # The names of the labels that were voted for.

    def rows_in(self, origin: np.ndarray) -> np.ndarray:
        """Returns [V]: each vote's row, given each row's place. It is -1 for a row left out."""
        return pd.Index(origin).get_indexer(self.places)


class LabelSource(NamedTuple):
    """Where the labels came from."""

    column: str | None = None  # Their column or array. It is None if there are only votes.
    written: WrittenLabels | None = None  # Their cells, unless each is its label as it stands.
    typed: LabelValues | None = None  # Without `written`, the labels in the type that they came in.
    is_ambiguous: bool = False  # They were read as classes, but may as well be of another task.
    marks_unlabelled: bool = False  # Whether each row with no label says so, with -1.
    voters: Sequence[str] = ()  # The table's columns that each hold one annotator's votes.
    votes: Votes | None = None
    ground_truth: Mapping[int, str] = {}  # By place, a label that the source marks as checked.


class Labellers(NamedTuple):
    """Who or what gave each label, such as a vendor or a site."""

    numbers: np.ndarray  # For each place, an index into `names`.
    names: np.ndarray  # [S], as text.


class RowNames(NamedTuple):
    """What the source says of its rows beside their ids."""

    groups: np.ndarray | None = None  # A number for each place, from the group column; or -1.
    labellers: Labellers | None = None  # From the source column.
    frame_index: pd.Index | None = None  # That of the data frame, if the source is one.
    guessed_ids: bool = False  # Whether the ids come from a column that the user did not name.


class SourceImages(NamedTuple):
    """The images behind the inputs, if the inputs were made from any."""

    photos: Stored | None = None  # For each place: its path, or its pixels [H, W, C].
    grey_levels: Mapping[str, Sequence[float]] = {}  # How deep grey photos became eight-bit ones.
    skipped: Sequence[tuple[str, str]] = ()  # Each image that could not be read, and why.


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How images or texts became embeddings."""

    name: str
    size: int  # In pixels a side, or in tokens.
    digest: str  # Of the weights.


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """All that is known of a data set beyond its arrays."""

    file: SourceFile = dataclasses.field(default_factory=SourceFile)
    labels: LabelSource = dataclasses.field(default_factory=LabelSource)
    rows: RowNames = dataclasses.field(default_factory=RowNames)
    notes: Sequence[str] = ()  # For the user, on how the data was read.
    # The arguments of `load_dataset` as JSON values, with whole paths, to load the data again.
    # `source` is None for a data frame or for votes alone, and `votes` for a data frame of votes.
    loaded_from: Mapping[str, Any] | None = None

    # What the inputs were made from, and how.
    table: Table | None = None
    images: SourceImages = dataclasses.field(default_factory=SourceImages)
    sparse: Any = None  # A wide sparse matrix, of which the inputs are only a summary.
    image_encoding: Encoding | None = None  # The network that embedded the images, if any did.
    text_encoding: Encoding | None = None  # What turned free text into features, if there is any.

    @property
    def has_files(self) -> bool:
        """Whether each row is an image file."""
        photos = self.images.photos  # [N] files, or [N, H, W, C] pixels.
        return photos is not None and photos.ndim == 1
