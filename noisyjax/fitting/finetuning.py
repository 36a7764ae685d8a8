"""Fine-tuning the encoder that embedded a data set: the network, and the rows that it reads.

Those rows are the hidden states that the frozen blocks give, which all runs share. But an augmented
photo differs at each step. So with augmentation the rows are pixels, and the frozen blocks run
within the network.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from noisyjax import devices
from noisyjax.core.inputs import Inputs
from noisyjax.core.packing import TextLengths
from noisyjax.data.dataset import Dataset, originals
from noisyjax.data.encoders import hidden_states
from noisyjax.data.encoders.embed import read_pixels
from noisyjax.data.encoders.hidden_states import LazyRows
from noisyjax.data.encoders.hub import NO_ENCODER, check_weights
from noisyjax.data.encoders.pretrained import Encoder
from noisyjax.data.encoders.sentence_encoder import TextEncoder
from noisyjax.data.encoders.split import Split, TunedBlocks
from noisyjax.data.encoders.text import find_text_encoder
from noisyjax.data.encoders.tuned_transformer import TunedTransformer
from noisyjax.data.images.decode import GreyLevels
from noisyjax.data.provenance import Encoding
from noisyjax.data.streamed import Stored, Streamed, joined, on_demand, pick
from noisyjax.data.tables.columns import texts_of
from noisyjax.errors import InputError
from noisyjax.models.finetuned import Finetuned
from noisyjax.training.recipe import Training

_RATE_FACTOR = 30  # For one tuned block whose weights have a spread of 1.
_LARGEST_FEATURE = float(np.finfo(np.float16).max)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tuning:
    """How an encoder is fine-tuned. A saved model stores it, and builds its network from it.

    Attributes:
        finetune: As in `Training`.
        reads: "text", "photos" or, if the network itself runs the frozen blocks, "pixels".
        encoding: The encoder.
        table_features: How many features a table has beside its text.
        lengths: Of the texts that it trained on.
    """

    finetune: int | str
    reads: str
    encoding: Encoding
    table_features: int = 0
    lengths: TextLengths | None = None

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> "Tuning":
        """Returns what a saved model's header describes."""
        stored = header["finetune"]
        stored_encoding = header["encoder"] or header["text_encoder"]  # It has one or the other.
        return cls(
            finetune=stored["finetune"],
            reads=stored["reads"],
            encoding=Encoding(**stored_encoding),
            table_features=stored["table_features"],
            lengths=None if stored["lengths"] is None else TextLengths(*stored["lengths"]),
        )

    def for_header(self) -> dict[str, Any]:
        """Returns a header's entry `finetune`. The encoder has an entry of its own."""
        return {name: value for name, value in vars(self).items() if name != "encoding"}

    @property
    def _blocks(self) -> TunedBlocks:
        """How many blocks are tuned. With lora, that is all of them."""
        return self.finetune if isinstance(self.finetune, int) else "all"

    def network(self, classes: int) -> Finetuned:
        """Returns the network, with the encoder's pretrained weights.

        The encoder's frozen blocks are called its trunk, and the tuned ones its top.
        """
        split = self.split()
        top = split.top
        if isinstance(top, TunedTransformer):
            top = dataclasses.replace(top, lengths=self.lengths)
        elif self.finetune == "lora":
            raise InputError(
                f"lora adapts a transformer, which {self.encoding.name} is not. Give finetune a "
                "number of blocks."
            )
        runs_trunk = self.reads == "pixels"
        frozen = {"top": split.top_weights, "trunk": split.trunk_params if runs_trunk else None}
        return Finetuned(
            name=f"{self.encoding.digest} {self.encoding.size} {split.depth} {self.reads}",
            top=top,
            trunk=split.trunk if runs_trunk else None,
            frozen=jax.tree.map(devices.shareable, frozen),
            has_adapters=self.finetune == "lora",
            table_features=self.table_features,
            classes=classes,
        )

    def split(self) -> Split:
        """Returns the encoder's frozen part, the trunk, and its tuned part, the top."""
        return self.text_encoder().split if self.reads == "text" else self.image_encoder().split

    def text_encoder(self) -> TextEncoder:
        """Returns the encoder of texts, which stops after its frozen blocks."""
        return _text_encoder(self.encoding, self._blocks)

    def image_encoder(self) -> Encoder:
        """Returns the encoder of photos, which stops after its frozen blocks."""
        return _image_encoder(self.encoding, self._blocks)

    def photo_rows(self, photos: Stored, levels: GreyLevels, *, keep: bool) -> LazyRows:
        """Returns what the network reads of these photos: their hidden states, or their pixels.

        With `keep`, hidden states stay in the cache.
        """
        if self.reads == "photos":
            return hidden_states.of_photos(photos, self.image_encoder(), levels, keep=keep)

        size = self.encoding.size
        pixels = np.zeros(0, np.uint8)  # Empty until `decode_photos` is called, before any read.

        def decode_photos(progress: bool) -> dict[int, str]:
            """Fills `pixels`. Returns, by row, why any photo could not be read."""
            nonlocal pixels
            pixels, failed = read_pixels(photos, size, levels, progress)
            return failed

        shape = (len(photos), size, size, 3)
        x = Streamed(shape, np.dtype(np.uint8), lambda rows: pixels[rows])
        return LazyRows(x=x, compute=decode_photos)

    def text_rows(self, table: np.ndarray, texts: np.ndarray, *, keep: bool) -> LazyRows:
        """Returns rows that hold the features in `table`, and then the texts' hidden states."""
        encoded_texts = hidden_states.of_texts(list(texts), self.text_encoder(), keep=keep)
        hidden = encoded_texts.x
        # The features take the type of the hidden states, and must not overflow if it is float16.
        features = table.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE).astype(hidden.dtype)
        shape = (len(texts), features.shape[1] + hidden.shape[1])

        def read(rows: np.ndarray) -> np.ndarray:
            return np.hstack([features[rows], hidden[rows]])

        return dataclasses.replace(encoded_texts, x=Streamed(shape, hidden.dtype, read))


class TunedData:
    """A data set as a fine-tuned network reads it.

    Attributes:
        tuning: How its encoder is fine-tuned.
        network: The network.
        warnings: For the user.
        data: The data set with other inputs, which can be read once `compute` has been called.
    """

    def __init__(self, data: Dataset, training: Training) -> None:
        text_encoding = data.source.text_encoding
        if data.source.image_encoding is not None:
            self.tuning, self._rows = _of_photos(data, training)
        elif text_encoding is not None and text_encoding.name != NO_ENCODER:
            self.tuning, self._rows = _of_texts(data, training)
        else:
            raise InputError(
                f"finetune needs photos or text that an encoder has embedded, and {data.name} was "
                "read with no encoder. If it has photos or text, leave out encoder=none. For an "
                "array of images, name an encoder."
            )
        self.network = self.tuning.network(data.outputs)
        self.warnings = list(self._rows.warnings)
        self._is_computed = False

        train_count = len(data.x)  # The test rows come after these.
        x = pick(self._rows.x, slice(train_count))
        x_test = None if data.x_test is None else pick(self._rows.x, slice(train_count, None))
        self.data = dataclasses.replace(data, x=x, x_test=x_test)

    def compute(self, progress: bool) -> None:
        """Runs the frozen blocks on the rows that the cache lacks, unless that has been done."""
        if self._is_computed:
            return
        failed = self._rows.compute(progress)
        if failed:
            reason = next(iter(failed.values()))
            raise InputError(f"A photo of {self.data.name} can no longer be read: {reason}.")
        self._is_computed = True

    @functools.cached_property
    def default_rate_factor(self) -> float:
        """The encoder's learning rate, over that of the output layer.

        Adam's steps do not depend on the size of the weights, so small weights get a lower rate.
        The changes of several blocks add up, so the rate is divided by their number.
        """
        if self.network.has_adapters:
            return 1.0
        split = self.tuning.split()
        kernels = [array for array in jax.tree.leaves(split.top_weights) if array.ndim > 1]
        spread = np.median([kernel.std() for kernel in kernels])
        return float(_RATE_FACTOR * spread / split.depth)

    @property
    def inputs(self) -> Inputs:
        """The training rows, with the pretrained weights. Pixels are scaled as in pretraining."""
        centre = np.zeros(1, np.float32)
        spread = np.ones(1, np.float32)
        if self.tuning.reads == "pixels":
            centre, spread = self.tuning.image_encoder().pixel_scaling
        return Inputs(self.data.x, centre, spread, frozen=self.network.frozen)


def _of_photos(data: Dataset, training: Training) -> tuple[Tuning, LazyRows]:
    """Returns how the encoder of photos is tuned, and the training rows, then the test rows."""
    assert data.source.image_encoding is not None and training.finetune is not None
    is_augmented = training.crop or training.flip or training.augment is not None
    tuning = Tuning(
        finetune=training.finetune,
        reads="pixels" if is_augmented else "photos",
        encoding=data.source.image_encoding,
    )
    photo_sets = [originals(data)]  # `data.x` holds only the photos' embeddings.
    if data.x_test is not None:
        photo_sets.append(originals(data, test=True))
    photos = joined([on_demand(photo_set) for photo_set in photo_sets])  # This copies no photo.
    return tuning, tuning.photo_rows(photos, data.source.images.grey_levels, keep=True)


def _of_texts(data: Dataset, training: Training) -> tuple[Tuning, LazyRows]:
    """Returns how the encoder of texts is tuned, and the training rows, then the test rows."""
    assert data.source.text_encoding is not None and data.source.table is not None
    assert training.finetune is not None
    has_built_in_augment = isinstance(training.augment, str)  # cutout or randaugment.
    if training.crop or training.flip or has_built_in_augment:
        raise InputError(
            f"crop, flip, cutout and randaugment need images, but {data.name} is text."
        )
    tuning = Tuning(
        finetune=training.finetune,
        reads="text",
        encoding=data.source.text_encoding,
        table_features=sum(column.width for column in data.columns),
    )
    table_rows = data.origin  # Each row's number in the table that it was read from.
    features = data.x[:]
    if data.x_test is not None and data.test_origin is not None:
        table_rows = np.concatenate([table_rows, data.test_origin])
        features = np.concatenate([features, data.x_test[:]])
    all_texts = texts_of(data.name, data.source.table.read(), data.columns)
    texts = all_texts[table_rows]
    table_features = features[:, : tuning.table_features]  # The text's embedding comes after them.
    rows = tuning.text_rows(table_features, texts, keep=True)
    return dataclasses.replace(tuning, lengths=rows.lengths), rows


@functools.lru_cache(maxsize=1)  # An audit makes several jobs, and a model predicts many times.
def _text_encoder(encoding: Encoding, tuned_blocks: TunedBlocks) -> TextEncoder:
    files = find_text_encoder(encoding.name)
    check_weights(encoding, files.weights_digest)
    return TextEncoder(files, tuned_blocks)


@functools.lru_cache(maxsize=1)
def _image_encoder(encoding: Encoding, tuned_blocks: TunedBlocks) -> Encoder:
    encoder = Encoder(encoding.name, encoding.size, tuned_blocks)
    check_weights(encoding, encoder.encoding.digest)
    return encoder


def check_no_other_model(training: Training, model: object) -> None:
    """Refuses a model beside `finetune`. Call it before the data is loaded, which may take long."""
    if training.finetune is not None and model is not None:
        raise InputError("finetune trains the encoder as the model. Leave out model.")
