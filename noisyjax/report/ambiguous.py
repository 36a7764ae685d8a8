"""The rows that the ambiguity filter found, as a table and as a gallery."""

from typing import Any

import numpy as np
import pandas as pd

from noisyjax.report.pages import thumbnail
from noisyjax.results import RunResult, SweepResult

MOST_PICTURES = 2000


def ambiguous_table(result: SweepResult) -> pd.DataFrame:
    """A row for each ambiguous row of each run."""
    classes = result.config["classes"]
    return pd.concat([_rows(run, classes) for run in result.runs], ignore_index=True)


def gallery(run: RunResult, classes: list[str], x: np.ndarray) -> list[dict[Any, Any]]:
    """One run's least certain rows, each with a `png` if `x` holds images."""
    cards = _rows(run, classes).head(MOST_PICTURES).to_dict("records")
    if x.ndim == 4:
        for card, row in zip(cards, run.ambiguous["row"], strict=False):
            card["png"] = thumbnail(x[row])
    return cards


def _rows(run: RunResult, classes: list[str]) -> pd.DataFrame:
    found, names = run.ambiguous, np.array(classes)
    return pd.DataFrame(
        {
            "run_id": run.run_id,
            "id": found["id"],
            "label": names[found["label"]],
            "first_class": names[found["classes"][:, 0]],
            "first_probability": found["probabilities"][:, 0],
            "second_class": names[found["classes"][:, 1]],
            "second_probability": found["probabilities"][:, 1],
        }
    )
