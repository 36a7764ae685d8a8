"""`--config`: the flags that repeat the sweep of a result folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from noisyjax import InputError, Training
from noisyjax.methods import METHODS
from noisyjax.methods.fields import MethodLike, as_method, method_class
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_json
from noisyjax.sweep.config import DEFAULT_LEVELS
from noisyjax.sweep.report.repeating import config_in_page

_OWN_CODE = {"model": "own module", "optimizer": "own optimizer", "augment": "own augment"}


class Replay:
    """A stored configuration. It is only ever read as data: no value of it may name code."""

    def __init__(self, source: str) -> None:
        path = Path(source).expanduser()
        self._path = path / "config.json" if path.is_dir() else path
        is_page = self._path.suffix.lower() in (".html", ".htm")
        self._config = config_in_page(path) if is_page else read_json(self._path, schemas.SWEEP)

    def flags(self, given: set[str]) -> dict[str, Any]:
        """The values of the flags that all its grids share, except those that are `given`."""
        setup, loaded = self._config["setup"], self._config["loaded_with"]
        values = {f.name: setup.get(f.name) for f in dataclasses.fields(Training)}
        values["model"] = setup["model"]
        for name, mark in _OWN_CODE.items():
            if name not in given and (
                str(values[name]).startswith(mark) or ":" in str(values[name])
            ):
                raise self._lacks(f"your own {name}", name)
        extra = loaded.get("extra_dataset")
        names = self._config["dataset"].split(" + ", 1) if extra else [self._config["dataset"]]
        if "dataset" not in given and (not loaded or names[0] == "the data frame"):
            raise InputError(f"{self._path} is of data that was in memory. Give it as --dataset.")
        values |= dict(zip(("dataset", "extra_dataset"), names, strict=False))
        values |= {k: loaded.get(k) for k in ("split", "image_size", "classes", "id_column")}
        values |= {k: (extra or loaded).get(k) for k in ("label_column", "clean_column")}
        values |= {k: loaded.get(k) for k in ("text_column", "ignore_columns", "sheet")}
        values |= {"group_column": loaded.get("group_column")}
        encoder = loaded.get("encoder")
        values["encoder"] = encoder["name"] if encoder else "none"
        if rule := setup["ambiguity"]:
            values |= {"ambiguous": rule["split"]} | {
                f"ambiguous_{k}": rule[k] for k in ("top", "second")
            }
        return {k: v for k, v in values.items() if v is not None and k not in given}

    def grids(
        self, methods: Sequence[MethodLike], noise: Sequence[Any], other_noise: bool
    ) -> list[dict[str, Any]]:
        """The fields of each grid. A user's code comes from `methods` and `noise`, by its name.

        For some `other_noise`, levels that were the stored noise's default are left open.
        """
        classes = METHODS | {method_class(m).__name__: method_class(m) for m in methods}
        functions = {kind.__name__: kind for kind in noise if callable(kind)}

        def method(entry: str | Mapping[str, Any]) -> MethodLike:
            name = entry if isinstance(entry, str) else entry["method"]
            if name not in classes:
                raise self._lacks(f"your method {name}", "methods", name)
            if isinstance(entry, str):
                return name if name in METHODS else classes[name]
            return as_method(classes[name], **entry["params"])

        def kind(entry: Any) -> Any:
            if isinstance(entry, dict) and entry["function"] not in functions:
                raise self._lacks(f"your noise {entry['function']}", "noise", entry["function"])
            return functions[entry["function"]] if isinstance(entry, dict) else entry

        def fields(stored: dict[str, Any]) -> dict[str, Any]:
            grid = stored | {"methods": [*map(method, stored["methods"])]}
            if grid.pop(DEFAULT_LEVELS, False) and other_noise:
                grid["noise_levels"] = None
            return grid | {"noise": [*map(kind, grid["noise"])]}

        return [*map(fields, self._config["grids"])]

    def _lacks(self, what: str, flag: str, name: str = "Name") -> InputError:
        return InputError(
            f"{self._path} needs {what}, and never loads code by itself. "
            f"Add --{flag}=mine.py:{name}."
        )
