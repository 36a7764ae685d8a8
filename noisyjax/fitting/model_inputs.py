"""Turning new tables, texts and images into rows of the form that a model trained on."""

from typing import Any

import numpy as np
import pandas as pd
from absl import logging
from numpy.typing import ArrayLike

from noisyjax.data.encoders.hidden_states import LazyRows
from noisyjax.data.encoders.hub import check_weights
from noisyjax.data.encoders.images import PIXELS, reader
from noisyjax.data.encoders.text import encode_texts
from noisyjax.data.formats.frames import tidy
from noisyjax.data.images.decode import grey
from noisyjax.data.input_arrays import as_inputs, in_order
from noisyjax.data.names import match_columns
from noisyjax.data.provenance import Encoding
from noisyjax.data.streamed import Stored, blocks
from noisyjax.data.tables.cells import Cells
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.features import Features, encode_columns
from noisyjax.data.tables.roles import FEATURES, Column, Role
from noisyjax.errors import InputError
from noisyjax.fitting.finetuning import Tuning
from noisyjax.fitting.ids import check_ids

_TABLE = "The table"  # What messages call it.


class ModelInputs:
    """Reads new data as a model's header describes its training data."""

    def __init__(self, header: dict[str, Any]) -> None:
        self._header = header
        self._tuning = Tuning.from_header(header) if header["finetune"] else None
        self.columns = []  # Empty unless the model trained on a table.
        for stored in header["columns"]:
            fields = stored | {"role": Role(stored["role"])}
            self.columns.append(Column(**fields))

    def encode(self, x: Any, progress: bool = False) -> Features:
        """Returns the features of `x`, and any problem of each row. Columns are found by name."""
        if not self.columns:
            # A data frame gets its columns in the training order. An array stays as it is.
            ordered = in_order("x", x, self._header["feature_names"])
            return Features(ordered, {})
        if not isinstance(x, pd.DataFrame):
            raise InputError("The model was trained on a table, so x must be a data frame.")
        frame = self._with_training_names(tidy(_TABLE, x))
        features = encode_columns(_TABLE, frame, self.columns)

        encoder = self._header["text_encoder"]
        if not encoder:
            return features
        texts = texts_of(_TABLE, frame, self.columns)
        if self._tuning is not None:
            # These rows are not kept in the cache. `compute` runs the encoder's frozen blocks.
            lazy_rows: Any = self._tuning.text_rows(features.x, texts, keep=False)
            for warning in lazy_rows.warnings:
                logging.warning(warning)
            lazy_rows.compute(progress)
            return features._replace(x=lazy_rows)
        embeddings, encoding, _ = encode_texts(texts, encoder["name"], progress, encoder["size"])
        check_weights(Encoding(**encoder), encoding.digest)
        return features._replace(x=np.hstack([features.x, embeddings]))

    def _with_training_names(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Spells the names of the feature columns as the training table did."""
        feature_names = [column.name for column in self.columns if column.role in FEATURES]
        other_names = [column.name for column in self.columns if column.role not in FEATURES]
        candidates = frame.columns.difference(other_names, sort=False)
        spellings = match_columns(_TABLE, candidates, feature_names)
        training_name_of = dict(zip(spellings, feature_names, strict=True))
        return frame.rename(columns=training_name_of)

    def checked(self, x: ArrayLike) -> Stored:
        """Returns the rows as the network takes them. Refuses another shape or scale."""
        header = self._header
        if isinstance(x, LazyRows):
            # `encode` or `read_images` made these for this network, so they need no check.
            return x.x  # Their array, which is read on demand.
        rows = as_inputs("x", x)
        are_images = rows.ndim == 4 and rows.dtype == np.uint8
        if self._tuning is not None:
            if not are_images:
                raise InputError(
                    f"A fine-tuned model needs the images themselves, as uint8 [N, H, W, C], but x "
                    f"has shape {np.shape(x)} and type {rows.dtype}."
                )
            lazy_rows, _ = self.read_images(rows, progress=False)
            return lazy_rows.x
        if header["encoder"] and are_images:  # The network takes their embeddings.
            rows, _ = self.read_images(rows, progress=False)

        row_shape = tuple(header["shape"])
        if rows.shape[1:] != row_shape:
            hint = " For a single row, give x[None]." if np.shape(x) == row_shape else ""
            raise InputError(
                f"x must hold rows of shape {row_shape}, but has shape {np.shape(x)}.{hint}"
            )
        if header["id_columns"]:
            is_looked_up = np.isin(np.arange(row_shape[-1]), header["id_columns"])
            check_ids("x", rows, is_looked_up, header["feature_names"])
        elif header["dtype"] == "uint8" and rows.dtype.kind == "f":
            # Floats that all lie within [0, 1] are probably pixels that were divided by 255.
            first_block = next(blocks(rows))
            largest = abs(first_block).max()
            if 0 < largest <= 1:
                raise InputError("x lies within [0, 1], but the model takes values from 0 to 255.")
        return rows

    def as_numbers(self, table: pd.DataFrame) -> np.ndarray:
        """Returns a table's features [N, D], for a model that trained on a frame of numbers."""
        names = self._header["feature_names"]
        if not names:
            raise InputError("The model was not trained on a table. Name images in a column path.")
        cells = Cells(_TABLE, in_order(_TABLE, table, names))
        # A cell that is no number becomes NaN. One that is unclear, as 1,234 may be, is refused.
        numbers_by_column = [cells.clear_numbers(name) for name in cells.frame.columns]
        x = np.column_stack(numbers_by_column)
        if np.isnan(x).any():
            row, column = np.argwhere(np.isnan(x))[0]
            name = cells.frame.columns[column]
            raise InputError(
                f"Column {name!r} of the table has no number in row {row}. Fill it in."
            )
        return x

    def read_images(self, photos: Stored, progress: bool) -> tuple[Any, dict[int, str]]:
        """Returns rows for `checked` from image files or arrays, and why any cannot be read.

        The rows are `LazyRows` for a fine-tuned encoder, embeddings for a frozen one, or pixels.
        """
        header = self._header
        grey_levels = header["grey_levels"]
        if header["encoder"] and self._tuning is not None:
            rows = self._tuning.photo_rows(photos, grey_levels, keep=False)
            unreadable = rows.compute(progress)
            return rows, unreadable
        if header["encoder"]:
            wanted = Encoding(**header["encoder"])
            read, encoder = reader(wanted.name, wanted.size, grey_levels, progress)
            # `encoder` is None only if the name is "pixels", which has no weights and is refused.
            digest = encoder.encoding.digest if encoder else None
            check_weights(wanted, digest)
            return read(photos)
        if self.columns:
            raise InputError("The model was trained on a table, and cannot read images.")

        shape = tuple(header["shape"])
        side = shape[0]
        is_square_image = shape in ((side, side, 1), (side, side, 3))
        if header["dtype"] != "uint8" or not is_square_image:
            raise InputError(
                "The model was not trained on square 8-bit images, so it reads no files."
            )
        read, _ = reader(PIXELS, side, grey_levels, progress)
        pixels, failures = read(photos)
        channels = shape[-1]
        if channels == 1:
            pixels = grey(pixels)
        return pixels, failures
