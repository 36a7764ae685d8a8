"""Sweeps accuracy against label noise, over levels, seeds and methods.

    python -m experiments.sweep
    python -m experiments.sweep --dataset=mine.npz --noise=pair --noise_levels=0,0.2,0.4

docs/reference/sweep.md explains every flag. Presets for --experiment:
"""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import jax
from absl import app, flags

import noisyjax
from experiments import command, own_code, preset_run, shared_flags
from experiments.presets import PRESETS, Preset
from experiments.replay import Replay
from experiments.shared_flags import typed
from noisyjax import Ambiguity, Grid, InputError, Training
from noisyjax.data.load import load_like
from noisyjax.errors import check_choice, check_int
from noisyjax.methods import METHODS
from noisyjax.models.wrapping import needs_pixels
from noisyjax.sweep.planning.corruption import NOISE_KINDS
from noisyjax.sweep.report import tables
from noisyjax.sweep.report.captions import named

__doc__ = (__doc__ or "") + "".join(f"\n    {name:16}{p.about}" for name, p in PRESETS.items())
FLAGS = flags.FLAGS
_MOST_FAILURES = 5
_RUNS_FAILED = 3  # The exit code. A mistake in the input has 1.
_HEARTBEAT_SECONDS = 20  # A process that is silent for so long has died.
_REPORT_SECONDS = 7 * 24 * 3600  # The others wait so long for the first to write the report.

flags.adopt_module_key_flags(shared_flags)
flags.DEFINE_string("experiment", None, "A preset from the list above. Other flags override it.")
flags.DEFINE_bool("save_models", False, "Keep each run's trained model.")
flags.DEFINE_bool("save_labels", False, "Write each run's rows and noisy labels as CSV.")
flags.DEFINE_bool("tensorboard", False, "Write each run's curve for TensorBoard.")
flags.DEFINE_list(
    "table", None, "The accuracies of table.tex, such as best_accuracy,test_accuracy."
)
flags.DEFINE_bool("plots", True, "Draw the figures, which takes some seconds.")
flags.DEFINE_string("config", None, "A sweep's report.html or config.json: runs that sweep again.")

flags.DEFINE_string("extra_dataset", None, "A second, noisy source. --dataset is then trusted.")
flags.DEFINE_string("clean_column", None, "The column or array of true labels for the same rows.")
flags.DEFINE_list("classes", None, "Keep only these classes of --dataset.")

flags.DEFINE_list(
    "methods", None, f"Of {', '.join(METHODS)}, or mine.py:Class. Default: the first three."
)
flags.DEFINE_list(
    "noise", None, f"Of {', '.join(NOISE_KINDS)}, CSV paths or mine.py:function. Default: uniform."
)
flags.DEFINE_list("noise_levels", None, "Shares of labels to corrupt. Default: suits the noise.")
flags.DEFINE_list("seeds", None, "Default: 0,1,2.")
flags.DEFINE_list("train_size", None, "Untrusted rows, besides the clean ones. Default: all.")
flags.DEFINE_list("clean_size", None, "Rows that keep their true label and are trusted.")
flags.DEFINE_list(
    "imbalance", None, "The commonest class's rows over the rarest's. Default: as is."
)
flags.DEFINE_string("clean_use", Grid.clean_use, "For clean rows: estimate, train or both.")
flags.DEFINE_multi_string(
    "param", [], "A method's field and its values: beta=0.6,0.9 or gce.q=0.5."
)
flags.DEFINE_list("alpha", None, "top_down's weight on the given label. Default: 0.5.")
flags.DEFINE_list("gamma", None, "The weight of an untrusted row's loss. Default: 1.")
flags.DEFINE_list("penalty", None, "The strength of learned_q's penalty. Default: 0.7 / classes.")

flags.DEFINE_string("schedule", Training.schedule, "cosine (with warm-up), constant or step.")
flags.DEFINE_list("milestones", None, "Shares of the run where step divides the rate by ten.")
flags.DEFINE_string("optimizer", "adamw", "adamw, sgd, convnet_sgd, or such as optax:lion.")
flags.DEFINE_float("momentum", Training.momentum, "That of sgd.")
flags.DEFINE_list("weight_decay", None, "Default: 0.05 for adamw, and 0.0005 for sgd.")
flags.DEFINE_float("validation", Training.validation, "A share of the noisy rows to hold out.")
flags.DEFINE_string("precision", Training.precision, "Of the network: float32 or bfloat16.")
flags.DEFINE_bool("standardise", Training.standardise, "Scale inputs to mean 0, variance 1.")
flags.DEFINE_integer("crop", Training.crop, "Shift training images by up to so many pixels.")
flags.DEFINE_bool("flip", Training.flip, "Mirror training images at random.")
flags.DEFINE_string("augment", None, "cutout, randaugment, or mine.py:f for f(key, x).")
flags.DEFINE_float("jitter", None, "The spread of noise on inputs. Default: 0, or 2 on embeddings.")
flags.DEFINE_integer("evaluations", Training.evaluations, "Points on a learning curve.")
flags.DEFINE_string("release", None, "When learned_q frees Q: a share of the steps, or plateau.")
flags.DEFINE_string("penalty_kind", Training.penalty_kind, "For learned_q: trace or decay.")

flags.DEFINE_bool("distributed", False, "Be one of the processes that Slurm or a TPU pod starts.")
flags.DEFINE_string("coordinator", None, "Or give process 0's host:port, with the next two flags.")
flags.DEFINE_integer("num_processes", None, "How many processes share the sweep,")
flags.DEFINE_integer("process_id", None, "and which this is, from 0.")

flags.DEFINE_string("ambiguous", None, "List the ambiguous rows of this split: train or test.")
flags.DEFINE_float("ambiguous_top", Ambiguity.top, "Their top probability is at most this,")
flags.DEFINE_float("ambiguous_second", Ambiguity.second, "and their second at least this.")


def _size(word: str) -> Any:
    return None if word == "all" else typed(word)


_RATES = ("learning_rate", "weight_decay")
_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["noise_levels", "seeds", "alpha", "gamma", "penalty", "release"], typed),
    **dict.fromkeys([*_RATES, "milestones", "imbalance"], typed),
    **dict.fromkeys(["train_size", "clean_size"], _size),
    **dict.fromkeys(["methods", "noise", "optimizer", "augment"], own_code.load),
}


def _from_flags(settings: type) -> dict[str, Any]:
    """The flags that have a value, among the fields of a dataclass."""
    values = {}
    for name in (field.name for field in dataclasses.fields(settings) if field.name in FLAGS):
        value, parse = FLAGS[name].value, _PARSERS.get(name, lambda word: word)
        if value is not None:
            values[name] = list(map(parse, value)) if isinstance(value, list) else parse(value)
    return values


def _params() -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for given in FLAGS.param:
        name, _, values = given.partition("=")
        if not values:
            raise InputError(f"--param={given} has no values. Write it like --param=beta=0.6,0.9.")
        found.setdefault(name, []).extend(map(typed, values.split(",")))
    return found


def _given() -> set[str]:
    """The flags that the user set. Either of the two lengths stands for both."""
    given, lengths = {name for name in FLAGS if FLAGS[name].present}, {"epochs", "steps"}
    return given | lengths if given & lengths else given


def _grids() -> list[Grid]:
    """That of the flags or, with --config, the stored ones as the flags change them."""
    given, own = _given(), _from_flags(Grid)
    if FLAGS.param:
        own["params"] = _params()
    if FLAGS.config is None:
        return [Grid(**own)]
    replay = Replay(FLAGS.config)
    for name, value in replay.flags(given).items():
        FLAGS[name].value = FLAGS[name].parser.parse(
            ",".join(map(str, value)) if isinstance(value, list) else str(value)
        )
    own = {name: value for name, value in own.items() if name in given or name == "params"}
    code = {
        name: own.pop(name)
        for name in ("methods", "noise")
        if any(map(callable, own.get(name, ())))
    }
    stored = replay.grids(code.get("methods", ()), code.get("noise", ()), "noise" in own)
    return [Grid(**grid | own) for grid in stored]


def _training() -> Training:
    """Of several rates, which are the grid's, the recipe takes the first."""
    if FLAGS["momentum"].present and FLAGS.optimizer not in ("sgd", "convnet_sgd"):
        raise InputError(
            "--momentum needs --optimizer=sgd. For a method's field, write --param=momentum=0.5."
        )
    values = _from_flags(Training)
    return Training(**values | {name: values[name][0] for name in _RATES if values.get(name)})


def _apply_preset(given: set[str]) -> Preset | None:
    if FLAGS.experiment is None:
        return None
    check_choice("experiment", FLAGS.experiment, PRESETS)
    preset = PRESETS[FLAGS.experiment]
    if preset.needs_extra and FLAGS.extra_dataset is None:
        raise InputError(f"{FLAGS.experiment} needs its extra images. Give --extra_dataset.")
    preset_run.set_flags(preset, given)
    return preset


def _load() -> tuple[noisyjax.Dataset, noisyjax.Dataset | None]:
    """The main and the extra data set. The label columns belong to whichever is noisy."""
    columns = shared_flags.given("label_column", "clean_column")
    main = shared_flags.loading(needs_pixels(FLAGS.model)) | {"classes": FLAGS.classes}
    if FLAGS.extra_dataset is None:
        return noisyjax.load_dataset(FLAGS.dataset, **main, **columns), None
    data = noisyjax.load_dataset(FLAGS.dataset, **main)
    return data, load_like(FLAGS.extra_dataset, data, progress=FLAGS.progress, **columns)


def _print_table(result: noisyjax.SweepResult) -> None:
    table = named(result.table(), result.method_axes)
    failures = tables.failures(table)
    for note in result.config["notes"]:
        print(f"Note: {note}")
    for warning in tables.warnings(table):
        print(f"Warning: {warning}")
    print("\nMean test accuracy (%) at each noise level:\n")
    print(tables.overview_text(table))
    if failures:
        print(f"\n{len(failures)} of {len(table)} runs failed. results.csv has the status of each:")
        print(*failures[:_MOST_FAILURES], sep="\n")
    sys.stdout.flush()


def _print_files(result: noisyjax.SweepResult, preset: Preset | None) -> None:
    table, folder = result.table(), result.folder
    assert folder is not None
    print(f"\nReport:  {folder / 'report.html'}\nResults: {folder / 'results.csv'}")
    print(f"LaTeX:   {folder / 'table.tex'}")
    if FLAGS.plots:
        drawn = preset.shows if preset and (folder / preset.shows).exists() else "plots"
        print(f"Plots:   {folder / drawn}")
    if FLAGS.ambiguous:
        print(f"Ambiguous rows ({table['ambiguous_rows'].sum()}): {folder / 'ambiguous.csv'}")
    if FLAGS.save_labels:
        print(f"Labels:  {folder / 'labels'}")
    if FLAGS.tensorboard:
        print(f"Events:  {folder / 'tensorboard'}")
    if FLAGS.save_models:
        print(f"Models:  {folder / 'models'}")


def _join_cluster() -> None:
    """Starts `jax.distributed`, from the flags or else from what Slurm, MPI or a TPU pod says."""
    if not FLAGS.out:
        raise InputError("Several processes need one folder that they all share. Give --out.")
    options: dict[str, Any] = {}
    if FLAGS.coordinator:
        processes = check_int("num_processes", FLAGS.num_processes, 1)
        options = {
            "coordinator_address": FLAGS.coordinator,
            "coordinator_bind_address": FLAGS.coordinator,  # JAX would listen on all interfaces.
            "num_processes": processes,
            "process_id": check_int("process_id", FLAGS.process_id, 0, processes - 1),
            "cluster_detection_method": "deactivate",
        }
    # Runs never communicate, so no port is opened for collective operations.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_REPORT_SECONDS,
            **options,
        )
    except ValueError as error:
        raise InputError(
            f"Cannot join a cluster: {error} Give --coordinator, --num_processes and --process_id."
        ) from error


def _refuse_idle_flags(given: set[str]) -> None:
    if not FLAGS.coordinator and (idle := given & {"num_processes", "process_id"}):
        raise InputError(f"--{min(idle)} would have no effect. It needs --coordinator.")
    if not FLAGS.ambiguous and (idle := given & {"ambiguous_top", "ambiguous_second"}):
        raise InputError(f"--{min(idle)} would have no effect. It needs --ambiguous.")


def _sweep() -> None:
    if FLAGS.distributed or FLAGS.coordinator:
        _join_cluster()
    own_model = FLAGS.model is not None or FLAGS.config is not None
    preset = _apply_preset(given := _given())
    grids, training = _grids(), _training()
    _refuse_idle_flags(given)
    ambiguity = None
    if FLAGS.ambiguous is not None:
        thresholds = {"top": FLAGS.ambiguous_top, "second": FLAGS.ambiguous_second}
        ambiguity = Ambiguity(split=FLAGS.ambiguous, **thresholds)
    try:
        dataset, extra = _load()
    except InputError as error:
        if preset is None:
            raise
        raise InputError(f"{error} {FLAGS.experiment} needs {preset.needs}.") from error
    if preset:
        preset.check(FLAGS.experiment, dataset, grids[0])
        if not own_model and dataset.x.ndim != 4:  # Its CNN cannot read features.
            preset_run.set_flags(preset, given, with_recipe=False)
            FLAGS.model, training = None, _training()
    out = shared_flags.result_folder(FLAGS.experiment or "sweep")
    for grid in grids:
        result = noisyjax.run_sweep(
            dataset,
            grid,
            training,
            model=FLAGS.model and own_code.load(FLAGS.model),
            extra_dataset=extra,
            ambiguity=ambiguity,
            out=out,
            reference=preset.reference if preset else None,
            **shared_flags.given("save_models", "save_labels", "checkpoint_seconds"),
            **shared_flags.given("wave_width", "progress", "plots", "table", "tensorboard"),
            before_report=_print_table if grid is grids[-1] else None,
            spare={*FLAGS} - given,  # Those of a preset or of --config.
        )
    if jax.process_index() == 0:
        _print_files(result, preset)
        if preset and preset.audits:
            preset_run.keep_the_best(result)
            if jax.process_count() == 1:
                preset_run.list_wrong_labels(dataset, out)
    if any(run.status != "ok" for run in result.runs):
        sys.exit(_RUNS_FAILED)


def main(argv: list[str]) -> None:
    """Runs the sweep."""
    command.run(_sweep, argv)


if __name__ == "__main__":
    app.run(main)
