"""Where a data set's rows came from, for showing them to a person and for writing them back."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from noisyjax.data.images import GreyLevels
from noisyjax.data.streamed import Stored


@dataclasses.dataclass(frozen=True)
class Encoding:
    """How images became embeddings."""

    name: str
    size: int
    digest: str  # Of the weights.


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A `Dataset`'s `origin` gives each row's place in `table` and in `photos`."""

    table: Callable[[], pd.DataFrame] | None = None  # Reads it again, since it may be large.
    path: Path | None = None  # The file, or the folder of arrays, that holds the labels.
    label_column: str | None = None  # Their column or array there.
    marks_unlabelled: bool = False  # Whether each row with no label says so, with -1.
    grey_levels: GreyLevels = dataclasses.field(default_factory=dict)  # Of deep grey photos.
    photos: Stored | None = None  # The images behind the inputs: [N] paths, or [N, H, W, C].
    encoding: Encoding | None = None
    skipped: Sequence[tuple[str, str]] = ()  # Each image that could not be read, and why.
    notes: Sequence[str] = ()

    @property
    def has_files(self) -> bool:
        """Whether each row is an image file."""
        return self.photos is not None and self.photos.ndim == 1
