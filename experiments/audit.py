"""Finds the labels that are probably wrong, and estimates their share.

    python -m experiments.audit
    python -m experiments.audit --dataset=mine.csv --label_column=species

docs/audit.md explains every flag.
"""

from absl import app, flags

import noisyjax
from experiments import command

FLAGS = flags.FLAGS
flags.adopt_module_key_flags(command)
flags.DEFINE_string("verified", None, "A CSV of id,label: rows that a person has checked.")
flags.DEFINE_string("probabilities", None, "Your own, out of sample: an .npy or a CSV file.")
flags.DEFINE_bool("save_corrected", False, "Also write corrected.csv, with the suggested labels.")
flags.DEFINE_integer("folds", 5, "Each row is scored by models that trained on the other folds.")
flags.DEFINE_integer("seed", 0, "Sets the folds, the training and the random sample.")

_TOP = 5


def _print(result: noisyjax.AuditResult) -> None:
    summary, folder = result.summary, result.folder
    assert folder is not None
    for warning in summary["warnings"]:
        print(f"Warning: {warning}")
    low, high = summary["noise_rate_interval"]
    known = summary["informative"] or summary["random_verified_rows"]
    share = f"about {summary['noise_rate']:.1%}" if known else "unknown"
    print(f"\nLabels:       {summary['label_column'] or summary['dataset']}")
    print(f"Wrong labels: {share} ({summary['interval_kind']}: {low:.1%} to {high:.1%})")
    print(f"Flagged:      {summary['flagged']:,} of {summary['rows']:,} rows")
    if summary["flagged"]:
        top = result.labels.head(min(_TOP, summary["flagged"])).iloc[:, :4]
        print("", top.to_string(index=False, float_format="{:.3f}".format), sep="\n")
    print(f"\nStart here: {folder / 'report.html'}\nEvery row:  {folder / 'labels.csv'}")
    if FLAGS.save_corrected:
        print(f"Corrected:  {folder / 'corrected.csv'}")


def _audit() -> None:
    def given(*names: str) -> dict:
        return {name: FLAGS[name].value for name in names}

    training = noisyjax.Training(**given("epochs", "steps", "batch_size", "learning_rate"))
    loading = given("label_column", "id_column", "split", "image_size")
    result = noisyjax.run_audit(
        noisyjax.load_dataset(FLAGS.dataset, **loading),
        training=training,
        out=command.result_folder("audit"),
        **given("verified", "probabilities", "model", "folds", "seed", "save_corrected"),
        **given("checkpoint_seconds", "wave_width", "progress"),
    )
    _print(result)


def main(argv: list[str]) -> None:
    """Runs the audit."""
    command.run(_audit, argv)


if __name__ == "__main__":
    app.run(main)
