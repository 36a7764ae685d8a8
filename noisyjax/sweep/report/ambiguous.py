"""The rows that the ambiguity filter found, as a table and as a gallery."""

from typing import Any

import numpy as np
import pandas as pd

from noisyjax.sweep.planning.problem import Origins
from noisyjax.sweep.results import RunResult, SweepResult

_MOST_CARDS, _FEWEST_PER_RUN = 2400, 12


def ambiguous_table(result: SweepResult, origins: Origins) -> pd.DataFrame:
    """A row for each ambiguous row of each run."""
    classes = result.config["classes"]
    return pd.concat([_rows(run, classes, origins) for run in result.runs], ignore_index=True)


def galleries(result: SweepResult, table: pd.DataFrame, origins: Origins) -> list[dict[str, Any]]:
    """For each run its `title`, `count` and least certain `cards`, with pictures of images."""
    runs = result.runs[: _MOST_CARDS // _FEWEST_PER_RUN]
    each = _MOST_CARDS // len(runs)
    shown = origins.pictures(np.concatenate([run.ambiguous["row"][:each] for run in runs]))
    return [
        {
            "title": f"{spec.series}, {spec.panel}, level {spec.noise_level:g}, seed {spec.seed}",
            "status": run.status,
            "count": len(run.ambiguous["row"]),
            "cards": _rows(run, result.config["classes"], origins)
            .assign(picture=[shown.get(row, "") for row in run.ambiguous["row"]])
            .head(each)
            .to_dict("records"),
        }
        for run, spec in zip(runs, table.itertuples(), strict=False)
    ]


def _rows(run: RunResult, classes: list[str], origins: Origins) -> pd.DataFrame:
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
