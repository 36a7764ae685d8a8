"""What a sweep returns."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.errors import InputError, check_choice
from noisyjax.fitting.trained import TrainedModel
from noisyjax.methods import METHODS
from noisyjax.sweep.config import SweepConfig
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.report.captions import named
from noisyjax.sweep.report.latex import latex_table
from noisyjax.sweep.report.statistics import breaking_points

_PLACE = (
    *("method", "noise", "noise_level", "seed", "train_size", "clean_size", "clean_use"),
    *("alpha", "gamma", "penalty"),
)
_SCORES = ("realised_noise", "test_accuracy", "q_error", "q_error_before_refit")
_ACCURACIES = ("test_accuracy", "selected_accuracy", "last_ten_accuracy")
_MORE_ACCURACIES = ("balanced_accuracy", "best_accuracy")
ACCURACIES = (*_ACCURACIES, *_MORE_ACCURACIES)
NEEDS = {"selected_accuracy": "validation", "last_ten_accuracy": "at least 20 evaluations"}
_CURVES = (
    *("step", "train_loss", "q", "confusion", "validation_accuracy", "validation_loss"),
    *("accuracy_on_right_labels", "accuracy_on_wrong_labels", "class_accuracy"),
)
_IDENTITY = 0.95  # The mean diagonal from which a Q counts as the identity.
_RISEN = 1.2  # Times its lowest value.
_LEVEL, _MEMORISED = 0.02, 0.05  # Some 1 and 2.5 standard errors of the followed rows.
_RATES = ("learning_rate", "weight_decay")
_COLUMNS = {
    *_PLACE,
    *_SCORES,
    *_ACCURACIES,
    *_MORE_ACCURACIES,
    *_RATES,
    *("ambiguous_rows", "oracle", "test_labels", "status", "run_id", "breaking_point", "warning"),
    *("noisyjax", "imbalance", "memorising_from", "series", "family", "panel", "gain"),
} - {"alpha", "penalty"}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RunResult:
    """One finished run. Shares are fractions, and what is unknown or does not apply is None.

    Attributes:
        run_id: The hash under which the run and its model are stored.
        spec: Its place in the grid.
        status: `ok`, or what failed.
        test_accuracy: After the last step.
        class_accuracy: [K], the test accuracy of each class. It is NaN for one with no test row.
        metrics: The last value of each of the method's own, which are in the curve too.
        realised_noise: The share of untrusted labels that are wrong.
        q_error: sum |q - realised_q| / K.
        q_error_before_refit: The same for the Q that training ended with, if `q` was refitted.
        q: [K, K], the method's final q[noisy, true].
        realised_q: [K, K], counted from the untrusted rows' true labels.
        curve: Arrays over the evaluations: `step`, `train_loss`, `test_accuracy` and, with up
            to 100 classes, `q` and `confusion` (c[predicted, test label]). Where true labels are
            known, it has the training `accuracy_on_right_labels` and `accuracy_on_wrong_labels`,
            and with a validation split, `validation_accuracy` and, with up to 100 classes,
            `validation_loss`.
        ambiguous: Arrays over the rows that the ambiguity filter found: `row`, `id`, `label`,
            and [rows, 2] `classes` and `probabilities`. Empty without the filter.
        environment: The versions, the device and the wave width that trained it.
        model: The trained model, if the sweep had `keep_models`.
        state: Likewise the method's last state, unless the run was read from a folder.
    """

    run_id: str
    spec: RunSpec
    status: str
    test_accuracy: float | None = None
    class_accuracy: np.ndarray | None = dataclasses.field(default=None, repr=False)
    metrics: dict[str, float | None] = dataclasses.field(default_factory=dict)
    realised_noise: float | None = None
    q_error: float | None = None
    q_error_before_refit: float | None = None
    q: np.ndarray | None = dataclasses.field(default=None, repr=False)
    realised_q: np.ndarray | None = dataclasses.field(default=None, repr=False)
    curve: dict[str, np.ndarray] = dataclasses.field(repr=False)
    ambiguous: dict[str, np.ndarray] = dataclasses.field(repr=False)
    environment: dict[str, Any] = dataclasses.field(repr=False)
    model: TrainedModel | None = dataclasses.field(default=None, repr=False)
    state: Any = dataclasses.field(default=None, repr=False)

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean over the classes of their test accuracy."""
        each = self.class_accuracy
        return None if each is None else round(float(np.nanmean(each)), 7)

    @property
    def best_accuracy(self) -> float | None:
        """The highest point of the curve. Test labels choose it, so no user could have kept it."""
        return round(float(self.curve["test_accuracy"].max()), 7) if self.status == "ok" else None

    @property
    def memorising_from(self) -> int | None:
        """The step from which the network predicts ever more of its wrong labels, if it does.

        That is the last evaluation within two points of the lowest share, if the run ends over
        five points above that.
        """
        fitted = self.curve.get("accuracy_on_wrong_labels")
        if fitted is None or not fitted[-1] > fitted.min() + _MEMORISED:
            return None
        return int(self.curve["step"][fitted <= fitted.min() + _LEVEL][-1])

    @property
    def selected_accuracy(self) -> float | None:
        """The test accuracy at the first point of the best validation accuracy."""
        validation = self.curve.get("validation_accuracy")
        if self.status != "ok" or validation is None or np.isnan(validation).all():
            return None
        return round(float(self.curve["test_accuracy"][np.nanargmax(validation)]), 7)

    @property
    def last_ten_accuracy(self) -> float | None:
        """The mean test accuracy of the last ten evaluations, if those lie in the second half."""
        accuracy = self.curve["test_accuracy"]
        enough = self.status == "ok" and len(accuracy) >= 20
        return round(float(accuracy[-10:].mean()), 7) if enough else None

    @property
    def warning(self) -> str | None:
        """Says so if a method that should find Q has ended at the identity, against the signs."""
        if self.q is None or self.spec.oracle or np.diag(self.q).mean() < _IDENTITY:
            return None
        loss = self.curve.get("validation_loss", np.ones(1))
        if loss[-1] > _RISEN * np.nanmin(loss):
            step = self.curve["step"][np.nanargmin(loss)]
            return (
                "Q ended at the identity, although the loss on held-out noisy labels has risen "
                f"since step {step}. The network memorised its labels, so release Q before then."
            )
        if (self.realised_noise or 0) > 2 * (1 - _IDENTITY):
            return (
                f"Q ended at the identity, although {self.realised_noise:.0%} of the labels are "
                "wrong. It was released too late, or under too weak a penalty."
            )
        return None

    @property
    def release(self) -> str:
        """The version of noisyjax that trained it."""
        return self.environment["noisyjax"]

    @property
    def diverged(self) -> bool:
        """Whether its loss, its weights or its predictions stopped being finite."""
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
    _labels: Callable[[RunSpec], pd.DataFrame] | None = dataclasses.field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_labels": None}  # It holds the data.

    @property
    def method_axes(self) -> list[str]:
        """The columns of `table` that say how a run trained."""
        own = (name for run in self.runs for name in _field_columns(run.spec))
        return list(dict.fromkeys(["method", "alpha", "gamma", "penalty", *own, *_RATES]))

    def table(self) -> pd.DataFrame:
        """A row per run, as in `results.csv`. Each field of a method is a column."""
        noisy = self.config["test_labels_are_noisy"]
        table = pd.DataFrame(
            {name: getattr(run.spec, name) for name in _PLACE}
            | {name: getattr(run, name) for name in _SCORES}
            | {
                "ambiguous_rows": len(run.ambiguous["row"]) if run.ambiguous else None,
                "oracle": int(run.spec.oracle),
                "test_labels": "noisy" if noisy and run.realised_noise is None else "clean",
                "status": run.status,
                "run_id": run.run_id,
            }
            | {name: getattr(run, name) for name in _ACCURACIES}
            | {name: getattr(run.spec, name) for name in _RATES}
            | {"warning": run.warning, "noisyjax": run.release}
            | {name: getattr(run, name) for name in (*_MORE_ACCURACIES, "memorising_from")}
            | {"imbalance": run.spec.imbalance}
            | _field_columns(run.spec)
            | run.metrics
            for run in self.runs
        )
        numbers = [*_SCORES, *_ACCURACIES, *_MORE_ACCURACIES, *_RATES, "alpha", "gamma", "penalty"]
        empty = {name: "float64" for name in numbers if table[name].isna().all()}
        return table.astype(empty | dict.fromkeys(["ambiguous_rows", "memorising_from"], "Int64"))

    def class_table(self) -> pd.DataFrame:
        """A row per run and class, with its `test_accuracy`, as in `classes.csv`."""
        runs = [run for run in self.runs if run.class_accuracy is not None]
        places = pd.MultiIndex.from_product(
            [[run.run_id for run in runs], self.config["classes"]], names=["run_id", "class"]
        )
        accuracies = np.ravel([run.class_accuracy for run in runs]).astype(float).round(7)
        return pd.DataFrame({"test_accuracy": accuracies}, places).reset_index()

    def breaking_points(self) -> pd.DataFrame:
        """A row per curve of accuracy against noise, with its `breaking_point`.

        That is the interpolated level at which the mean accuracy over seeds first falls under
        90% of its value at the lowest level, or NaN if it never does. A curve also breaks at
        the first level at which a run failed.
        """
        return breaking_points(self.table(), self.method_axes)

    def latex(self, metric: str | Sequence[str] | None = None, *more: str) -> str:
        """A table for a paper, of the mean and the standard deviation over seeds, in per cent.

        A mean is bold if a paired t test supports its lead over each other method, oracles aside.

        Args:
            metric: test_accuracy, selected_accuracy, last_ten_accuracy, best_accuracy,
                balanced_accuracy, or one of a method's own. By default the first or, if the grid
                has an imbalance, the balanced one.
            *more: Others to show beside it. They may also come as one list.

        Returns:
            A `tabular` that needs the package booktabs.
        """
        table = named(self.table(), self.method_axes)
        skewed = (table["imbalance"] > 1).any() and table["balanced_accuracy"].notna().any()
        metric = metric or ("balanced_accuracy" if skewed else "test_accuracy")
        metrics = [*([metric] if isinstance(metric, str) else metric), *more]
        own = dict.fromkeys(name for run in self.runs for name in run.metrics)
        for name in metrics:
            check_choice("metric", name, (*ACCURACIES, *own))
            if name in NEEDS and table[name].isna().all():
                raise InputError(f"No run has a {name}. It needs a Training with {NEEDS[name]}.")
        return latex_table(table, metrics)

    def noisy_labels(self, run: RunResult) -> pd.DataFrame:
        """The rows and labels that a run saw, for use in another framework.

        Args:
            run: One of `runs`.

        Returns:
            In the data's order: `id`, `label`, the `true_label` if it is known, and the row's
            `role`, which is train, validation or trusted.
        """
        if self._labels is None:
            raise InputError("This copy of the results does not know its data.")
        return self._labels(run.spec)


def metric_column(name: str, spec: RunSpec) -> str:
    """A method's metric keeps its name, unless another column or curve has that."""
    taken = {*_COLUMNS, *_CURVES, *dict(spec.params), "alpha", "penalty"}
    return f"metric_{name}" if name in taken else name


def _field_columns(spec: RunSpec) -> dict[str, Any]:
    """A field that has the name of another column, as a focal loss's gamma has, gets a prefix."""
    return {f"method_{name}" if name in _COLUMNS else name: value for name, value in spec.params}


def in_order(runs: list[RunResult]) -> tuple[RunResult, ...]:
    """Sorts runs by method, then by the other axes, with the level and the seed last."""
    ranks = {name: rank for rank, name in enumerate(METHODS)}

    def place(run: RunResult) -> tuple[Any, ...]:
        spec = run.spec
        method = ranks.get(spec.method, len(ranks)), spec.method
        sizes = (spec.imbalance, spec.train_size, spec.clean_size, spec.clean_use or "")
        values = [spec.alpha, spec.gamma, spec.penalty, spec.learning_rate, spec.weight_decay]
        values += [value for _, value in spec.params]
        own = [(0, x) if isinstance(x, str) else (x or 0, "") for x in values]
        return (method, spec.noise, *sizes, own, spec.noise_level, spec.seed)

    return tuple(sorted(runs, key=place))
