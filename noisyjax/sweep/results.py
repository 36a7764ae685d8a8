"""What a sweep returns, and the columns of its table."""

import dataclasses
import functools
import html
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.errors import InputError, check_choice
from noisyjax.methods import METHODS
from noisyjax.sweep.config import SweepConfig
from noisyjax.sweep.grid import RATES, RunSpec
from noisyjax.sweep.predictions import read_predictions
from noisyjax.sweep.report import selection, tables
from noisyjax.sweep.report.captions import with_names
from noisyjax.sweep.report.chance import Chance, chance_on
from noisyjax.sweep.report.latex import latex_table
from noisyjax.sweep.report.statistics import breaking_points
from noisyjax.sweep.run_result import DIGITS, MIN_EVALUATIONS_FOR_LAST_TEN, RunResult

ACCURACIES = (
    "test_accuracy",
    "selected_accuracy",
    "last_ten_accuracy",
    "balanced_accuracy",
    "best_accuracy",
)
TABLE_METRICS = (
    *ACCURACIES,
    "validation_accuracy",
    "detection_auroc",
    "detection_f1",
    "ece",
    "nll",
)
# What a recipe must have for its runs to get these accuracies.
ACCURACY_NEEDS = {
    "selected_accuracy": "validation",
    "validation_accuracy": "validation",
    "last_ten_accuracy": f"at least {MIN_EVALUATIONS_FOR_LAST_TEN} evaluations",
}

_FLOAT_COLUMNS = (
    *TABLE_METRICS,
    *RATES,
    "realised_noise",
    "q_error",
    "q_error_before_refit",
    "alpha",
    "gamma",
    "penalty",
)
# A method's field or metric may not take one of these names: the columns of the table, and those
# that the report adds to it.
_COLUMN_NAMES = {
    *_FLOAT_COLUMNS,
    "method",
    "noise",
    "noise_level",
    "seed",
    "train_size",
    "clean_size",
    "clean_use",
    "imbalance",
    "ambiguous_rows",
    "oracle",
    "test_labels",
    "status",
    "run_id",
    "warning",
    "noisyjax",
    "memorising_from",
    "breaking_point",
    "at_chance",
    "series",
    "family",
    "panel",
    "gain",
    "setting",
    "chosen_setting",
    "headline_accuracy",
    "is_added_level",
}
_SHARED_FIELD_COLUMNS = ("alpha", "penalty")  # A field of these names does use that column.
# A method's metric may not take one of these names either.
_CURVE_NAMES = {
    "step",
    "train_loss",
    "q",
    "confusion",
    "validation_loss",
    "accuracy_on_right_labels",
    "accuracy_on_wrong_labels",
    "class_accuracy",
}
_CURVES_SHOWN = 12  # When a result is printed.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """A finished sweep. It prints as a table of its mean accuracies.

    Attributes:
        runs: Every run of the grid, and any others that its folder already held.
        config: The contents of `config.json`, which has the `classes` and the sweep's `notes`.
        folder: Where the files are, if any were written.
    """

    runs: tuple[RunResult, ...]
    config: SweepConfig
    folder: Path | None
    _labels_of: Callable[[RunSpec], pd.DataFrame] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leaves `_labels_of` out of a pickle, because it holds the whole data set."""
        return vars(self) | {"_labels_of": None}

    def __repr__(self) -> str:
        headline, overview, footnote = self._summary()
        return "\n".join([headline, tables.overview_text(overview), footnote]).rstrip()

    def _repr_html_(self) -> str:
        """Returns the summary with its accuracies as a table, for a notebook."""
        headline, overview, footnote = self._summary()
        table = overview.to_html(index=False, na_rep="", escape=True)
        return f"<p>{html.escape(headline)}</p>\n{table}\n<p>{html.escape(footnote)}</p>"

    def _summary(self) -> tuple[str, pd.DataFrame, str]:
        """Returns a headline, the first rows of the overview, and what is to be said below them."""
        run_count = "1 run" if len(self.runs) == 1 else f"{len(self.runs):,} runs"
        headline = (
            f"SweepResult of {run_count} on {self.config['dataset']}. "
            f"Mean {self.headline_name} (%) at each noise level:"
        )
        overview = tables.overview(self.named_table(), self.chance)
        sentences = []
        if remark := tables.chance_remark(overview, self.chance):
            sentences.append(remark)
        if len(overview) > _CURVES_SHOWN:
            sentences.append(
                f"These are {_CURVES_SHOWN} of {len(overview):,} curves. .table() has every run."
            )
        failed_count = sum(run.status != "ok" for run in self.runs)
        if failed_count:
            sentences.append(f"{failed_count:,} of {run_count} failed.")
        if self.folder is not None:
            sentences.append(f"The files are in {self.folder}.")
        shown = overview.head(_CURVES_SHOWN).dropna(axis=1, how="all")
        return headline, shown, " ".join(sentences)

    @property
    def method_axes(self) -> list[str]:
        """The columns of `table` that say how a run trained."""
        axes = ["method", "alpha", "gamma", "penalty"]
        for run in self.runs:
            axes.extend(_field_columns(run.spec))
        axes.extend(RATES)
        return list(dict.fromkeys(axes))

    def table(self) -> pd.DataFrame:
        """Returns a row for each run, as in `results.csv`. Each field of a method is a column."""
        has_noisy_test_labels = self.config["test_labels_are_noisy"]
        table = pd.DataFrame(_table_row(run, has_noisy_test_labels) for run in self.runs)
        dtypes = {"ambiguous_rows": "Int64", "memorising_from": "Int64"}
        for name in _FLOAT_COLUMNS:
            if table[name].isna().all():  # Pandas would leave a column of None as objects.
                dtypes[name] = "float64"
        return table.astype(dtypes)

    def named_table(self) -> pd.DataFrame:
        """Returns `table`, with the columns that the report adds. `sweep.report` lists them."""
        return self._named_table.copy()

    @functools.cached_property
    def _named_table(self) -> pd.DataFrame:
        return with_names(self._curve_table(), self.method_axes)

    def compared_table(self) -> pd.DataFrame:
        """Returns the runs of `named_table` on which methods are compared, level by level.

        With validation rows, those are the runs of each method's best setting.
        """
        return selection.by_method(self.named_table(), self.has_validation)

    def _curve_table(self) -> pd.DataFrame:
        """Returns `table` with the columns `headline_accuracy` and `is_added_level`.

        In `table`, a run at level 0 on labels that came noisy has the noise `given`, though its
        spec may say `pair`. If `pair` also has runs above level 0, the run has the noise `pair`
        here, and so is the first point of their curve.
        """
        table = self.table()
        noise_of_spec = pd.Series([run.spec.noise for run in self.runs])
        highest_level_of_noise = table["noise_level"].groupby(noise_of_spec).transform("max")
        return table.assign(
            noise=table["noise"].mask(highest_level_of_noise > 0, other=noise_of_spec),
            headline_accuracy=table[headline_metric(self.runs)],
            is_added_level=table["run_id"].isin(self.config["added_runs"]),
        )

    @property
    def has_validation(self) -> bool:
        """Whether the runs held out validation rows."""
        return bool(self.config["setup"]["validation"])

    @property
    def notes(self) -> list[str]:
        """Sentences that the user should read: the configuration's, and any on missing scores."""
        notes = list(self.config["notes"])
        # A run that ended well lacks its calibration error only if an earlier release trained it.
        unscored = sum(run.status == "ok" and run.ece is None for run in self.runs)
        if unscored:
            notes.append(
                f"Detection and calibration are unknown for {unscored:,} of {len(self.runs):,} "
                "runs, which an earlier release trained. A mean that lacks such seeds says so. "
                "Sweeping with save_predictions trains those runs again, and scores them."
            )
        return notes

    @property
    def headline_name(self) -> str:
        """The accuracy that the report leads with, in words."""
        return headline_metric(self.runs).replace("_", " ")

    @property
    def chance(self) -> Chance | None:
        """What a model that ignores its inputs scores. An earlier release's folder has None."""
        class_rows = self.config["test_class_rows"]
        return None if class_rows is None else chance_on(class_rows, headline_metric(self.runs))

    def selected(self) -> pd.DataFrame:
        """Returns the rows of `table` of each method's best setting, by the validation rows.

        For each method, noise, level and size of data, that is the combination of fields, rate,
        decay and gamma with the highest mean `validation_accuracy` over the seeds. Levels that
        were added where a curve broke are left out.
        """
        if not self.has_validation:
            raise InputError("selected() needs validation rows. Sweep with a validation share.")
        return self.table().loc[self.compared_table().index]  # The two tables share their index.

    def class_table(self) -> pd.DataFrame:
        """Returns a row for each run and class, as in `classes.csv`."""
        runs = [run for run in self.runs if run.class_accuracy is not None]
        index = pd.MultiIndex.from_product(
            [[run.run_id for run in runs], self.config["classes"]], names=["run_id", "class"]
        )
        accuracies = np.ravel([run.class_accuracy for run in runs])
        accuracies = accuracies.astype(float).round(DIGITS)
        unknown = np.full(len(self.config["classes"]), np.nan)  # Earlier releases kept no counts.
        counts = [unknown if run.class_rows is None else run.class_rows for run in runs]
        table = pd.DataFrame(
            {"test_accuracy": accuracies, "training_rows": np.ravel(counts)}, index=index
        )
        return table.astype({"training_rows": "Int64"}).reset_index()

    def breaking_points(self) -> pd.DataFrame:
        """Returns a row for each curve of accuracy against noise, with its `breaking_point`.

        That is the interpolated level at which the mean accuracy over seeds first falls under
        90% of its value at the lowest level, or NaN if it never does. A curve also breaks at
        the first level at which a run failed. With an imbalance, the accuracy is the balanced one.

        A curve that is never clearly above `chance` also has NaN, and is marked as `at_chance`.
        """
        return breaking_points(self._curve_table(), self.method_axes, self.chance)

    def latex(self, metric: str | Sequence[str] | None = None, *more: str) -> str:
        """Returns a table for a paper: the mean and standard deviation over seeds, in per cent.

        A mean is bold if a paired t test supports its lead over each other method, oracles aside.
        With validation rows, each method has only its `selected` setting, which the table names.

        Args:
            metric: test_accuracy, selected_accuracy, last_ten_accuracy, best_accuracy,
                balanced_accuracy, validation_accuracy, detection_auroc, detection_f1, ece, nll, or
                one of a method's own. The default is test_accuracy or, if the grid has an
                imbalance, balanced_accuracy.
            *more: Other metrics to show beside it. They may also come as one list.

        Returns:
            A `tabular` that needs the package booktabs.
        """
        table = self.compared_table()
        if not metric:
            metrics = [headline_metric(self.runs), *more]
        elif isinstance(metric, str):
            metrics = [metric, *more]
        else:
            metrics = [*metric, *more]
        for name in metrics:
            check_choice("metric", name, [*TABLE_METRICS, *own_metrics(self.runs)])
            if name in ACCURACY_NEEDS and not self._could_have(name):
                raise InputError(
                    f"No run has a {name}. It needs a Training with {ACCURACY_NEEDS[name]}."
                )
        return latex_table(table, metrics)

    def _could_have(self, accuracy: str) -> bool:
        """Returns whether the recipe measures this accuracy, which is a key of `ACCURACY_NEEDS`."""
        if accuracy == "last_ten_accuracy":
            return self.config["setup"]["evaluations"] >= MIN_EVALUATIONS_FOR_LAST_TEN
        return self.has_validation

    def predictions(self, run: RunResult) -> pd.DataFrame:
        """Returns a run's last probabilities, if the sweep had `save_predictions`.

        Args:
            run: One of `runs`.

        Returns:
            Each row's `id`, its `role` (train, validation, trusted or test), the `label` that the
            run was given, and for each class a column such as `p_cat`. Those are the probabilities
            of the true classes, without any Q.
        """
        return read_predictions(self.folder, run.run_id)

    def noisy_labels(self, run: RunResult) -> pd.DataFrame:
        """Returns the rows and labels that a run saw, for use in another framework.

        Args:
            run: One of `runs`.

        Returns:
            In the data's order: `id`, `label`, the `true_label` if it is known, and the row's
            `role`, which is train, validation or trusted.
        """
        if self._labels_of is None:
            raise InputError("This copy of the results does not know its data.")
        return self._labels_of(run.spec)


def _table_row(run: RunResult, has_noisy_test_labels: bool) -> dict[str, Any]:
    """Returns the run's row of `results.csv`. A new column also goes into `_COLUMN_NAMES`."""
    spec = run.spec
    # A run with added noise takes the given labels as its truth, in the test rows too.
    has_truth = run.realised_noise is not None
    scored_on_noisy_labels = has_noisy_test_labels and not has_truth
    return {
        "method": spec.method,
        "noise": run.noise,
        "noise_level": spec.noise_level,
        "seed": spec.seed,
        "train_size": spec.train_size,
        "clean_size": spec.clean_size,
        "clean_use": spec.clean_use,
        "alpha": spec.alpha,
        "gamma": spec.gamma,
        "penalty": spec.penalty,
        "realised_noise": run.realised_noise,
        "test_accuracy": run.test_accuracy,
        "q_error": run.q_error,
        "q_error_before_refit": run.q_error_before_refit,
        "ambiguous_rows": len(run.ambiguous["row"]) if run.ambiguous else None,
        "oracle": int(spec.oracle),
        "test_labels": "noisy" if scored_on_noisy_labels else "clean",
        "status": run.status,
        "run_id": run.run_id,
        "selected_accuracy": run.selected_accuracy,
        "last_ten_accuracy": run.last_ten_accuracy,
        "learning_rate": spec.learning_rate,
        "weight_decay": spec.weight_decay,
        "warning": run.warning,
        "noisyjax": run.release,
        "balanced_accuracy": run.balanced_accuracy,
        "best_accuracy": run.best_accuracy,
        "memorising_from": run.memorising_from,
        "imbalance": spec.imbalance,
        "validation_accuracy": run.validation_accuracy,
        "detection_auroc": run.detection_auroc,
        "detection_f1": run.detection_f1,
        "ece": run.ece,
        "nll": run.nll,
        **_field_columns(spec),
        **run.metrics,
    }


def _field_columns(spec: RunSpec) -> dict[str, Any]:
    """Returns the fields of the run's method, by their column.

    A field with the name of another column, as a focal loss's gamma has, gets the prefix `method_`.
    """
    columns = {}
    for name, value in spec.params:
        if name in _COLUMN_NAMES and name not in _SHARED_FIELD_COLUMNS:
            columns[f"method_{name}"] = value
        else:
            columns[name] = value
    return columns


def metric_column(name: str, spec: RunSpec) -> str:
    """Returns the column of a method's own metric. A name that is taken gets a prefix."""
    if name in _COLUMN_NAMES or name in _CURVE_NAMES or name in dict(spec.params):
        return f"metric_{name}"
    return name


def own_metrics(runs: Iterable[RunResult]) -> list[str]:
    """Returns the columns of the metrics that the runs' methods report, each once."""
    names: list[str] = []
    for run in runs:
        names.extend(run.metrics)
    return list(dict.fromkeys(names))


def metric_for_grid(specs: Iterable[RunSpec]) -> str:
    """Returns the accuracy that suits these runs. Under an imbalance, that is the balanced one."""
    is_imbalanced = any(spec.imbalance > 1 for spec in specs)
    return "balanced_accuracy" if is_imbalanced else "test_accuracy"


def headline_metric(runs: Sequence[RunResult]) -> str:
    """Returns the accuracy to lead with: the one that suits the runs, if all of them have it."""
    # A run that ended well lacks its balanced accuracy only if an earlier release trained it.
    if any(run.status == "ok" and run.balanced_accuracy is None for run in runs):
        return "test_accuracy"
    return metric_for_grid(run.spec for run in runs)


def in_order(runs: Iterable[RunResult]) -> tuple[RunResult, ...]:
    """Sorts runs by method, then by the other axes, with the level and the seed last.

    The built-in methods come first, in the order of `METHODS`.
    """
    method_ranks = {name: rank for rank, name in enumerate(METHODS)}

    def sort_key(run: RunResult) -> tuple[Any, ...]:
        spec = run.spec
        settings = [spec.alpha, spec.gamma, spec.penalty, spec.learning_rate, spec.weight_decay]
        settings += [value for _, value in spec.params]
        return (
            method_ranks.get(spec.method, len(METHODS)),
            spec.method,
            spec.noise,
            spec.imbalance,
            spec.train_size,
            spec.clean_size,
            spec.clean_use or "",
            [_comparable(value) for value in settings],
            spec.noise_level,
            spec.seed,
        )

    return tuple(sorted(runs, key=sort_key))


def _comparable(value: float | str | None) -> tuple[float, str]:
    """Returns a key by which numbers, texts and None can be sorted among each other."""
    if value is None:
        return 0, ""
    if isinstance(value, str):
        return 0, value
    return value, ""
