"""`noisyjax sweep`: turns flags into grids and a recipe, runs them, and prints the results.

A flag's value comes from the first of these that sets it: the user, the preset of `--experiment`,
the stored sweep of `--config`, and the flag's default.
"""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from noisyjax import (
    Ambiguity,
    Dataset,
    Grid,
    InputError,
    SweepResult,
    Training,
    load_dataset,
    run_sweep,
)
from noisyjax.cli import presets, replay, shared_flags
from noisyjax.cli.command import Command, Options, help_entry
from noisyjax.cli.presets import PRESETS, Preset
from noisyjax.cli.shared_flags import parse_value
from noisyjax.cli.sweep_flags import FLAG_GROUPS
from noisyjax.cli.user_code import load_if_code
from noisyjax.data.load import load_like
from noisyjax.errors import check_choice, check_int
from noisyjax.fitting.finetuning import check_no_other_model
from noisyjax.models.wrapping import needs_pixels
from noisyjax.sweep.config import Repetition
from noisyjax.sweep.report import tables

_USAGE = """\
Measures how accuracy falls as label noise grows, over levels, seeds and methods.

Usage:
  noisyjax sweep
  noisyjax sweep --dataset=mine.npz --noise=pair --noise_levels=0,0.2,0.4

Lists are written with commas and no spaces. Every combination of their values is trained."""

_FAILURES_SHOWN = 5
_EXIT_RUNS_FAILED = 3  # A mistake in the input exits with 1.
_HEARTBEAT_SECONDS = 20  # A process that is silent for so long has died.
_REPORT_SECONDS = 7 * 24 * 3600  # The others wait so long for the first to write the report.


def _sweep(user_options: Options) -> None:
    """Runs the sweep that the flags describe."""
    if user_options.distributed or user_options.coordinator:
        _join_cluster(user_options)

    # A preset and a stored sweep fill in the flags that the user has left open.
    preset = _chosen_preset(user_options)
    options = user_options
    if preset:
        preset_options = COMMAND.parse(preset.flag_words(user_options))
        options = options.filled_from(preset_options)
    grids: Sequence[tuple[Grid, Repetition | None]]
    if options.config is None:
        grids = [(Grid(**_grid_fields(options)), None)]
    else:  # A stored sweep may have several grids.
        options, grids = _replayed(options, replay.read(options.config))
    first_grid, _ = grids[0]
    last_grid, _ = grids[-1]
    training = _training(options, user_options)
    _refuse_idle_flags(options, user_options)
    check_no_other_model(training, user_options.model)  # A preset's model may yet be dropped.
    ambiguity = _ambiguity(options)

    dataset, extra_dataset = _load_datasets(options, preset, training)
    if preset:
        preset.check_data(options.experiment, dataset, first_grid)
        uses_presets_cnn = user_options.model is None and user_options.config is None
        holds_images = dataset.x.ndim == 4  # [rows, height, width, channels]
        if uses_presets_cnn and not holds_images:
            # A CNN cannot read rows of features, so the flags are filled in again without it.
            words = preset.flag_words(user_options, with_network=False)
            options = user_options.filled_from(COMMAND.parse(words))
            training = _training(options, user_options)

    out = shared_flags.result_folder(options, options.experiment or "sweep")
    # A setting with no effect is refused only if the user typed it, and not if it was filled in.
    filled_in_flags = {name for name in options.values if not user_options.is_decided(name)}
    # Each result also has the runs that `out` already holds, so the last one covers every grid.
    for grid, repetition in grids:
        result = run_sweep(
            dataset,
            grid,
            training,
            model=shared_flags.chosen_model(options),
            extra_dataset=extra_dataset,
            ambiguity=ambiguity,
            out=out,
            reference=preset.reference if preset else None,
            before_report=_print_table if grid is last_grid else None,
            may_be_unused=filled_in_flags,
            repetition=repetition,
            **options.keywords("save_models", "save_labels", "save_predictions"),
            **options.keywords("table", "tensorboard", "plots"),
            **options.keywords("checkpoint_seconds", "wave_width", "progress"),
        )

    if jax.process_index() == 0:
        _print_files(result, out.expanduser(), options, preset)
        if preset and preset.audits:
            presets.finish_with_audit(result, dataset, out, options)
    if any(run.status != "ok" for run in result.runs):
        sys.exit(_EXIT_RUNS_FAILED)


def _chosen_preset(options: Options) -> Preset | None:
    """Returns the preset of `--experiment`, if there is one."""
    if options.experiment is None:
        return None
    check_choice("experiment", options.experiment, PRESETS)
    preset = PRESETS[options.experiment]
    if preset.needs_extra_dataset and options.extra_dataset is None:
        raise InputError(f"{options.experiment} needs its extra images. Give --extra_dataset.")
    return preset


def _replayed(
    options: Options, stored: replay.StoredSweep
) -> tuple[Options, list[tuple[Grid, Repetition]]]:
    """Returns the options and grids of the sweep in `--config`, as the other flags change it."""
    if options.finetune and not stored.config["setup"].get("finetune"):
        stored = replay.without_model_settings(stored)
    # Only flags that were set replace stored values. `explicit` never lists the field `params`,
    # whose flag is `--param`, but `_grid_fields` returns that field only if its flag was set.
    overrides = {
        name: value
        for name, value in _grid_fields(options).items()
        if name in options.explicit or name == "params"
    }
    stored_options = COMMAND.parse(replay.flag_words(stored, options))
    grids = replay.grids(stored, overrides, has_other_data=options.is_decided("dataset"))
    return options.filled_from(stored_options), grids


def _parse_size(word: str) -> Any:
    if word == "all":
        return None
    return parse_value(word)


# How to read the words of the flags that absl leaves as text.
_WORD_PARSERS: dict[str, Callable[[str], Any]] = {
    "methods": load_if_code,
    "noise": load_if_code,
    "optimizer": load_if_code,
    "augment": load_if_code,
    "train_size": _parse_size,
    "clean_size": _parse_size,
    "noise_levels": parse_value,
    "seeds": parse_value,
    "imbalance": parse_value,
    "alpha": parse_value,
    "gamma": parse_value,
    "penalty": parse_value,
    "release": parse_value,
    "learning_rate": parse_value,
    "weight_decay": parse_value,
    "milestones": parse_value,
    "finetune": parse_value,
}


def _fields_from_flags(settings_class: type, options: Options) -> dict[str, Any]:
    """Returns keywords for a dataclass, from the flags that are named like its fields."""
    fields = {}
    for field in dataclasses.fields(settings_class):
        value = options.values.get(field.name)
        if value is None:
            continue
        parse = _WORD_PARSERS.get(field.name)
        if parse is None:
            fields[field.name] = value
        elif isinstance(value, list):
            fields[field.name] = [parse(word) for word in value]
        else:
            fields[field.name] = parse(value)
    return fields


def _grid_fields(options: Options) -> dict[str, Any]:
    """Returns the keywords for `Grid` that the flags set."""
    fields = _fields_from_flags(Grid, options)
    if options.param:
        fields["params"] = _parse_params(options.param)
    return fields


def _parse_params(flag_values: list[str]) -> dict[str, list[Any]]:
    """Returns the values of each field, from texts such as `gce.q=0.5,0.7`."""
    params: dict[str, list[Any]] = {}
    for text in flag_values:
        name, _, words = text.partition("=")
        if not words:
            raise InputError(f"--param={text} has no values. Write it like --param=beta=0.6,0.9.")
        values = [parse_value(word) for word in words.split(",")]
        params.setdefault(name, []).extend(values)
    return params


def _training(options: Options, user_options: Options) -> Training:
    """Returns the recipe that the flags describe."""
    if "momentum" in user_options.explicit and options.optimizer not in ("sgd", "convnet_sgd"):
        raise InputError(
            "--momentum needs --optimizer=sgd. For a method's field, write --param=momentum=0.5."
        )
    fields = _fields_from_flags(Training, options)
    for name in ("learning_rate", "weight_decay"):
        if fields.get(name):
            fields[name] = fields[name][0]  # The grid has the whole list.
    return Training(**fields)


def _ambiguity(options: Options) -> Ambiguity | None:
    if options.ambiguous is None:
        return None
    return Ambiguity(
        split=options.ambiguous, top=options.ambiguous_top, second=options.ambiguous_second
    )


def _refuse_idle_flags(options: Options, user_options: Options) -> None:
    """Refuses a flag of the user's that only works together with another, which is not set."""
    requirements = {
        "num_processes": "coordinator",
        "process_id": "coordinator",
        "ambiguous_second": "ambiguous",
        "ambiguous_top": "ambiguous",
    }
    for name, required in requirements.items():
        if name in user_options.explicit and not options.values[required]:
            raise InputError(f"--{name} would have no effect. It needs --{required}.")


def _load_datasets(
    options: Options, preset: Preset | None, training: Training
) -> tuple[Dataset, Dataset | None]:
    """Returns the main data set, and the extra one if there is one."""
    keywords = shared_flags.loading_keywords(options, keep_pixels=needs_pixels(options.model))
    keywords["classes"] = options.classes
    keywords["for_finetune"] = training.finetune
    # These belong to whichever data set is the noisy one.
    label_columns = options.keywords("label_column", "clean_column")
    try:
        if options.extra_dataset is None:
            return load_dataset(options.dataset, **keywords, **label_columns), None
        dataset = load_dataset(options.dataset, **keywords)
        extra_dataset = load_like(
            options.extra_dataset, dataset, progress=options.progress, **label_columns
        )
        return dataset, extra_dataset
    except InputError as error:
        if preset is None:
            raise
        raise InputError(f"{error} {options.experiment} needs {preset.data_needed}.") from error


def _join_cluster(options: Options) -> None:
    """Starts `jax.distributed`, from the flags or else from what Slurm, MPI or a TPU pod says."""
    if not options.out:
        raise InputError("Several processes need one folder that they all share. Give --out.")
    cluster: dict[str, Any] = {}
    if options.coordinator:
        process_count = check_int("num_processes", options.num_processes, 1)
        cluster = {
            "coordinator_address": options.coordinator,
            "coordinator_bind_address": options.coordinator,  # JAX would listen on all interfaces.
            "num_processes": process_count,
            "process_id": check_int("process_id", options.process_id, 0, process_count - 1),
            "cluster_detection_method": "deactivate",
        }
    # Runs never communicate, so no port is opened for collective operations.
    jax.config.update("jax_cpu_collectives_implementation", None)
    # The preemption service would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", val=False)
    try:
        jax.distributed.initialize(
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_REPORT_SECONDS,
            **cluster,
        )
    except ValueError as error:
        raise InputError(
            f"Cannot join a cluster: {error} Give --coordinator, --num_processes and --process_id."
        ) from error


def _print_table(result: SweepResult) -> None:
    """Prints the notes, the warnings, the mean accuracies and the first failures."""
    table = result.named_table()
    for note in result.notes:
        print(f"Note: {note}")
    for warning in tables.warnings(table):
        print(f"Warning: {warning}")
    print(f"\nMean {result.headline_name} (%) at each noise level:\n")
    overview = tables.overview(table, result.chance)
    print(tables.overview_text(overview))
    if remark := tables.chance_remark(overview, result.chance):
        print(f"\n{remark}")
    failures = tables.failures(table)
    if failures:
        print(f"\n{len(failures)} of {len(table)} runs failed. results.csv has the status of each:")
        print("\n".join(failures[:_FAILURES_SHOWN]))
    sys.stdout.flush()  # Drawing the plots comes next, and takes some seconds.


def _print_files(
    result: SweepResult, folder: Path, options: Options, preset: Preset | None
) -> None:
    """Prints where the sweep's files are."""
    print(f"\nReport:  {folder / 'report.html'}")
    print(f"Results: {folder / 'results.csv'}")
    print(f"LaTeX:   {folder / 'table.tex'}")
    if options.plots:
        if preset and (folder / preset.main_picture).exists():
            print(f"Plots:   {folder / preset.main_picture}")
        else:
            print(f"Plots:   {folder / 'plots'}")
    if options.ambiguous:
        count = result.table()["ambiguous_rows"].sum()
        print(f"Ambiguous rows ({count}): {folder / 'ambiguous.csv'}")
    if options.save_labels:
        print(f"Labels:  {folder / 'labels'}")
    if options.save_predictions:
        print(f"Predictions: {folder / 'predictions'}")
    if options.tensorboard:
        print(f"Events:  {folder / 'tensorboard'}")
    if options.save_models:
        print(f"Models:  {folder / 'models'}")


def _epilogue() -> str:
    """Returns the end of `--help`, which lists the presets."""
    lines = ["Presets for --experiment:"]
    for name, preset in PRESETS.items():
        lines.append(help_entry(name, preset.summary))
    lines += ["", "docs/reference/sweep.md explains every flag."]
    return "\n".join(lines)


COMMAND = Command(
    name="sweep", usage=_USAGE, flag_groups=FLAG_GROUPS, epilogue=_epilogue(), job=_sweep
)
