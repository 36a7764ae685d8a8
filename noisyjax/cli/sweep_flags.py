"""The flags of `noisyjax sweep`, under the headings of its `--help`."""

from absl.flags import (
    DEFINE_bool,
    DEFINE_float,
    DEFINE_integer,
    DEFINE_list,
    DEFINE_multi_string,
    DEFINE_string,
)

from noisyjax import Ambiguity, Grid, Training
from noisyjax.cli import shared_flags
from noisyjax.cli.command import Flag
from noisyjax.methods import METHODS
from noisyjax.sweep.planning.corruption import NOISE_KINDS

_MOST_USED = [
    shared_flags.DATASET,
    Flag(
        DEFINE_list,
        "methods",
        None,
        f"Any of {', '.join(METHODS)}; or your own, as mine.py:Class. "
        "Default: plain,posterior_q,known_q.",
    ),
    Flag(
        DEFINE_list,
        "noise",
        None,
        f"Any of {', '.join(NOISE_KINDS)}; the path of a CSV matrix; or your own, as "
        "mine.py:function. Default: uniform.",
    ),
    Flag(
        DEFINE_list,
        "noise_levels",
        None,
        "Shares of the labels to corrupt. Default: four that suit the noise.",
    ),
    Flag(DEFINE_list, "seeds", None, "Each setting trains once for each seed. Default: 0,1,2."),
    shared_flags.OUT,
]

_READY_MADE = [
    Flag(
        DEFINE_string,
        "experiment",
        None,
        "A preset from the list below. Other flags override it.",
    ),
    Flag(
        DEFINE_string,
        "config",
        None,
        "The report.html or config.json of a sweep to run again. Other flags override it.",
    ),
]

_DATA = [
    shared_flags.LABEL_COLUMN,
    Flag(
        DEFINE_string,
        "clean_column",
        None,
        "The column or array of true labels for the same rows.",
    ),
    Flag(
        DEFINE_string, "extra_dataset", None, "A second, noisy source. --dataset is then trusted."
    ),
    Flag(DEFINE_list, "classes", None, "Keep only these classes of --dataset."),
    *shared_flags.READING,
]

_ROWS = [
    Flag(DEFINE_list, "train_size", None, "Untrusted rows, besides the clean ones. Default: all."),
    Flag(DEFINE_list, "clean_size", None, "Rows that keep their true label and are trusted."),
    Flag(
        DEFINE_string,
        "clean_use",
        Grid.clean_use,
        "What the clean rows are for: estimate, train or both.",
    ),
    Flag(
        DEFINE_list,
        "imbalance",
        None,
        "The commonest class's rows over the rarest's. Default: the classes stay as they are.",
    ),
    Flag(DEFINE_list, "gamma", None, "The weight of an untrusted row's loss. Default: 1."),
    Flag(DEFINE_float, "validation", Training.validation, "A share of the noisy rows to hold out."),
]

_METHOD_SETTINGS = [
    Flag(
        DEFINE_multi_string,
        "param",
        [],
        "A method's field and its values, as in --param=beta=0.6,0.9 or --param=gce.q=0.5.",
    ),
    Flag(DEFINE_list, "alpha", None, "top_down's weight on the given label. Default: 0.5."),
    Flag(
        DEFINE_list,
        "penalty",
        None,
        "The strength of learned_q's penalty. Default: 0.7 / classes.",
    ),
    Flag(
        DEFINE_string,
        "penalty_kind",
        Training.penalty_kind,
        "learned_q's penalty: trace or decay.",
    ),
    Flag(
        DEFINE_string,
        "release",
        None,
        "When learned_q frees Q: a share of the steps, or plateau.",
    ),
]

_TRAINING = [
    shared_flags.MODEL,
    *shared_flags.TRAINING,
    Flag(DEFINE_string, "schedule", Training.schedule, "cosine (with warm-up), constant or step."),
    Flag(
        DEFINE_list,
        "milestones",
        None,
        "The shares of the run at which the step schedule divides the rate by ten.",
    ),
    Flag(
        DEFINE_string,
        "optimizer",
        "adamw",
        "adamw, sgd, convnet_sgd, or one of Optax's, such as optax:lion.",
    ),
    Flag(DEFINE_float, "momentum", Training.momentum, "The momentum of sgd and convnet_sgd."),
    Flag(DEFINE_list, "weight_decay", None, "Default: 0.05 for adamw, and 0.0005 for sgd."),
    Flag(DEFINE_string, "precision", Training.precision, "float32 or bfloat16, for the network."),
]

_INPUTS = [
    Flag(
        DEFINE_bool,
        "standardise",
        Training.standardise,
        "Do not scale the inputs to mean 0 and variance 1.",
    ),
    Flag(DEFINE_integer, "crop", Training.crop, "Shift training images by up to so many pixels."),
    Flag(DEFINE_bool, "flip", Training.flip, "Mirror training images at random."),
    Flag(DEFINE_string, "augment", None, "cutout, randaugment, or mine.py:f for your f(key, x)."),
    Flag(
        DEFINE_float,
        "jitter",
        None,
        "The spread of the noise that is added to inputs. Default: 0, or 2 on embeddings.",
    ),
]

_OUTPUTS = [
    Flag(DEFINE_bool, "save_models", default=False, help="Keep each run's trained model."),
    Flag(
        DEFINE_bool,
        "save_labels",
        default=False,
        help="Write each run's rows and noisy labels as CSV.",
    ),
    Flag(
        DEFINE_bool,
        "save_predictions",
        default=False,
        help="Keep each run's probabilities for its training and test rows.",
    ),
    Flag(DEFINE_bool, "tensorboard", default=False, help="Write each run's curve for TensorBoard."),
    Flag(
        DEFINE_list,
        "table",
        None,
        "The scores of table.tex, such as test_accuracy,detection_auroc,ece.",
    ),
    Flag(DEFINE_bool, "plots", default=True, help="Draw no figures, which saves some seconds."),
    Flag(DEFINE_integer, "evaluations", Training.evaluations, "Points on a learning curve."),
    Flag(DEFINE_string, "ambiguous", None, "List the ambiguous rows of this split: train or test."),
    Flag(
        DEFINE_float,
        "ambiguous_top",
        Ambiguity.top,
        "An ambiguous row's top probability is at most this.",
    ),
    Flag(
        DEFINE_float,
        "ambiguous_second",
        Ambiguity.second,
        "An ambiguous row's second probability is at least this.",
    ),
]

_MANY_MACHINES = [
    Flag(
        DEFINE_bool,
        "distributed",
        default=False,
        help="Be one of the processes that Slurm or a TPU pod starts.",
    ),
    Flag(
        DEFINE_string,
        "coordinator",
        None,
        "The host:port of process 0, if you start the processes yourself.",
    ),
    Flag(
        DEFINE_integer, "num_processes", None, "With --coordinator: how many processes there are."
    ),
    Flag(DEFINE_integer, "process_id", None, "With --coordinator: which process this is, from 0."),
]

FLAG_GROUPS = {
    "Most used": _MOST_USED,
    "Ready-made sweeps": _READY_MADE,
    "Reading the data": _DATA,
    "The rows that a run trains on": _ROWS,
    "The methods' settings": _METHOD_SETTINGS,
    "The model and its training": _TRAINING,
    "Scaling and augmentation": _INPUTS,
    "What is written": _OUTPUTS,
    "Speed and progress": shared_flags.EXECUTION,
    "Many machines": _MANY_MACHINES,
}
