"""A run's trained model: saved without pickle, loaded anywhere, and used to predict."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from absl import logging
from numpy.typing import ArrayLike

from noisyjax import devices
from noisyjax.core.inputs import UNBOUNDED, Inputs
from noisyjax.data.dataset import Dataset
from noisyjax.data.formats.frames import as_pandas
from noisyjax.data.labels.values import Values, as_spelled, from_stored, take_labels, to_stored
from noisyjax.data.provenance import Encoding
from noisyjax.data.streamed import Stored
from noisyjax.data.unlabelled import read_unlabelled
from noisyjax.errors import InputError, listing
from noisyjax.fitting.display import summary_table, summary_text
from noisyjax.fitting.finetuning import Tuning
from noisyjax.fitting.model_inputs import ModelInputs
from noisyjax.models.last_layer import Headless
from noisyjax.models.network import (
    Network,
    StartsFrom,
    Variables,
    batches_per_call,
    ensemble,
    predict,
    with_convolutions,
)
from noisyjax.models.wrapping import Model, as_network, lookups_of, module_code
from noisyjax.storage.archive import read_archive, write_archive
from noisyjax.storage.schemas import MODEL
from noisyjax.tasks import task_named

_BATCH_SIZE = 128
_FINETUNED_BATCH_SIZE = 32
_NO_LABEL = -1
_BYTES_PER_CALL = 2**24  # Of the rows that are predicted at once.
_predict = jax.jit(predict, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _summarise(summary: Callable[[jax.Array], Any], logits: jax.Array) -> Any:
    return summary(logits)


class TrainedModel:
    """A network with its input scaling and class names, from `fit` or `load_model`.

    Attributes:
        classes: The class or the tag of each column of `predict_proba`, as text.
        header: All that its file holds besides the weights. See `describe_model`.
        module: The built-in name or the user's module, or None for a fine-tuned encoder.
    """

    def __init__(
        self, network: Network, variables: Variables, header: dict[str, Any], module: Model | None
    ) -> None:
        self.classes: tuple[str, ...] = tuple(header["classes"])
        self.header = header
        self.module = module
        self._network = with_convolutions(network, header["convolutions"])
        self._variables = variables
        self._reader = ModelInputs(header)
        self._task = task_named(header["task"])

    def __repr__(self) -> str:
        return summary_text("TrainedModel", self._facts())

    def _repr_html_(self) -> str:
        return summary_table("TrainedModel", self._facts())

    def _facts(self) -> dict[str, str]:
        network = self.module
        if network is None:
            network = "a fine-tuned encoder"
        elif not isinstance(network, str):
            network = getattr(network, "__name__", type(network).__name__)
        weights = sum(leaf.size for leaf in jax.tree.leaves(self._variables.params))
        if self._task.predicts_probabilities:
            outputs = f"{len(self.classes):,} ({listing(self.classes, 5)})"
        else:
            outputs = "predicted"  # A number has no classes or tags to list.
        facts = {
            "network": f"{network}, with {weights:,} weights",
            self._task.name: outputs,
            "inputs": f"rows of shape {tuple(self.header['shape'])}",
        }
        if self.header["encoder"]:
            facts["inputs"] = "photos"
        if self.header["columns"]:
            facts["inputs"] = "a table"
        encoder = self.header["encoder"] or self.header["text_encoder"]
        if encoder:
            facts["encoder"] = encoder["name"]
        return facts

    def predict(self, x: ArrayLike) -> Values:
        """Returns each row's label [N].

        That is its most probable class in the type of the training labels, its tags joined by `;`,
        or a number.
        """
        labels, _ = self._predicted(self._rows(x))
        return labels

    def predict_proba(self, x: ArrayLike) -> np.ndarray:
        """Returns the probability of each class or tag [N, K], for rows like the training data's.

        It logs a warning if a table has cells that are new, unreadable, far off or mostly missing.
        """
        if not self._task.predicts_probabilities:
            raise InputError(f"The model predicts a {self._task.name}. Call predict.")
        return self._finite_outputs(self._rows(x), self._task.activation, self._network)

    def features(self, x: ArrayLike) -> np.ndarray:
        """Returns the input of the last dense layer [N, D], concatenated over the networks."""
        no_activation = jnp.asarray
        return self._finite_outputs(self._rows(x), no_activation, Headless(self._network))

    def predictions(
        self,
        source: str | os.PathLike[str] | pd.DataFrame,
        *,
        sheet: str | None = None,
        encoding: str | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Returns a table of `id`, `label`, its `probability` and any `problem` with the row.

        An unreadable image gets no label. A row with a new, unreadable or far-off cell, or with few
        cells, gets one that may be wrong, whatever its probability. A number has no
        `probability`.

        Args:
            source: An image, a folder of images at any depth, a table or an `.npy` array.
            sheet: Which sheet of a workbook to read.
            encoding: The text encoding of a CSV or JSON Lines file. By default UTF-8, or a guess.
            progress: Show a progress bar while images or texts are read.
        """
        source = as_pandas(source)
        reader = self._reader
        ids, rows, skipped = read_unlabelled(
            source, reader.columns, self.header["feature_names"], sheet, encoding
        )
        unreadable: dict[int, str] = {}
        are_paths = isinstance(rows, np.ndarray) and rows.dtype == object
        if are_paths:
            rows, unreadable = reader.read_images(rows, progress)
            if len(unreadable) == len(ids):
                raise InputError(
                    f"No image of {source} can be read. For {ids[0]}, {unreadable[0]}."
                )
        elif isinstance(rows, pd.DataFrame) and not reader.columns:
            rows = reader.as_numbers(rows)
        x, problems = reader.encode(rows, progress)

        labels, probability = self._predicted(reader.checked(x))
        # The table has a row for each id, and then one for each skipped file, such as one that is
        # not an image. `places` has each row's index into `labels`, or `_NO_LABEL`.
        places = np.concatenate([np.arange(len(ids)), np.full(len(skipped), _NO_LABEL)])
        places[list(unreadable)] = _NO_LABEL
        labels = take_labels(labels, places)
        # Objects must stay objects. If pandas inferred their type, a missing one would become NaN.
        label_dtype = object if labels.dtype == object else None

        table = pd.DataFrame({"id": ids})
        table["problem"] = pd.Series(unreadable | problems, dtype="str")
        if skipped:
            skipped_files = pd.DataFrame(skipped, columns=["id", "problem"])
            table = pd.concat([table, skipped_files], ignore_index=True)
        table.insert(1, "label", pd.Series(labels, dtype=label_dtype))
        if probability is not None:
            probability_by_row = np.where(places == _NO_LABEL, np.nan, probability[places])
            table.insert(2, "probability", probability_by_row)
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `load_model`. Of a user's module it keeps only the arrays.

        Of a fine-tuned encoder it keeps only what was trained, and the encoder's name.
        """
        arrays = _by_name(self._variables._replace(frozen=None))
        for name, array in arrays.items():
            if array.dtype == jnp.bfloat16:  # NumPy cannot store it, and float32 holds it exactly.
                arrays[name] = array.astype(np.float32)
        write_archive(Path(path).expanduser(), MODEL, self.header, arrays)

    def inputs(self, x: Stored) -> Inputs:
        """Returns the rows with the scaling that this model trained with."""
        return Inputs(
            x,
            centre=np.float32(self.header["centre"]),
            spread=np.float32(self.header["spread"]),
            bound=np.float32(self.header["bound"]),
            frozen=self._variables.frozen,
        )

    def starting_from_weights(self, network: Network) -> Network:
        """Returns `network`, changed so that its `init` gives this model's weights.

        If this model has several networks, those are the first one's weights.
        """
        params = self._variables.params
        buffers = self._variables.buffers
        if self.header["networks"] > 1:
            return StartsFrom(network, Variables(params[0], buffers[0]))
        return StartsFrom(network, Variables(params, buffers))

    def summarise(
        self,
        x: Stored,
        summary: Callable[[jax.Array], Any] = jax.nn.softmax,
        network: Network | None = None,
    ) -> Any:
        """Returns `summary(logits)`, for unchecked rows in the form of the training rows.

        Each call of the compiled program predicts a block, which is several batches of rows.
        """
        network = self._network if network is None else network
        batch_size = _FINETUNED_BATCH_SIZE if self.header["finetune"] else _BATCH_SIZE
        batch_bytes = max(batch_size * x.nbytes // len(x), 1)
        batches_whose_logits_fit = batches_per_call(batch_size, len(self.classes))
        batches_whose_inputs_fit = max(_BYTES_PER_CALL // batch_bytes, 1)
        batches_per_block = min(batches_whose_logits_fit, batches_whose_inputs_fit)
        block_size = batches_per_block * batch_size

        def summarise_block(x_part: np.ndarray) -> Any:
            row_count = len(x_part)
            # Every block has the same shape, so that one program serves any number of rows.
            block = devices.aligned((block_size, *x.shape[1:]), x.dtype)
            block[:row_count] = x_part
            # The rest of the block is unset, so the row numbers wrap round to fill the last batch.
            row_numbers = np.arange(block_size) % row_count
            logits = _predict(
                network,
                self.inputs(block),
                batch_count=math.ceil(row_count / batch_size),
                rows=row_numbers.reshape(batches_per_block, batch_size),
                variables=self._variables,
            )
            outputs = _summarise(summary, logits)
            return jax.tree.map(lambda array: np.asarray(array)[:row_count], outputs)

        starts = range(0, len(x), block_size)
        parts = [summarise_block(x[start : start + block_size]) for start in starts]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def _rows(self, x: ArrayLike) -> Stored:
        """Returns a user's rows as the network takes them, and warns of any with a problem."""
        x, problems = self._reader.encode(as_pandas(x))
        if problems:
            row, problem = next(iter(problems.items()))
            logging.warning(
                f"{len(problems)} of {len(x)} rows have a problem, so their answers may be wrong, "
                f"however probable they seem. In row {row}, {problem}. "
                "The model's predictions() names each problem."
            )
        return self._reader.checked(x)

    def _finite_outputs(
        self, x: Stored, summary: Callable[[jax.Array], Any], network: Network
    ) -> np.ndarray:
        """Returns what `summarise` does, but refuses a row with an id that the model lacks.

        An embedding gives NaN for such an id, and `argmax` would read that NaN as class 0.
        """
        outputs = self.summarise(x, summary, network)
        id_columns = self.header["id_columns"]
        if id_columns and not np.isfinite(outputs).all():
            is_finite_row = np.isfinite(outputs).all(axis=1)
            row = int(np.flatnonzero(~is_finite_row)[0])
            highest = x[row][..., id_columns].max()
            raise InputError(
                f"The model gives NaN for row {row} of x, whose ids go up to {highest:.0f}. Give "
                "only ids that its embedding has a row for, and no row that is all padding."
            )
        return outputs

    def _predicted(self, x: Stored) -> tuple[Values, np.ndarray | None]:
        """Returns the labels of checked rows, and the probability of each if it has one."""
        activated = self._finite_outputs(x, self._task.activation, self._network)
        if self.header["decoding"] is not None:  # The outputs are tags or a number, not classes.
            return self._task.decode(self.header["decoding"], activated)
        if self.header["labels"]:
            values = from_stored(self.header["labels"])
        else:  # An older file has only the names of the classes.
            values = as_spelled(self.classes, self.header["integer_classes"])
        return take_labels(values, activated.argmax(-1)), activated.max(-1)


def describe_model(
    model: Model | None, networks: int, data: Dataset, inputs: Inputs, convolutions: str
) -> dict[str, Any]:
    """Returns a model's header: all that it needs besides its weights, as its file stores it."""
    decoding = data.task.decoding()  # How outputs become tags or a number. None for classes.
    labels = None
    if decoding is None:
        label_of_class = data.decode(np.arange(len(data.classes)))  # In the user's own type.
        labels = to_stored(label_of_class)
    return {
        "model": model if isinstance(model, str) else None,
        "networks": networks,
        "convolutions": convolutions,
        "task": data.task.name,
        "decoding": decoding,
        "classes": data.task.output_names,
        "integer_classes": data.integer_classes,
        "labels": labels,
        "feature_names": data.feature_names,
        "columns": [dataclasses.asdict(column) for column in data.columns],
        "encoder": _describe_encoder(data.source.image_encoding),
        "text_encoder": _describe_encoder(data.source.text_encoding),
        "grey_levels": data.source.images.grey_levels,
        "shape": inputs.x.shape[1:],
        "dtype": inputs.x.dtype.name,
        "bound": inputs.bound,
        "centre": inputs.centre.tolist(),
        "spread": inputs.spread.tolist(),
    }


def _describe_encoder(encoding: Encoding | None) -> dict[str, Any] | None:
    return None if encoding is None else dataclasses.asdict(encoding)


def had_scaled_inputs(header: dict[str, Any]) -> bool:
    """Returns whether any ids among a model's inputs would have been scaled or encoded."""
    if header["id_columns"]:  # Training knew them for ids, and left them as they were.
        return False
    is_shifted = any(centre != 0 for centre in header["centre"])
    is_divided = any(spread != 1 for spread in header["spread"])
    is_clipped = header["bound"] < UNBOUNDED
    return is_shifted or is_divided or is_clipped or bool(header["columns"])


def load_model(
    path: str | os.PathLike[str],
    model: Model | None = None,
    *,
    encoder: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Loads a model that a sweep, an audit or `TrainedModel.save` wrote.

    Args:
        path: An audit's `model.npz`, or a file in a sweep's `models/`, named by its `run_id`.
        model: The module that the sweep was given, if it was not a built-in one.
        encoder: Where its encoder is now, if not under the name that it trained with.

    Returns:
        The model, ready to predict.

    Example:
        >>> import tempfile, noisyjax
        >>> x = np.random.default_rng(0).normal(size=(400, 2))
        >>> [trained] = noisyjax.fit((x, x[:, 0] > 0), ["gce"], progress=False)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     trained.model.save(f"{folder}/model.npz")
        ...     print(load_model(f"{folder}/model.npz").predict([[3.0, 0.0]]))
        [ True]
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give its model.npz, or a file from its models.")
    header = read_archive(path, MODEL)
    arrays = header.pop("arrays")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(
            f"{path} holds a model that diverged. Train it with a lower learning_rate."
        )
    stored_encoder = header["encoder"] or header["text_encoder"]
    if encoder and stored_encoder:
        stored_encoder["name"] = os.fspath(encoder)
    row_shape = tuple(header["shape"])
    if header["finetune"]:
        tuned = Tuning.from_header(header).network(len(header["classes"]))
        network = ensemble(tuned, header["networks"])
        variables = _as_variables(path, arrays, network, row_shape)
        return TrainedModel(network, variables._replace(frozen=tuned.frozen), header, module=None)

    if model is None:
        model = header["model"]
    if model is None:
        raise InputError(f"{path} holds the weights of your own module. Pass that as `model`.")
    member = as_network(model, row_shape, len(header["classes"]))
    network = ensemble(member, header["networks"])
    variables = _as_variables(path, arrays, network, row_shape)
    _warn_of_differences(path, header, model, member)
    return TrainedModel(network, variables, header, model)


def _as_variables(
    path: Path, arrays: dict[str, np.ndarray], network: Network, row_shape: tuple[int, ...]
) -> Variables:
    """Returns a file's arrays as the network's variables. Refuses arrays that do not fit it."""
    template = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, *row_shape)))
    needed = _by_name(template)
    for name in sorted(needed.keys() | arrays.keys()):
        stored_shape = arrays[name].shape if name in arrays else "nothing"
        needed_shape = needed[name].shape if name in needed else "nothing"
        if stored_shape != needed_shape:
            raise InputError(
                f"{path} has {stored_shape} for {name}, where the model needs {needed_shape}."
            )
    leaves = [jnp.asarray(arrays[name], leaf.dtype) for name, leaf in needed.items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _warn_of_differences(path: Path, header: dict[str, Any], model: Model, member: Network) -> None:
    """Warns if the module has changed since it trained, or was given ids that were scaled."""
    row_shape = tuple(header["shape"])
    hash_by_versions = module_code(model, member, row_shape)  # One entry, or none if built in.
    for versions, code_hash in hash_by_versions.items():
        stored_hashes = header["code"]
        is_comparable = versions in stored_hashes  # The same JAX and Flax made both hashes.
        if is_comparable and stored_hashes[versions] != code_hash:
            logging.warning(
                "%s was trained with a module whose code differs from this one's.", path
            )
    if had_scaled_inputs(header):
        lookups = lookups_of(model, row_shape, len(header["classes"]))
        # A module that itself rescales its inputs before the lookup may take measurements.
        takes_ids = lookups is not None and not lookups.rescaled
        if takes_ids:
            logging.warning(
                "%s was trained on scaled inputs, which its module looks up as ids. It predicts "
                "as it did, but most ids are alike to it. Train it again.",
                path,
            )


def _by_name(variables: Variables) -> dict[str, Any]:
    """Returns each array under its path in the tree, such as `params/Dense_0/kernel`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(variables)
    }
