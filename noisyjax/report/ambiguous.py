"""The rows that the ambiguity filter found, as a table and as a gallery."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from noisyjax.report.views import RunView, SweepView

_MOST_CARDS, _FEWEST_PER_RUN = 2400, 12

Pictures = Callable[[np.ndarray], dict[int, str]]


class Origins(NamedTuple):
    """What the user's data says of the rows of the filtered split. -1 is no class."""

    labels: np.ndarray
    truth: np.ndarray
    pictures: Pictures


def ambiguous_table(result: SweepView, origins: Origins) -> pd.DataFrame:
    """A row for each ambiguous row of each run."""
    classes = result.config["classes"]
    return pd.concat([_rows(run, classes, origins) for run in result.runs], ignore_index=True)


def galleries(result: SweepView, table: pd.DataFrame, origins: Origins) -> list[dict[str, Any]]:
    """For each run its `title`, `count` and least certain `cards`, with pictures of images."""
    runs = result.runs[: _MOST_CARDS // _FEWEST_PER_RUN]
    each = _MOST_CARDS // len(runs)
    shown = origins.pictures(np.concatenate([run.ambiguous["row"][:each] for run in runs]))
    return [
        {
            "title": f"{spec.series}, {spec.panel}, level {spec.noise_level:g}, seed {spec.seed}",
            "count": len(run.ambiguous["row"]),
            "cards": _rows(run, result.config["classes"], origins)
            .assign(picture=[shown.get(row, "") for row in run.ambiguous["row"]])
            .head(each)
            .to_dict("records"),
        }
        for run, spec in zip(runs, table.itertuples(), strict=False)
    ]


def _rows(run: RunView, classes: list[str], origins: Origins) -> pd.DataFrame:
    found, names = run.ambiguous, np.array([*classes, ""])
    own, truth = origins.labels[found["row"]], origins.truth[found["row"]]
    return pd.DataFrame(
        {
            "run_id": run.run_id,
            "id": found["id"],
            "label": names[found["label"]],
            "first_class": names[found["classes"][:, 0]],
            "first_probability": found["probabilities"][:, 0],
            "second_class": names[found["classes"][:, 1]],
            "second_probability": found["probabilities"][:, 1],
            "own_label": names[own],
            "injected": ((found["label"] != own) & (found["label"] != truth)).astype(int),
        }
    )
