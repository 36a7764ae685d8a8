"""A run's trained model: saved without pickle, loaded anywhere, and used to predict."""

import dataclasses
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

from noisyjax.core.inputs import UNBOUNDED, Inputs
from noisyjax.data.dataset import Dataset
from noisyjax.data.encoders.embed import Read
from noisyjax.data.encoders.images import PIXELS, reader
from noisyjax.data.encoders.text import encode_texts
from noisyjax.data.formats.frames import as_pandas, tidy
from noisyjax.data.images.decode import grey
from noisyjax.data.input_arrays import as_inputs, in_order
from noisyjax.data.labels.values import Values, as_spelled, from_stored, take_labels, to_stored
from noisyjax.data.names import match_columns
from noisyjax.data.provenance import Encoding
from noisyjax.data.streamed import Stored, blocks
from noisyjax.data.tables.cells import Cells
from noisyjax.data.tables.columns import texts_of
from noisyjax.data.tables.features import Features, encode_columns
from noisyjax.data.tables.roles import FEATURES, Column, Role
from noisyjax.data.unlabelled import read_unlabelled
from noisyjax.errors import InputError
from noisyjax.fitting.ids import check_ids
from noisyjax.models.last_layer import Headless
from noisyjax.models.network import (
    Network,
    StartsFrom,
    Variables,
    ensemble,
    predict,
    with_convolutions,
)
from noisyjax.models.wrapping import Model, as_network, lookups_of, module_code
from noisyjax.storage.archive import read_archive, write_archive
from noisyjax.storage.schemas import MODEL

_BATCH_SIZE = 128
_predict = jax.jit(predict, static_argnums=(0, 1))


class TrainedModel:
    """A network with its input scaling and class names, from `fit` or `load_model`.

    Attributes:
        classes: The class of each column of `predict_proba`, as text.
    """

    def __init__(
        self, network: Network, variables: Variables, header: dict[str, Any], module: Model
    ) -> None:
        self.classes: tuple[str, ...] = tuple(header["classes"])
        self._network = with_convolutions(network, header["convolutions"])
        self._variables, self.header, self.module = variables, header, module
        self._columns = [Column(**x | {"role": Role(x["role"])}) for x in header["columns"]]

    def predict_proba(self, x: ArrayLike) -> np.ndarray:
        """[N, K]: the probability of each true class, for inputs in the training data's form.

        It logs a warning if a table has cells that are new to the model or unreadable.
        """
        return self._answers(self._rows(x))

    def features(self, x: ArrayLike) -> np.ndarray:
        """[N, D]: the input of the last dense layer. Those of two networks stand side by side."""
        return self._answers(self._rows(x), jnp.asarray, Headless(self._network))

    @property
    def scaling(self) -> list[Any]:
        """The centre, the spread and the bound of its inputs."""
        return [np.float32(self.header[key]) for key in ("centre", "spread", "bound")]

    def first_network(self, like: Network) -> Network:
        """That network, starting from these weights: of several networks, the first one's."""
        several = self.header["networks"] > 1
        return StartsFrom(like, Variables(*(x[0] if several else x for x in self._variables)))

    def _rows(self, x: ArrayLike) -> Stored:
        x, problems = self._encoded(as_pandas(x))
        if problems:
            row, problem = next(iter(problems.items()))
            logging.warning(
                "%d of %d rows have a problem, so their answers are less sure. In row %d, %s. "
                "The model's predictions() names each problem.",
                *(len(problems), len(x), row, problem),
            )
        return self._checked(x)

    def _checked(self, x: ArrayLike) -> Stored:
        rows, shape = as_inputs("x", x), tuple(self.header["shape"])
        if self.header["encoder"] and rows.ndim == 4 and rows.dtype == np.uint8:
            rows = self._read(rows, progress=False).x
        if rows.shape[1:] != shape:
            hint = " For a single row, give x[None]." if np.shape(x) == shape else ""
            raise InputError(
                f"x must hold rows of shape {shape}, but has shape {np.shape(x)}.{hint}"
            )
        if self.header["id_columns"]:
            looked_up = np.isin(np.arange(shape[-1]), self.header["id_columns"])
            check_ids("x", rows, looked_up, self.header["feature_names"])
            return rows
        first = next(blocks(rows))
        if self.header["dtype"] == "uint8" and rows.dtype.kind == "f" and 0 < abs(first).max() <= 1:
            raise InputError("x lies within [0, 1], but the model takes values from 0 to 255.")
        return rows

    def _answers(self, x: Stored, *how: Any) -> np.ndarray:
        """`summarise`. A NaN from an unknown id would otherwise be read as the first class."""
        answers = self.summarise(x, *how)
        if self.header["id_columns"] and not np.isfinite(answers).all():
            row = int(np.isfinite(answers).all(1).argmin())
            highest = x[row][..., self.header["id_columns"]].max()
            raise InputError(
                f"The model gives NaN for row {row} of x, whose ids go up to {highest:.0f}. Give "
                "only ids that its embedding has a row for, and no row that is all padding."
            )
        return answers

    def summarise(
        self,
        x: Stored,
        summary: Callable[[jax.Array], Any] = jax.nn.softmax,
        network: Network | None = None,
    ) -> Any:
        """`summary` of the logits, for unchecked rows that are stored as the training rows were."""

        def of(block: np.ndarray) -> Any:
            # Few shapes make few programs. XLA unrolls a loop of one pass, which rounds otherwise.
            rows = np.arange(max(len(block) + -len(block) % _BATCH_SIZE, 2 * _BATCH_SIZE))
            inputs = Inputs(block[rows % len(block)], *self.scaling)
            found = _predict(
                network or self._network,
                summary,
                inputs,
                rows.reshape(-1, _BATCH_SIZE),
                self._variables,
            )
            return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(block)], found)

        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *map(of, blocks(x)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `load_model`. Of a user's module it keeps only the arrays."""
        # NumPy cannot store bfloat16, and float32 holds it exactly.
        arrays = {
            name: leaf.astype(np.float32) if leaf.dtype == jnp.bfloat16 else leaf
            for name, leaf in _by_name(self._variables).items()
        }
        write_archive(Path(path).expanduser(), MODEL, self.header, arrays)

    def predict(self, x: ArrayLike) -> Values:
        """[N]: the most probable class, in the type of the training labels."""
        return self._labels(self.predict_proba(x).argmax(-1))

    def predictions(
        self, source: str | os.PathLike[str] | pd.DataFrame, *, progress: bool = True
    ) -> pd.DataFrame:
        """A table of `id`, `label`, its `probability` and any `problem` with the row.

        An unreadable image gets no label. A row with a new or unreadable cell gets a less sure one.

        Args:
            source: An image, a folder of images at any depth, a table or an `.npy` array.
            progress: Show a progress bar while images are read.
        """
        source = as_pandas(source)
        ids, rows, skipped = read_unlabelled(source, self._columns, self.header["feature_names"])
        failed: dict[int, str] = {}
        if isinstance(rows, np.ndarray) and rows.dtype == object:
            rows, failed = self._read(rows, progress)
            if len(failed) == len(ids):
                raise InputError(f"No image of {source} can be read. For {ids[0]}, {failed[0]}.")
        elif isinstance(rows, pd.DataFrame) and not self._columns:
            rows = self._as_numbers(rows)
        x, problems = self._encoded(rows)
        p = self._answers(self._checked(x))
        best = p.argmax(-1)
        best[list(failed)] = -1
        labels = self._labels(np.append(best, np.full(len(skipped), -1)))
        table = pd.DataFrame({"id": ids, "probability": np.where(best < 0, np.nan, p.max(-1))})
        table["problem"] = pd.Series(failed | problems, dtype="str")
        if skipped:
            table = pd.concat([table, pd.DataFrame(skipped, columns=["id", "problem"])])
        table = table.reset_index(drop=True)
        table.insert(
            1, "label", pd.Series(labels, dtype=object if labels.dtype == object else None)
        )
        return table

    def _labels(self, codes: np.ndarray) -> Values:
        if stored := self.header["labels"]:
            return take_labels(from_stored(stored), codes)
        return take_labels(as_spelled(self.classes, self.header["integer_classes"]), codes)

    def _as_numbers(self, table: pd.DataFrame) -> np.ndarray:
        """A table for a model whose inputs were a data frame of numbers."""
        if not (names := self.header["feature_names"]):
            raise InputError("The model was not trained on a table. Name images in a column path.")
        cells = Cells("The table", in_order("The table", table, names))
        x = np.column_stack([cells.clear_numbers(key) for key in cells.frame])
        for row, place in np.argwhere(np.isnan(x))[:1]:
            key = cells.frame.columns[place]
            raise InputError(f"Column {key!r} of the table has no number in row {row}. Fill it in.")
        return x

    def _encoded(self, x: Any) -> Features:
        """Columns are found by their names."""
        if not self._columns:
            return Features(in_order("x", x, self.header["feature_names"]), {})
        if not isinstance(x, pd.DataFrame):
            raise InputError("The model was trained on a table, so x must be a data frame.")
        frame = tidy("The table", x)
        names = [column.name for column in self._columns if column.role in FEATURES]
        idle = [column.name for column in self._columns if column.role not in FEATURES]
        keys = match_columns("The table", frame.columns.difference(idle, sort=False), names)
        frame = frame.rename(columns=dict(zip(keys, names, strict=True)))
        found = encode_columns("The table", frame, self._columns)
        if not (wanted := self.header["text_encoder"]):
            return found
        texts = texts_of("The table", frame, self._columns)
        embedded, encoding, _ = encode_texts(texts, wanted["name"], False, wanted["size"])
        _check_weights(wanted, encoding)
        return found._replace(x=np.hstack([found.x, embedded]))

    def _read(self, photos: Stored, progress: bool) -> Read:
        """Images in the form that the network trained on."""
        levels = self.header["grey_levels"]
        if wanted := self.header["encoder"]:
            read, encoder = reader(wanted["name"], wanted["size"], levels, progress)
            _check_weights(wanted, encoder.encoding if encoder else None)
            return read(photos)
        if self._columns:
            raise InputError("The model was trained on a table, and cannot read images.")
        side, *rest = self.header["shape"]
        if self.header["dtype"] != "uint8" or rest not in ([side, 1], [side, 3]):
            raise InputError(
                "The model was not trained on square 8-bit images, so it reads no files."
            )
        x, failed = reader(PIXELS, side, levels, progress)[0](photos)
        return Read(grey(x) if rest[1] == 1 else x, failed)


def _check_weights(wanted: dict[str, Any], found: Encoding | None) -> None:
    if not found or found.digest != wanted["digest"]:
        raise InputError(
            f"{wanted['name']} lacks the weights that the model trained with. Give their folder "
            "as encoder."
        )


def describe_model(
    model: Model, networks: int, data: Dataset, inputs: Inputs, convolutions: str
) -> dict[str, Any]:
    """All that a model needs beside its weights, as its file stores it."""
    return {
        "model": model if isinstance(model, str) else None,
        "networks": networks,
        "convolutions": convolutions,
        "classes": data.classes,
        "integer_classes": data.integer_classes,
        "labels": to_stored(data.decode(np.arange(len(data.classes)))),
        "feature_names": data.feature_names,
        "columns": [dataclasses.asdict(column) for column in data.columns],
        "encoder": data.source.encoding and dataclasses.asdict(data.source.encoding),
        "text_encoder": data.source.text_encoding and dataclasses.asdict(data.source.text_encoding),
        "grey_levels": data.source.grey_levels,
        "shape": inputs.x.shape[1:],
        "dtype": inputs.x.dtype.name,
        "bound": inputs.bound,
        "centre": inputs.centre.tolist(),
        "spread": inputs.spread.tolist(),
    }


def had_scaled_inputs(header: dict[str, Any]) -> bool:
    """Whether a model was trained on anything but ids or rows as they were given."""
    if header["id_columns"]:
        return False
    is_scaled = any(header["centre"]) or any(spread != 1 for spread in header["spread"])
    return is_scaled or header["bound"] < UNBOUNDED or bool(header["columns"])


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
    if (path := Path(path).expanduser()).is_dir():
        raise InputError(f"{path} is a folder. Give its model.npz, or a file from its models.")
    header = read_archive(path, MODEL)
    arrays = header.pop("arrays")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(
            f"{path} holds a model that diverged. Train it with a lower learning_rate."
        )
    model = header["model"] if model is None else model
    if model is None:
        raise InputError(f"{path} holds the weights of your own module. Pass that as `model`.")
    if encoder and (used := header["encoder"] or header["text_encoder"]):
        used["name"] = os.fspath(encoder)
    shape = tuple(header["shape"])
    member = as_network(model, shape, len(header["classes"]))
    network = ensemble(member, header["networks"])
    expected = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, *shape)))
    named = _by_name(expected)
    for name in sorted({*named, *arrays}):
        has, needs = (getattr(side.get(name), "shape", "nothing") for side in (arrays, named))
        if has != needs:
            raise InputError(f"{path} has {has} for {name}, where the model needs {needs}.")
    now = module_code(model, member, shape)
    if any(now.get(versions, code) != code for versions, code in header["code"].items()):
        logging.warning("%s was trained with a module whose code differs from this one's.", path)
    if had_scaled_inputs(header):
        lookups = lookups_of(model, shape, len(header["classes"]))
        if lookups and not lookups.rescaled:
            logging.warning(
                "%s was trained on scaled inputs, which its module looks up as ids. It predicts "
                "as it did, but most ids are alike to it. Train it again.",
                path,
            )
    leaves = [jnp.asarray(arrays[name], leaf.dtype) for name, leaf in named.items()]
    return TrainedModel(
        network, jax.tree.unflatten(jax.tree.structure(expected), leaves), header, model
    )


def _by_name(variables: Variables) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(variables)
    }
