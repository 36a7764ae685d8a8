"""A run's trained model: saved without pickle, loaded anywhere, and used to predict."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from noisyjax.core.inputs import Inputs
from noisyjax.core.run import Network, Variables, predict
from noisyjax.data.columns import Column, encode_columns
from noisyjax.data.dataset import as_inputs
from noisyjax.data.table import tidy
from noisyjax.engine.archive import read_archive, stamp, write_archive
from noisyjax.errors import InputError
from noisyjax.models.network import Model, as_network
from noisyjax.problem import Problem

_VERSION = 1
_BATCH_SIZE = 128


class TrainedModel:
    """A network with its input scaling and class names, as `load_model` returns it.

    Attributes:
        classes: The class of each column of `probabilities`, as text.
    """

    def __init__(self, network: Network, variables: Variables, header: dict[str, Any]) -> None:
        self.classes: tuple[str, ...] = tuple(header["classes"])
        self._network, self._variables, self._header = network, variables, header

    def probabilities(self, x: ArrayLike) -> np.ndarray:
        """[N, K]: the probability of each true class, for inputs in the training data's form."""
        if columns := [Column(**column) for column in self._header["columns"]]:
            if not isinstance(x, pd.DataFrame):
                raise InputError("The model was trained on a table, so x must be a data frame.")
            x = encode_columns("x", tidy("x", x), columns)
        rows, shape = as_inputs("x", x), tuple(self._header["shape"])
        if rows.shape[1:] != shape:
            raise InputError(f"x must hold rows of shape {shape}, but has shape {np.shape(x)}.")
        if self._header["dtype"] == "uint8" and rows.dtype.kind == "f" and 0 < abs(rows).max() <= 1:
            raise InputError("x lies within [0, 1], but the model takes values from 0 to 255.")
        scaling = (np.float32(self._header[key]) for key in ("centre", "spread", "bound"))
        inputs = Inputs(rows, *scaling)
        compiled = jax.jit(predict, static_argnums=(0, 1))
        return np.asarray(
            compiled(self._network, _BATCH_SIZE, inputs, self._variables, np.arange(len(rows)))
        )

    def predict(self, x: ArrayLike) -> np.ndarray:
        """[N]: the most probable class, as an integer if the labels were, and else as text."""
        classes = np.array(self.classes)
        if self._header["integer_classes"]:
            classes = np.array([int(name) for name in self.classes])
        return classes[self.probabilities(x).argmax(-1)]


def save_model(path: Path, model: Model, variables: Variables, problem: Problem) -> None:
    """Writes a run's model. Of a user's module it keeps the arrays, never the code."""
    header = stamp("model", _VERSION) | {
        "model": model if isinstance(model, str) else None,
        "classes": problem.classes,
        "integer_classes": problem.integer_classes,
        "columns": [dataclasses.asdict(column) for column in problem.columns],
        "shape": problem.shape,
        "dtype": problem.inputs.x.dtype.name,
        "bound": problem.inputs.bound,
        "centre": problem.inputs.centre.tolist(),
        "spread": problem.inputs.spread.tolist(),
    }
    path.parent.mkdir(exist_ok=True)
    # NumPy cannot store bfloat16, and float32 holds it exactly.
    arrays = {
        name: leaf.astype(np.float32) if leaf.dtype == jnp.bfloat16 else leaf
        for name, leaf in _by_name(variables).items()
    }
    write_archive(path, header, arrays)


def load_model(path: str | os.PathLike[str], model: Model | None = None) -> TrainedModel:
    """Loads a model that a sweep saved.

    Args:
        path: A file in the result folder's `models/`, named by the run's `run_id`.
        model: The module that the sweep was given, if it was not a built-in one.
    """
    header, arrays = read_archive(Path(path).expanduser(), "model", _VERSION)
    model = header["model"] if model is None else model
    if model is None:
        raise InputError(f"{path} holds the weights of your own module. Pass that as `model`.")
    shape = tuple(header["shape"])
    network = as_network(model, shape, len(header["classes"]))
    expected = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, *shape)))
    named = _by_name(expected)
    for name in sorted({*named, *arrays}):
        has, needs = (getattr(side.get(name), "shape", "nothing") for side in (arrays, named))
        if has != needs:
            raise InputError(f"{path} has {has} for {name}, where the model needs {needs}.")
    leaves = [jnp.asarray(arrays[name], leaf.dtype) for name, leaf in named.items()]
    return TrainedModel(network, jax.tree.unflatten(jax.tree.structure(expected), leaves), header)


def _by_name(variables: Variables) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(variables)
    }
