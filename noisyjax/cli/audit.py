"""`noisyjax audit`: finds the labels that are probably wrong, and prints what to do next."""

import functools
import shlex
import sys

from absl.flags import DEFINE_bool, DEFINE_float, DEFINE_integer, DEFINE_list, DEFINE_string

from noisyjax import AuditResult, Training, load_dataset, run_audit
from noisyjax.cli import shared_flags
from noisyjax.cli.command import Command, Flag, Options
from noisyjax.errors import InputError, listing
from noisyjax.fitting.finetuning import check_no_other_model
from noisyjax.models.wrapping import needs_pixels

_USAGE = """\
Finds the labels that are probably wrong, and bounds their share from the rows that you check.

Usage:
  noisyjax audit --dataset=mine.csv --label_column=species
  noisyjax audit --dataset=photos/
  noisyjax audit --votes=votes.csv"""

_FLAG_GROUPS = {
    "Most used": [
        shared_flags.DATASET,
        shared_flags.LABEL_COLUMN,
        shared_flags.OUT,
        shared_flags.VERIFIED,
        Flag(
            DEFINE_bool,
            "save_corrected",
            default=False,
            help="Write a copy of your file, with new labels.",
        ),
    ],
    "Reading the data": shared_flags.READING,
    "Several annotators": [
        Flag(DEFINE_string, "votes", None, "A table of id,annotator,label. It needs no --dataset."),
        Flag(
            DEFINE_list,
            "annotator_columns",
            [],
            "The columns of --dataset that each hold one annotator's votes.",
        ),
    ],
    "What is written": [
        shared_flags.CORRECTIONS,
        Flag(
            DEFINE_string,
            "corrected_folder",
            None,
            "Copy the images to this new folder, sorted by their new labels.",
        ),
        Flag(
            DEFINE_bool,
            "save_model",
            default=False,
            help="Train a noise-robust model, and keep it as model.npz.",
        ),
    ],
    "In continuous integration": [
        Flag(
            DEFINE_float,
            "fail_above",
            None,
            "Exit with code 4 if the estimated share of wrong labels is above this, such as 0.05. "
            "If rows have been added since the folder's last audit, only they count.",
        ),
    ],
    "The models": [
        Flag(
            DEFINE_string,
            "probabilities",
            None,
            "Your own model's probabilities or predicted numbers, as an .npy or a CSV file.",
        ),
        shared_flags.MODEL,
        Flag(
            DEFINE_integer,
            "folds",
            5,
            "Into how many parts the rows are split. Models that trained on the other parts score "
            "each one. The default forest splits the rows in its own way.",
        ),
        Flag(DEFINE_integer, "seed", 0, "Sets the folds, the training and the random sample."),
        *shared_flags.TRAINING,
    ],
    "Speed and progress": shared_flags.EXECUTION,
}

_EXIT_TOO_MANY_ERRORS = 4
_SUSPECTS_SHOWN = 5
_SOURCES_SHOWN = 8
_SUSPECT_COLUMNS_SHOWN = 4  # The first ones hold the id, both labels and the score.
_FILE_TITLES = {
    "report.html": "Report",
    "labels.csv": "Every row",
    "annotators.csv": "Annotators",
    "sources.csv": "Sources",
    "changes.csv": "Changes",
    "corrected.csv": "Corrected",
    "model.npz": "Model",
}


def _audit(options: Options) -> None:
    """Runs the audit that the flags describe, and prints its findings."""
    if options.fail_above is not None and not 0 <= options.fail_above < 1:
        raise InputError(f"fail_above must be a share such as 0.05, not {options.fail_above:g}.")
    training = _training(options)
    check_no_other_model(training, options.model)
    # Images need no encoder if the model reads pixels, or if given probabilities replace training.
    keep_pixels = needs_pixels(options.model) or options.probabilities is not None
    has_only_votes = options.votes is not None and "dataset" not in options.explicit
    if has_only_votes:
        dataset = None
        vote_keywords = options.keywords("votes", "annotator_columns", "task")
    else:
        dataset = load_dataset(
            options.dataset,
            **options.keywords("label_column", "votes", "annotator_columns"),
            **shared_flags.loading_keywords(options, keep_pixels),
            for_finetune=training.finetune,
        )
        vote_keywords = {}  # The data set holds any votes.

    result = run_audit(
        dataset,
        verified=shared_flags.verified_files(options),
        training=training,
        out=shared_flags.result_folder(options, "audit"),
        model=shared_flags.chosen_model(options),
        before_correcting=functools.partial(_print_changes, options=options),
        **vote_keywords,
        **options.keywords("probabilities", "folds", "seed"),
        **options.keywords("save_corrected", "corrected_folder", "corrections", "save_model"),
        **options.keywords("checkpoint_seconds", "wave_width", "progress"),
    )

    _print_summary(result)
    _print_sources(result)
    _print_suspects(result)
    print()
    if result.summary["verified_rows"] < result.summary["rows"]:
        _print_next_step(result)
    _print_files(result, options)
    if options.fail_above is not None:
        _check_share(result, options.fail_above)


def _training(options: Options) -> Training:
    """Returns the recipe that the flags describe."""
    learning_rate = None
    if options.learning_rate is not None:
        # The flag is a list, because the sweep takes several rates. Joined, a single rate parses
        # as a number, while several stay text, which Training refuses.
        learning_rate = shared_flags.parse_value(",".join(options.learning_rate))
    return Training(
        learning_rate=learning_rate,
        finetune=shared_flags.parse_value(options.finetune) if options.finetune else None,
        **options.keywords("epochs", "steps", "batch_size", "convolutions", "backbone_rate"),
    )


def _print_changes(result: AuditResult, options: Options) -> None:
    """Says whose changes are about to be written: the user's, or the model's."""
    changes = result.changes(options.corrections)
    is_verified = changes["verified"]
    by_user = is_verified.sum()
    by_model = len(is_verified) - by_user
    print(f"Writing {by_user:,} changes of your own, and {by_model:,} of the model's.")
    nothing_is_sure = changes.empty and options.corrections == "sure"
    if nothing_is_sure and result.summary["left_for_review"]:
        print(
            "The copy keeps every label, since only your checks make a suggestion sure. Review "
            "the rows as below, or give --corrections=all to take the suggestions unchecked."
        )
    if by_model:
        print("For your own alone, give --corrections=verified.", flush=True)


def _print_summary(result: AuditResult) -> None:
    """Prints the warnings, what was audited, and the counts."""
    summary = result.summary
    for warning in summary["warnings"]:
        print(f"Warning: {warning}")

    if summary["label_column"]:
        label_source = summary["label_column"]
    elif result.annotators is None:
        label_source = summary["dataset"]
    else:
        label_source = "the majority of the votes"
    print(f"\nLabels:       {label_source}")

    task_title = summary["task"].capitalize() + ":"
    class_names = listing(entry["class"] for entry in summary["classes"])
    kind_of_labels = class_names or result.task.words.each_label  # As "each label is a number".
    print(f"{task_title:<14}{kind_of_labels}")
    print(f"Wrong labels: {summary['verdict']}.")
    print(f"Flagged:      {summary['flagged']:,} of {summary['rows']:,} rows")
    if summary["changes"]["model"]:
        print(f"Sure fixes:   {summary['changes']['model']:,}")
    print(f"To review:    {summary['left_for_review']:,} flagged rows are left for a person")
    if summary["verified_rows"]:
        wrong = len(result.labels.query("verified == 1 and flagged == 1"))
        print(f"Verified:     {summary['verified_rows']:,} rows, of which {wrong:,} were wrong")
        print(f"Progress:     {summary['progress']}")
    new_rows = summary["new_rows"]
    if new_rows:
        print(
            f"New rows:     {new_rows['rows']:,}, of which {new_rows['flagged']:,} are flagged. "
            f"The model guesses that {new_rows['noise_rate']:.1%} are wrong."
        )


def _print_sources(result: AuditResult) -> None:
    """Prints the sources that have the highest shares of wrong labels."""
    if result.sources is None:
        return
    shown = result.sources.head(_SOURCES_SHOWN).drop(columns="poor")
    formats = {"noise_rate": "{:.1%}".format, "factor": "{:.3g}".format}
    print()
    print(shown.to_string(index=False, na_rep="", formatters=formats))


def _print_suspects(result: AuditResult) -> None:
    """Prints the first flagged rows that nobody has checked yet."""
    suspects = result.labels.query("flagged == 1 and verified == 0").head(_SUSPECTS_SHOWN)
    if suspects.empty:
        return
    label_columns = ["given_label", "suggested_label"]
    suspects[label_columns] = suspects[label_columns].map(result.task.show)
    if "predicted" in suspects:  # It marks a suggested number that is an estimate, not a repair.
        is_predicted = suspects["predicted"] == 1
        suspects.loc[is_predicted, "suggested_label"] += " (predicted)"
    shown = suspects.iloc[:, :_SUSPECT_COLUMNS_SHOWN]
    print()
    print(shown.to_string(index=False, float_format="{:.3f}".format))


def _print_next_step(result: AuditResult) -> None:
    print("Next, check the labels and write a corrected copy:")
    print(f"  noisyjax review {shlex.quote(str(result.folder))}")
    print()


def _check_share(result: AuditResult, limit: float) -> None:
    """Exits with an error if the estimated share of wrong labels is above the limit."""
    new_rows = result.summary["new_rows"]
    if new_rows:
        share = new_rows["noise_rate"]
        rows = "the new rows"
    else:
        share = result.summary["noise_rate"]
        rows = "all rows"
    finding = f"An estimated {share:.2%} of {rows} have a wrong label"
    if share > limit:
        print(f"\n{finding}, which is above --fail_above={limit:g}.", file=sys.stderr)
        sys.exit(_EXIT_TOO_MANY_ERRORS)
    print(f"\n{finding}, which is within --fail_above={limit:g}.")


def _print_files(result: AuditResult, options: Options) -> None:
    """Prints where the audit's files are."""
    assert result.folder is not None
    for name, title in _FILE_TITLES.items():
        if name in result.files:
            print(f"{title + ':':<12}{result.files[name]}")

    if result.summary["label_column"]:
        difference = "only labels differ"
    else:  # The user's file had only votes.
        difference = "with the consensus added"
    for name, path in result.files.items():
        if name.startswith("corrected/"):
            print(f"Your file:  {path} ({difference})")

    if not options.save_corrected and (result.folder / "corrected.csv").exists():
        print("Note: corrected.csv is from an earlier audit. --save_corrected writes it afresh.")
    if options.corrected_folder:
        print(f"New tree:   {options.corrected_folder} (moves.csv there lists each move)")


COMMAND = Command(
    name="audit",
    usage=_USAGE,
    flag_groups=_FLAG_GROUPS,
    epilogue="docs/reference/audit.md explains every flag.",
    job=_audit,
)
