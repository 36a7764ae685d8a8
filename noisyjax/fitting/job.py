"""What all runs of a job share, and how each run becomes a plan and a lane for the engine."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from noisyjax.core.inputs import Inputs
from noisyjax.data.dataset import Dataset
from noisyjax.data.groups import row_groups
from noisyjax.data.scaling import input_scaling
from noisyjax.data.streamed import Stored
from noisyjax.errors import InputError
from noisyjax.fitting import rows as run_rows
from noisyjax.fitting.finetuning import TunedData, check_no_other_model
from noisyjax.fitting.ids import Ids, check_vocabulary, find_ids
from noisyjax.fitting.runs import NO_ROWS, Draw, RowSource, Run, TrainedRun
from noisyjax.fitting.trained import TrainedModel, describe_model
from noisyjax.fitting.warm_start import Start, check_start, starting_model
from noisyjax.methods.base import Method, Prepared, Rows, RunInfo, Sample
from noisyjax.methods.fields import MethodKind, MethodLike, as_method, float_fields
from noisyjax.models.network import Network, ensemble, in_precision
from noisyjax.models.wrapping import Model, as_network, module_code, module_hash
from noisyjax.training.engine.evaluation import Monitoring, Outcome
from noisyjax.training.engine.faults import describe_failure
from noisyjax.training.footprint import with_footprint
from noisyjax.training.inspection import check_class_count, explained, inspected
from noisyjax.training.optimizers import Rates, optimizer_name
from noisyjax.training.plan import Lane, Plan
from noisyjax.training.recipe import (
    EMBEDDING_JITTER,
    OWN_RATES,
    Training,
    complete_training,
    count_steps,
)
from noisyjax.training.settings import fields_for, unmet_needs
from noisyjax.training.views import augment_name
from noisyjax.training.whole_ids import check_augment_keeps_ids, check_method_keeps_ids

# The stored name of a module that looks up ids ends with this, to tell its runs from any that were
# trained on scaled ids.
ON_IDS = " on whole ids"
FINETUNED = "the fine-tuned encoder"  # The stored name of that model.


class Job:
    """The data, the network and the recipe, checked together.

    Args:
        data: The rows to train on.
        training: The recipe.
        model: A built-in name, a module, or a trained model to start from. None is the default.
        scored: If not, the runs have no validation split, learning curve, final Q or default
            jitter.
        keeps_logits: Whether a run ends with its logits for the test rows and, if it has wrong
            labels, for its untrusted rows. It has none if they would take much memory.

    Attributes:
        data: The data as the network reads it. Ids are unscaled there, and a fine-tuned encoder
            reads hidden states, once `prepare_inputs` has been called.
        training: The recipe, with its defaults filled in.
        model: The built-in name or the module. It is None if the encoder is fine-tuned.
        takes_ids: Whether the module looks its inputs up, as an embedding does.
    """

    def __init__(
        self,
        data: Dataset,
        training: Training,
        model: Start | None,
        scored: bool = True,
        keeps_logits: bool = False,
    ) -> None:
        self.scored = scored
        self._keeps_logits = keeps_logits
        self._original_data = data
        self._starting_model = starting_model(model)  # None unless `model` is already trained.
        self._ids: Ids | None = None
        self._tuned: TunedData | None = None
        self.model: Model | None = None
        check_no_other_model(training, model)
        if training.finetune is None:
            self._set_up_model(self._choose_model(model), training)
        else:
            self._set_up_finetuning(training)
        self.takes_ids = self._ids is not None
        self._row_shape = self.data.x.shape[1:]
        self._network = in_precision(self._float32_network, training.precision, self.takes_ids)

        if scored and training.jitter is None:
            training = dataclasses.replace(training, jitter=_default_jitter(data, training))
        self.training = complete_training(training, self.model, self._row_shape)
        # A user's optimiser or augmentation is named by a hash of its trace, which also checks it.
        self._optimizer_name = optimizer_name(self.training)
        self._augment_name = augment_name(self.training, self._row_shape)
        if self._ids is not None:
            check_augment_keeps_ids(self.training, self._row_shape)
            check_vocabulary(self._float32_network, self.inputs, self._ids)

        self._plan_of_run: dict[Run, Plan] = {}
        # From each result of `_bare_plan` to that plan with what tracing it showed.
        self._traced_plans: dict[Plan, Plan] = {}

    def _set_up_model(self, model: Model, training: Training) -> None:
        self.model = model
        is_built_in = isinstance(model, str) and self._starting_model is None
        self._built_in_name = str(model) if is_built_in else None
        self._ids = find_ids(model, self._original_data)
        self.data = self._original_data if self._ids is None else self._ids.data
        if self._starting_model is not None:
            check_start(self._starting_model, self.data, training, takes_ids=self._ids is not None)
        network = as_network(model, self.data.x.shape[1:], self.data.outputs, to_train=True)
        if self._starting_model is not None:
            network = self._starting_model.starting_from_weights(network)
        self._float32_network: Network = network

    def _set_up_finetuning(self, training: Training) -> None:
        self._tuned = TunedData(self._original_data, training)
        self.data = self._tuned.data
        self._float32_network = self._tuned.network
        # The encoder counts as a built-in network, so the cache of programs knows it by a name.
        self._built_in_name = repr(self._tuned.network)

    @property
    def warnings(self) -> list[str]:
        """What the user should know of how the network reads the rows."""
        return [] if self._tuned is None else self._tuned.warnings

    @property
    def notes(self) -> list[str]:
        """The warnings, and a note of a fine-tuned encoder's rate if the user gave none.

        That default depends on the encoder's weights, so `describe` cannot show it.
        """
        if self._tuned is None or self.training.backbone_rate is not None:
            return self.warnings
        factor = self._tuned.default_rate_factor
        return [*self.warnings, f"The encoder's backbone_rate is {factor:.3g} times learning_rate."]

    def prepare_inputs(self, progress: bool) -> None:
        """Does any slow work that the rows need. Call it once all else has been checked."""
        if self._tuned is not None:
            self._tuned.compute(progress)

    def _choose_model(self, model: Start | None) -> Model:
        if self._starting_model is not None:
            assert self._starting_model.module is not None, (
                "A fine-tuned model is refused as a start."
            )
            return self._starting_model.module
        if model is not None:
            return cast(Model, model)
        are_images = self._original_data.x.ndim == 4
        return "small_cnn" if are_images else "mlp"

    @functools.cached_property
    def inputs(self) -> Inputs:
        """The training rows, and how they are scaled for the network."""
        if self._tuned is not None:
            return self._tuned.inputs
        if self._starting_model is not None:
            return self._starting_model.inputs(self.data.x)
        if self._ids is not None:
            return self._ids.inputs(self.training.standardise)
        return _scaled_inputs(self._original_data, self.training.standardise)

    @property
    def scaled_inputs(self) -> Inputs:
        """The data's own features, scaled as measurements, for noise that depends on features."""
        if self.takes_ids or self._tuned is not None:
            return _scaled_inputs(self._original_data, self.training.standardise)
        return self.inputs

    @property
    def test(self) -> tuple[Stored, np.ndarray] | None:
        """The rows that score the runs, and their labels."""
        if not self.scored or self.data.x_test is None or self.data.y_test is None:
            return None
        return self.data.x_test, self.data.y_test

    @functools.cached_property
    def _row_groups(self) -> np.ndarray:
        """[N]: each row's group. Copies share one, and so do rows that the user has grouped."""
        return row_groups(self._original_data)

    @functools.cached_property
    def _module_code(self) -> dict[str, str]:
        """A hash of a user's module, for a saved model's header. It is empty for other models."""
        if self.model is None:
            return {}
        return module_code(self.model, self._float32_network, self._row_shape)

    def describe(self) -> dict[str, Any]:
        """Returns the model and the recipe as a folder stores them, without `convolutions`."""
        model_name = self._built_in_name if self._tuned is None else FINETUNED
        if model_name is None:
            model_name = module_hash(self._network, self._row_shape)
        if self.takes_ids:
            model_name += ON_IDS
        description = {"model": model_name, **vars(self.training)}
        description["optimizer"] = self._optimizer_name
        description["augment"] = self._augment_name
        description["milestones"] = list(self.training.milestones)
        del description["convolutions"]  # It changes only speed and rounding.
        # A run's id is a hash of the description. Leaving these out keeps the ids of stored runs.
        if self._tuned is None:
            del description["finetune"], description["backbone_rate"]
        return description

    def unmet_needs(self, methods: Sequence[MethodLike]) -> dict[str, str]:
        """Returns each setting that could have no effect here, with words for what it needs."""
        # A table with no text comes fully scaled, which leaves nothing for `standardise` to do.
        is_table_without_text = bool(self.data.columns) and not self.data.source.text_encoding
        return unmet_needs(self.training, methods, is_scaled=is_table_without_text)

    def method(self, run: Run) -> Method:
        """Returns the run's method, with those of its fields that the recipe sets."""
        from_recipe = fields_for(run.method, vars(self.training))
        return as_method(run.method, **from_recipe)

    def is_scored(self, run: Run) -> bool:
        """Returns whether the run has a validation split, a learning curve and a final Q."""
        return self.scored and not run.is_helper

    def group(self, runs: Sequence[Run]) -> dict[Plan, list[Run]]:
        """Sorts the runs into groups that share a compiled program."""
        groups: dict[Plan, list[Run]] = {}
        for run in runs:
            groups.setdefault(self.plan(run), []).append(run)
        return groups

    def plan(self, run: Run) -> Plan:
        """Returns the run's plan. Refuses a method that cannot train, or cannot use its rows."""
        if run not in self._plan_of_run:
            plan = self._bare_plan(run)
            self._check_run(plan, run)
            self._plan_of_run[run] = self._traced_plan(plan, run)
        return self._plan_of_run[run]

    def draw(self, run: Run) -> Draw:
        """Returns the run's rows, with some of the untrusted ones held out for validation."""
        draw = self._source(run).draw()
        validation_rows = self._count_validation_rows(run)
        if validation_rows == 0:
            return draw
        return run_rows.with_validation(draw, validation_rows, self._row_groups)

    def sample(self, run: Run, draw: Draw) -> Sample:
        """Returns what the method's `prepare` may know of a run's data."""
        return Sample(seed=run.seed, classes=self.data.classes, noisy=draw.noisy, clean=draw.clean)

    def lane(self, plan: Plan, run: Run, draw: Draw, prepared: Prepared) -> Lane:
        """Returns the run's arrays."""
        method = self.method(run)
        mixed = run_rows.mix(draw, run.seed)
        lane = Lane(
            seed=np.uint32(run.seed),
            rows=mixed.rows,
            labels=mixed.labels,
            trusted=mixed.trusted,
            gamma=np.float32(run.gamma),
            rates=self._rates(run, plan.sizes.steps),
            method_floats={name: np.float32(value) for name, value in float_fields(method).items()},
            jitter=None if run.jitter is None else np.float32(run.jitter),
            prepared=prepared.value,
        )
        if method.oracle:
            noise_rate = np.float32(np.mean(draw.noisy.labels != draw.truth))
            lane = lane._replace(true_q=draw.true_q, true_noise_rate=noise_rate)
        return lane

    def monitoring(self, run: Run, draw: Draw) -> Monitoring:
        """Returns what the run is scored on as it trains, besides the test rows."""
        monitors = run_rows.monitors(draw, validates=self.training.validation > 0)
        if not self._keeps_logits:
            rows_to_predict_at_end = None
        elif draw.has_wrong_labels:  # The training rows' logits serve only to find wrong labels.
            rows_to_predict_at_end = draw.noisy.rows
        else:
            rows_to_predict_at_end = NO_ROWS.rows  # Unlike None, this keeps the test rows' logits.
        true_labels = run_rows.mixed_true_labels(draw, run.seed)
        return Monitoring(monitors, true_labels, rows_to_predict_at_end)

    def trained(
        self, plan: Plan, run: Run, draw: Draw, prepared: Prepared, outcome: Outcome, width: int
    ) -> TrainedRun:
        """Returns the finished run. Accuracies from after it diverged become NaN."""
        curve = dict(outcome.curve)
        outputs_finite = curve.pop("finite")  # The user's curve does not keep this entry.
        is_finite = np.isfinite(curve["train_loss"]) & outputs_finite
        failure, is_healthy = describe_failure(outcome.fault, curve["step"], is_finite)
        for name, values in curve.items():
            if "accuracy" in name:
                values[~is_healthy] = np.nan
        return TrainedRun(
            run=run,
            model=self._trained_model(plan, outcome),
            status=prepared.status if failure is None else failure,
            curve=curve,
            q=outcome.q,
            state=outcome.method_state,
            q_before_refit=outcome.q_before_refit,
            draw=draw,
            wave_width=width,
            logits=outcome.logits,
        )

    def _trained_model(self, plan: Plan, outcome: Outcome) -> TrainedModel:
        network_count = plan.method.networks
        convolutions = self.training.convolutions
        header = describe_model(self.model, network_count, self.data, self.inputs, convolutions)
        header["code"] = self._module_code
        header["finetune"] = None if self._tuned is None else self._tuned.tuning.for_header()
        header["id_columns"] = []
        if self._ids is not None:
            header["id_columns"] = np.flatnonzero(self._ids.looked_up).tolist()
        network = ensemble(self._float32_network, network_count)
        variables = outcome.variables._replace(frozen=self.inputs.frozen)
        return TrainedModel(network, variables, header, self.model)

    def _source(self, run: Run) -> RowSource:
        if run.source is not None:
            return run.source
        return run_rows.all_labelled_rows(self.data, run.seed)

    def _count_validation_rows(self, run: Run) -> int:
        share = self.training.validation
        noisy_rows = self._source(run).noisy
        if share == 0 or noisy_rows == 0 or not self.is_scored(run):
            return 0
        count = round(share * noisy_rows)
        if not 0 < count < noisy_rows:
            raise InputError(f"validation is {share:g}, but there are only {noisy_rows} rows.")
        return count

    def _rates(self, run: Run, steps: int) -> Rates:
        """Returns the run's peak learning rate and weight decay, or else the recipe's.

        An optax optimiser with built-in rates needs neither, so both are then 0.
        """
        peak = self.training.learning_rate if run.learning_rate is None else run.learning_rate
        decay = self.training.weight_decay if run.weight_decay is None else run.weight_decay
        if peak is None:
            peak = 0
        if decay is None:
            decay = 0
        rates = Rates.of(peak, decay, steps)
        if self._tuned is None:
            return rates
        factor = self._tuned.default_rate_factor
        if peak and self.training.backbone_rate:
            factor = self.training.backbone_rate / peak
        return rates._replace(backbone_factor=np.float32(factor))

    def _bare_plan(self, run: Run) -> Plan:
        """Returns the run's plan, without the fields that tracing finds."""
        source = self._source(run)
        kind = MethodKind.of(self.method(run))
        rows = source.noisy - self._count_validation_rows(run) + source.trusted
        sizes = RunInfo(
            classes=self.data.outputs,
            rows=rows,
            batch_size=min(self.training.batch_rows, rows),
            steps=count_steps(self.training, rows),
        )
        return Plan(
            network=ensemble(self._network, kind.networks),
            method=kind,
            training=self.training,
            sizes=sizes,
            row_shape=self._row_shape,
            built_in_model=self._built_in_name,
            has_trusted=source.trusted > 0,
            has_lane_jitter=run.jitter is not None,
            takes_ids=self.takes_ids,
        )

    def _check_run(self, plan: Plan, run: Run) -> None:
        if self.training.has_own_rates and (run.learning_rate or run.weight_decay):
            raise InputError(OWN_RATES)
        # A run with a source of its own gets any true labels from there, and not from `y_clean`.
        lacks_true_labels = run.source is None and self.data.y_clean is None
        if self.method(run).oracle and lacks_true_labels:
            raise InputError(
                f"{plan.method.name} is an oracle, and needs the true labels as y_clean."
            )
        check_class_count(plan.method, plan.sizes.classes)

    def _traced_plan(self, plan: Plan, run: Run) -> Plan:
        """Returns the plan with what tracing a step shows. Each plan is traced once."""
        if plan in self._traced_plans:
            if plan.method.overrides("prepare"):  # The method may still refuse this run's rows.
                self._try_prepare(plan, run, self.draw(run))
            return self._traced_plans[plan]

        draw = self.draw(run)
        lane = self._try_prepare(plan, run, draw)
        traced = inspected(plan, lane, knows_true_labels=draw.truth is not None)
        if traced.reads_clean and not plan.has_trusted:
            raise InputError(
                f"{plan.method.name}.objective reads batch.clean, but the run has no trusted rows. "
                "Give clean_size, and set clean_use to 'train' or 'both'."
            )
        if self.takes_ids and not plan.method.built_in:
            check_method_keeps_ids(plan, lane)
        self._traced_plans[plan] = with_footprint(traced, lane)
        return self._traced_plans[plan]

    def _try_prepare(self, plan: Plan, run: Run, draw: Draw) -> Lane:
        """Calls the method's `prepare` without training any helper model. Returns a trial lane."""
        with explained(plan.method):
            method = self.method(run)
            sample = self.sample(run, draw)
            [prepared] = method.prepare([sample], self._fit_nothing)
            return self.lane(plan, run, draw, prepared)

    def _fit_nothing(self, requests: Sequence[tuple[int, Rows]]) -> list[np.ndarray]:
        """Stands in for `FitPlain` while a method is tried. It predicts class 0 for every row."""
        return [np.zeros(len(self.data.x), int) for _ in requests]


def _default_jitter(data: Dataset, training: Training) -> float:
    is_embedded = bool(data.source.image_encoding or data.source.text_encoding)
    reads_embeddings = is_embedded and training.finetune is None
    return EMBEDDING_JITTER if reads_embeddings and training.standardise else 0.0


def _scaled_inputs(data: Dataset, standardise: bool) -> Inputs:
    """Returns the rows with their scaling.

    Features made of a table's columns come scaled, and are left as they are. So of a table, only
    the embedding of its text is standardised.
    """
    is_table_without_text = bool(data.columns) and not data.source.text_encoding
    centre, spread, bound = input_scaling(data.x, standardise and not is_table_without_text)
    table_features = sum(column.width for column in data.columns)  # They come first.
    centre[:table_features] = 0
    spread[:table_features] = 1
    return Inputs(data.x, centre, spread, bound)
