"""`noisyjax review`: serves an audit's review, and prints how far it has come."""

import shlex
import signal

from absl.flags import DEFINE_bool, DEFINE_integer, DEFINE_string

from noisyjax import run_review
from noisyjax.cli import shared_flags
from noisyjax.cli.command import Command, Flag, Options

_USAGE = """\
Opens a page on which you check an audit's labels. It learns from each decision, says how many
errors are left, and writes a corrected copy. Only this machine can reach it.

Usage:
  noisyjax review results/mine"""

_FLAG_GROUPS = {
    "Most used": [
        Flag(DEFINE_integer, "port", None, "The port to listen on. Default: any that is free."),
        Flag(DEFINE_bool, "browser", default=True, help="Only print the link to the page."),
        shared_flags.CORRECTIONS,
    ],
    "After a review in report.html or a spreadsheet": [
        shared_flags.VERIFIED,
        Flag(
            DEFINE_bool,
            "save_corrected",
            default=False,
            help="Open no page, and only write the corrected copy.",
        ),
    ],
    "The data": [
        Flag(DEFINE_string, "dataset", None, "Where the audited data is, if it has moved."),
        shared_flags.PROGRESS,
    ],
}


def _review(options: Options) -> None:
    """Serves the review until Ctrl-C or SIGTERM, and then prints its state."""
    # With this handler SIGTERM raises KeyboardInterrupt, as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = run_review(
            options.folder,
            options.dataset,
            verified=shared_flags.verified_files(options),
            port=options.port or 0,
            **options.keywords("save_corrected", "corrections", "browser", "progress"),
        )
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    if options.verified:  # Without such files, the page has already shown every warning.
        for warning in result.summary["warnings"]:
            print(f"Warning: {warning}")
    print(f"\n{result.summary['progress']}")
    print(f"The tables and the report in {result.folder} have all your decisions.")
    if "corrected.csv" not in result.files:
        print("For a corrected copy with them:")
        print(f"  noisyjax review {shlex.quote(str(result.folder))} --save_corrected")


COMMAND = Command(
    name="review",
    usage=_USAGE,
    flag_groups=_FLAG_GROUPS,
    epilogue="docs/how-to/review.md explains the page.",
    job=_review,
    argument="folder",
)
