"""The rows that the ambiguity filter found, as a table and as a gallery."""

from typing import Any

import numpy as np
import pandas as pd

from noisyjax.data.images import GreyLevels
from noisyjax.data.streamed import Stored
from noisyjax.report.pictures import pictures
from noisyjax.results import RunResult, SweepResult

MOST_PICTURES = 2000


def ambiguous_table(result: SweepResult) -> pd.DataFrame:
    """A row for each ambiguous row of each run."""
    classes = result.config["classes"]
    return pd.concat([_rows(run, classes) for run in result.runs], ignore_index=True)


def gallery(
    run: RunResult, classes: list[str], photos: Stored, levels: GreyLevels
) -> list[dict[Any, Any]]:
    """One run's least certain rows, each with a `picture` if the rows are images."""
    cards = _rows(run, classes).head(MOST_PICTURES).to_dict("records")
    rows = run.ambiguous["row"][:MOST_PICTURES]
    found = pictures(photos, rows, levels)
    return [card | {"picture": found.get(row)} for card, row in zip(cards, rows, strict=True)]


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
