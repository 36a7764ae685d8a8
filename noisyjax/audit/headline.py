"""The share of wrong labels in one sentence, which claims no more than is known."""

import math

import numpy as np

from noisyjax.scoring.sampling import SAMPLE_ROWS, Checks, widest_margin
from noisyjax.scoring.verdict import Verdict

_FIRST_CHECKS = 100


def headline(verdict: Verdict, checks: Checks, known: np.ndarray, informative: bool) -> str:
    """It follows "Wrong labels:" in every output. `known` marks the rows that have a label."""
    rows = int(known.sum())
    checked = int(checks.decided[known].sum())
    found = int(checks.wrong.sum())
    if verdict.is_bounded:
        low, high = verdict.interval
        if checked == rows:
            return f"{found:,} of {rows:,} ({low:.1%}). Every row has been checked"
        ends = f"{math.floor(1000 * low) / 10:.1f}% to {math.ceil(1000 * high) / 10:.1f}%"
        if not found:
            sampled = np.sum(checks.random & checks.decided)
            return f"none found in {sampled:,} random rows (95% interval: {ends})"
        return f"about {max(verdict.share, 0.001):.1%} (95% interval: {ends})"

    suspects = int(np.sum(verdict.flagged & ~checks.decided))
    if found:
        seen = f"{found:,} found, {suspects:,} more look wrong, and others may hide"
    elif suspects:
        seen = f"{suspects:,} of {rows:,} look wrong, and more may hide"
    elif informative:
        seen = "the share is unknown. None stands out, but many may hide"
    else:
        seen = "the share is unknown. The model is too weak to judge, so many may hide"
    return f"{seen}. {_checks_needed(rows)}"


def _checks_needed(rows: int) -> str:
    if rows <= _FIRST_CHECKS:
        return f"Checking all {rows} rows would settle it"

    def margin(sample: int) -> int:
        return math.ceil(100 * widest_margin(rows, sample))

    first = (
        f"Checking {_FIRST_CHECKS} random rows would bound the share to ±{margin(_FIRST_CHECKS)}"
    )
    if rows <= SAMPLE_ROWS:
        return f"{first} points or better"
    return f"{first} points or better, and {SAMPLE_ROWS} to ±{margin(SAMPLE_ROWS)}"
