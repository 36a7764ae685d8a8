"""What all runs of a job share, and how each run becomes a program and arrays for the engine."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from noisyjax.core.counts import MAX_MATRIX_CLASSES, realised_q
from noisyjax.core.inputs import Inputs
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.data.dataset import Dataset
from noisyjax.data.groups import row_groups
from noisyjax.data.labels.encoding import UNLABELLED
from noisyjax.data.scaling import input_scaling
from noisyjax.data.streamed import Stored
from noisyjax.errors import InputError
from noisyjax.fitting.ids import check_vocabulary, find_ids
from noisyjax.fitting.runs import Draw, RowSource, Run, TrainedRun
from noisyjax.fitting.trained import TrainedModel, describe_model
from noisyjax.fitting.warm_start import Start, check_start, starting_model
from noisyjax.methods import INSPECTED
from noisyjax.methods.base import Method, Prepared, Rows, RunInfo, Sample
from noisyjax.methods.fields import MethodKind, MethodLike, as_method, float_fields
from noisyjax.models.network import ensemble, in_precision
from noisyjax.models.wrapping import Model, as_network, module_code, module_hash
from noisyjax.training.engine.evaluation import Monitor, Watch
from noisyjax.training.engine.faults import judged
from noisyjax.training.engine.waves import Outcome
from noisyjax.training.footprint import with_footprint
from noisyjax.training.inspection import explained, inspected
from noisyjax.training.optimizers import Rates, optimizer_name
from noisyjax.training.recipe import (
    EMBEDDING_JITTER,
    OWN_RATES,
    Training,
    complete_training,
    count_steps,
)
from noisyjax.training.settings import fields_for, unmet_needs
from noisyjax.training.step import Lane, Plan
from noisyjax.training.views import augment_name
from noisyjax.training.whole_ids import check_augment_keeps_ids, check_method_keeps_ids

# The memorisation curves follow this share of the untrusted rows, within these bounds.
_PROBE_SHARE, _PROBE_ROWS = 1 / 16, (512, 2048)
ON_IDS = " on whole ids"  # Ends such a module's name. Release 0.3.0 gave it scaled ones.


class Job:
    """The data, the network and the recipe, checked together."""

    def __init__(
        self,
        data: Dataset,
        training: Training,
        model: Start | None,
        scored: bool = True,
    ) -> None:
        """Checks them.

        Runs that are not `scored` have no validation split, learning curve, final Q or default
        jitter.
        """
        if scored and training.jitter is None:
            embedded = bool(data.source.encoding or data.source.text_encoding)
            jitter = EMBEDDING_JITTER if embedded and training.standardise else 0.0
            training = dataclasses.replace(training, jitter=jitter)
        self.scored = scored
        default = "small_cnn" if data.x.ndim == 4 else "mlp"
        self._start = start = starting_model(model)
        self.model: Model = (
            start.module if start else cast(Model, default if model is None else model)
        )
        self._ids = find_ids(self.model, data)
        self.takes_ids = self._ids is not None
        self._given = data
        self.data = self._ids.data if self._ids else data  # As the network reads it.
        self._shape = self.data.x.shape[1:]
        if start:
            check_start(start, self.data, training, self.takes_ids)
        self._float32 = as_network(self.model, self._shape, data.outputs, to_train=True)
        self._float32 = start.first_network(self._float32) if start else self._float32
        self._built_in = self.model if isinstance(self.model, str) and not start else None
        self._network = in_precision(self._float32, training.precision, self.takes_ids)
        self.training = complete_training(training, self.model, self._shape)
        self._optimizer = optimizer_name(self.training)
        self._augment = augment_name(self.training, self._shape)
        self._inspected: dict[Plan, Plan] = {}
        self._plans: dict[Run, Plan] = {}
        if self._ids:
            check_augment_keeps_ids(self.training, self._shape)
            check_vocabulary(self._float32, self.inputs, self._ids)

    @functools.cached_property
    def inputs(self) -> Inputs:
        """The training rows, and how they are scaled for the network."""
        if self._start:
            return Inputs(self.data.x, *self._start.scaling)
        if self._ids:
            return self._ids.inputs(self.training.standardise)
        return self._as_numbers()

    @property
    def scaled_inputs(self) -> Inputs:
        """Those of a network that takes no ids, for noise that depends on the features."""
        return self._as_numbers() if self._ids else self.inputs

    def _as_numbers(self) -> Inputs:
        """A table's features are scaled already."""
        data = self._given
        scaled = sum(column.width for column in data.columns)
        standardise = self.training.standardise and (not data.columns or data.source.text_encoding)
        centre, spread, bound = input_scaling(data.x, bool(standardise))
        centre[:scaled], spread[:scaled] = 0, 1
        return Inputs(data.x, centre, spread, bound)

    @functools.cached_property
    def _groups(self) -> np.ndarray:
        return row_groups(self._given)

    @functools.cached_property
    def _code(self) -> dict[str, str]:
        return module_code(self.model, self._float32, self._shape)

    @property
    def test(self) -> tuple[Stored, np.ndarray] | None:
        """The rows that score the runs, and their labels."""
        x, y = self.data.x_test, self.data.y_test
        return (x, y) if self.scored and x is not None and y is not None else None

    def method(self, run: Run) -> Method:
        """The run's method, with those of its fields that the recipe sets."""
        return as_method(run.method, **fields_for(run.method, vars(self.training)))

    def unmet_needs(self, methods: Sequence[MethodLike]) -> dict[str, str]:
        """For `refuse_idle`: the settings that could not act with these methods, and why."""
        scaled = bool(self.data.columns) and not self.data.source.text_encoding
        return unmet_needs(self.training, methods, scaled)

    def describe(self) -> dict[str, Any]:
        """The model and the recipe, as a folder stores them, less what only changes speed."""
        named: dict[str, Any] = {
            "optimizer": self._optimizer,
            "milestones": list(self.training.milestones),
        }
        named |= {"augment": self._augment}
        model = self._built_in or module_hash(self._network, self._shape)
        if self.takes_ids:
            model += ON_IDS
        recipe = {name: x for name, x in vars(self.training).items() if name != "convolutions"}
        return {"model": model} | recipe | named

    def group(self, runs: Sequence[Run], scored: bool = True) -> dict[Plan, list[Run]]:
        """The runs of each program."""
        groups: dict[Plan, list[Run]] = {}
        for run in runs:
            groups.setdefault(self.plan(run, scored), []).append(run)
        return groups

    def plan(self, run: Run, scored: bool = True) -> Plan:
        """The run's program. Refuses a method that cannot train, or cannot use the run's rows."""
        if run not in self._plans:
            source, kind = self._source(run), MethodKind.of(self.method(run))
            rows = source.noisy - self._held_out(source, scored) + source.trusted
            sizes = min(self.training.batch_size, rows), count_steps(self.training, rows)
            shape = RunInfo(self.data.outputs, rows, *sizes)
            network = ensemble(self._network, kind.networks)
            rest = source.trusted > 0, self._built_in, run.jitter is not None, self._shape
            plan = Plan(network, kind, self.training, shape, *rest, takes_ids=self.takes_ids)
            self._plans[run] = self._tried(plan, run)
        return self._plans[run]

    def draw(self, run: Run, scored: bool = True) -> Draw:
        """The run's rows, with some noisy ones held out for validation, in whole groups."""
        source = self._source(run)
        draw, kept = source.draw(), source.noisy - self._held_out(source, scored)
        train, held = np.split(np.arange(source.noisy), [kept])
        if len(held):
            groups = pd.factorize(self._groups[draw.noisy.rows])[0]
            train, held = np.split(np.argsort(groups, kind="stable"), [kept])
            if not len(held := held[groups[held] != groups[train[-1]]]):
                raise InputError("validation is too small to hold out a whole group of rows.")
        return draw._replace(
            noisy=draw.noisy.pick(train),
            truth=None if draw.truth is None else draw.truth[train],
            validation=draw.noisy.pick(held),
        )

    def sample(self, run: Run, draw: Draw) -> Sample:
        """What its method may know of a run's data."""
        return Sample(run.seed, self.data.classes, draw.noisy, draw.clean)

    def lane(self, plan: Plan, run: Run, draw: Draw, prepared: Prepared) -> Lane:
        """The run's arrays, with its untrusted and trusted rows mixed."""
        method, order = self.method(run), shuffled(run.seed, Stream.MIXING, plan.shape.rows)
        rows, labels = (
            np.concatenate(x)[order] for x in zip(draw.noisy, draw.trusted, strict=True)
        )
        decay = self.training.weight_decay if run.weight_decay is None else run.weight_decay
        peak = run.learning_rate or self.training.learning_rate
        return Lane(
            seed=np.uint32(run.seed),
            rows=rows,
            labels=labels,
            trusted=order >= len(draw.noisy.rows),
            gamma=np.float32(run.gamma),
            rates=Rates.of(peak or 0, decay or 0, plan.shape.steps),
            floats=jax.tree.map(np.float32, float_fields(method)),
            jitter=jax.tree.map(np.float32, run.jitter),
            prepared=prepared.value,
            true_q=draw.true_q if method.oracle else None,
            true_noise_rate=np.float32(np.mean(draw.noisy.labels != draw.truth))
            if method.oracle
            else None,
        )

    def watch(self, run: Run, draw: Draw, tell: Callable[[dict[str, Any]], object]) -> Watch:
        """What the run is scored on as it trains, besides the test rows."""
        found = {}
        if self.training.validation:
            found["validation_accuracy"] = Monitor(*draw.validation, through_q=True)
        if draw.truth is not None:
            half = int(np.clip(_PROBE_SHARE * len(draw.truth), *_PROBE_ROWS)) // 2
            right = draw.noisy.labels == draw.truth
            for name, rows in (("right", right), ("wrong", ~right)):
                some = draw.noisy.pick(np.flatnonzero(rows)[:half])
                found[f"accuracy_on_{name}_labels"] = Monitor(*some)
        return Watch(found, _true_labels(run, draw), tell)

    def trained(
        self, plan: Plan, run: Run, draw: Draw, prepared: Prepared, outcome: Outcome, width: int
    ) -> TrainedRun:
        """Gathers what a run has left behind."""
        variables, curve, fault, state, q, q_before_refit = outcome
        healthy = np.isfinite(curve["train_loss"]) & curve.pop("finite")
        failure, healthy = judged(fault, curve["step"], healthy)
        status = failure or prepared.status
        curve |= {k: np.where(healthy, v.T, np.nan).T for k, v in curve.items() if "accuracy" in k}
        count = plan.method.networks
        header = describe_model(
            self.model, count, self.data, self.inputs, self.training.convolutions
        )
        header["code"] = self._code
        header["id_columns"] = np.flatnonzero(self._ids.looked_up).tolist() if self._ids else []
        model = TrainedModel(ensemble(self._float32, count), variables, header, self.model)
        return TrainedRun(run, model, status, curve, q, state, q_before_refit, draw, width)

    def _held_out(self, source: RowSource, scored: bool) -> int:
        share = self.training.validation * (scored and self.scored)
        if share and source.noisy and not 0 < round(share * source.noisy) < source.noisy:
            raise InputError(f"validation is {share:g}, but there are only {source.noisy} rows.")
        return round(share * source.noisy)

    def _source(self, run: Run) -> RowSource:
        """By default all labelled rows, none of them trusted."""
        if run.source:
            return run.source
        data, labelled = self.data, np.flatnonzero(self.data.y != UNLABELLED).astype(np.int32)

        def draw() -> Draw:
            rows = labelled[shuffled(run.seed, Stream.ROWS, len(labelled))]
            if data.y_clean is None:
                return Draw(Rows(rows, data.y[rows]))
            q = realised_q(data.y[rows], data.y_clean[rows], len(data.classes))
            return Draw(Rows(rows, data.y[rows]), truth=data.y_clean[rows], true_q=q)

        return RowSource(len(labelled), 0, draw)

    def _tried(self, plan: Plan, run: Run) -> Plan:
        """The plan, with its footprint and a user's method's hash. `prepare` gets stand-ins."""
        kind, method = plan.method, self.method(run)
        if self.training.has_own_rates and (run.learning_rate or run.weight_decay):
            raise InputError(OWN_RATES)
        if method.oracle and not run.source and self.data.y_clean is None:
            raise InputError(f"{kind.name} is an oracle, and needs the true labels as y_clean.")
        if kind.overrides("transition_matrix") and plan.shape.classes > MAX_MATRIX_CLASSES:
            raise InputError(
                f"{kind.name} keeps a matrix of classes by classes, so it takes at most "
                f"{MAX_MATRIX_CLASSES:,}, and the data has {plan.shape.classes:,}. Use a method "
                "with no Q, such as plain, gce or co_teaching."
            )
        if plan in self._inspected and not kind.overrides("prepare"):
            return self._inspected[plan]
        draw, guess = self.draw(run), np.zeros(len(self.data.x), int)
        with explained(kind):
            [prepared] = method.prepare([self.sample(run, draw)], lambda x: [guess] * len(x))
            lane = self.lane(plan, run, draw, prepared)
        if plan not in self._inspected:
            inspects = not kind.built_in or kind.cls in INSPECTED
            found = inspected(plan, lane, draw.truth) if inspects else plan
            if self.takes_ids and not kind.built_in:
                check_method_keeps_ids(plan, lane)
            self._inspected[plan] = with_footprint(found, lane)
        return self._inspected[plan]


def _true_labels(run: Run, draw: Draw) -> np.ndarray | None:
    """In the order of the run's lane."""
    if draw.truth is None:
        return None
    truth = np.concatenate([draw.truth, draw.trusted.labels]).astype(np.int32)
    return truth[shuffled(run.seed, Stream.MIXING, len(truth))]
