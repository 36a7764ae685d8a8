"""What a sweep returns."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.methods import METHODS
from noisyjax.report.statistics import breaking_points
from noisyjax.storage import first_release
from noisyjax.sweep.config import SweepConfig
from noisyjax.sweep.grid import RunSpec


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RunResult:
    """One finished run. Shares are fractions, and what is unknown or does not apply is None.

    Attributes:
        run_id: The hash under which the run and its model are stored.
        spec: Its place in the grid.
        status: `ok`, or what failed.
        test_accuracy: After the last step.
        realised_noise: The share of untrusted labels that are wrong.
        q_error: sum |q - realised_q| / K.
        q_error_before_refit: The same for the Q that training ended with, if `q` was refitted.
        q: [K, K], the method's final q[noisy, true].
        realised_q: [K, K], counted from the untrusted rows' true labels.
        curve: Arrays over the evaluations: `step`, `train_loss`, `test_accuracy` and, with up
            to 100 classes, `q` and `confusion` (c[predicted, test label]).
        ambiguous: Arrays over the rows that the ambiguity filter found: `row`, `id`, `label`,
            and [rows, 2] `classes` and `probabilities`. Empty without the filter.
        environment: The versions, the device and the wave width that trained it.
    """

    run_id: str
    spec: RunSpec
    status: str
    test_accuracy: float | None = None
    realised_noise: float | None = None
    q_error: float | None = None
    q_error_before_refit: float | None = None
    q: np.ndarray | None = dataclasses.field(default=None, repr=False)
    realised_q: np.ndarray | None = dataclasses.field(default=None, repr=False)
    curve: dict[str, np.ndarray] = dataclasses.field(repr=False)
    ambiguous: dict[str, np.ndarray] = dataclasses.field(repr=False)
    environment: dict[str, Any] = dataclasses.field(repr=False)

    @property
    def diverged(self) -> bool:
        """Whether its loss or its predictions stopped being finite."""
        return self.status.startswith("diverged")


@dataclasses.dataclass(frozen=True, eq=False)
class SweepResult:
    """A finished sweep.

    Attributes:
        runs: Every run of the grid, and any others that its folder already held.
        config: The contents of `config.json`, which has the `classes` and the sweep's `notes`.
        folder: Where the files are, if any were written.
    """

    runs: tuple[RunResult, ...] = dataclasses.field(repr=False)
    config: SweepConfig = dataclasses.field(repr=False)
    folder: Path | None

    def table(self) -> pd.DataFrame:
        """A row per run, as in `results.csv`."""
        scores = ["realised_noise", "test_accuracy", "q_error", "q_error_before_refit"]
        noisy = self.config["test_labels_are_noisy"]
        table = pd.DataFrame(
            {name: getattr(run.spec, name) for name in first_release.SPEC_KEYS}
            | {name: getattr(run, name) for name in scores}
            | {
                "ambiguous_rows": len(run.ambiguous["row"]) if run.ambiguous else None,
                "oracle": int(run.spec.oracle),
                "test_labels": "noisy" if noisy and run.realised_noise is None else "clean",
                "status": run.status,
                "run_id": run.run_id,
            }
            for run in self.runs
        )
        floats = dict.fromkeys([*scores, "alpha", "gamma", "penalty"], "float64")
        return table.astype(floats | {"ambiguous_rows": "Int64"})

    def breaking_points(self) -> pd.DataFrame:
        """A row per curve of accuracy against noise, with its `breaking_point`.

        That is the interpolated level at which the mean accuracy over seeds first falls under
        90% of its value at the lowest level, or NaN if it never does.
        """
        return breaking_points(self.table())


def in_order(runs: list[RunResult]) -> tuple[RunResult, ...]:
    """Sorts runs by method, then by the other axes, with the level and the seed last."""

    def place(run: RunResult) -> tuple[Any, ...]:
        spec = run.spec
        knobs = [value or 0 for value in (spec.alpha, spec.gamma, spec.penalty)]
        sizes = (spec.train_size, spec.clean_size, spec.clean_use or "")
        method = list(METHODS).index(spec.method)
        return (method, spec.noise, *sizes, *knobs, spec.noise_level, spec.seed)

    return tuple(sorted(runs, key=place))
