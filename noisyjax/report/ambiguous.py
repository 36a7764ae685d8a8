"""The rows that the ambiguity filter found, as a table and as a gallery."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.report.views import RunView, SweepView

MOST_PICTURES = 2000

Pictures = Callable[[np.ndarray], dict[int, str]]


def ambiguous_table(result: SweepView) -> pd.DataFrame:
    """A row for each ambiguous row of each run."""
    classes = result.config["classes"]
    return pd.concat([_rows(run, classes) for run in result.runs], ignore_index=True)


def gallery(run: RunView, classes: list[str], pictures: Pictures) -> list[dict[Any, Any]]:
    """One run's least certain rows, each with a `picture` if the rows are images."""
    cards = _rows(run, classes).head(MOST_PICTURES).to_dict("records")
    found = pictures(rows := run.ambiguous["row"][:MOST_PICTURES])
    return [card | {"picture": found.get(row)} for card, row in zip(cards, rows, strict=True)]


def _rows(run: RunView, classes: list[str]) -> pd.DataFrame:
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
