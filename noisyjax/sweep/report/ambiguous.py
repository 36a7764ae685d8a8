"""The rows that the ambiguity filter found, as a table and as galleries for the page."""

from typing import Any

import numpy as np
import pandas as pd

from noisyjax.sweep.planning.problem import Problem
from noisyjax.sweep.results import SweepResult
from noisyjax.sweep.run_result import RunResult

# A card shows one row. The runs share the page's cards equally.
_CARDS_PER_PAGE = 2400
_MIN_CARDS_PER_RUN = 12


def ambiguous_table(result: SweepResult, problem: Problem, of_test_rows: bool) -> pd.DataFrame:
    """Returns `ambiguous.csv`, which has a row for each ambiguous row of each run."""
    parts = [_rows_of_run(run, problem, of_test_rows) for run in result.runs]
    return pd.concat(parts, ignore_index=True)


def galleries(
    result: SweepResult, table: pd.DataFrame, problem: Problem, of_test_rows: bool
) -> list[dict[str, Any]]:
    """Returns for each run its `title`, `status`, `count` and least certain `cards`.

    A card is a row of `ambiguous.csv`, with a `picture` if the row is an image.
    """
    most_runs = _CARDS_PER_PAGE // _MIN_CARDS_PER_RUN
    runs = result.runs[:most_runs]
    cards_per_run = _CARDS_PER_PAGE // len(runs)
    shown_rows = np.concatenate([run.ambiguous["row"][:cards_per_run] for run in runs])
    picture_of = problem.pictures(shown_rows, test=of_test_rows)

    entries = []
    # The table has a row for each of `result.runs`, so it may be longer than `runs`.
    for run, caption in zip(runs, table.itertuples(), strict=False):
        cards = _rows_of_run(run, problem, of_test_rows)
        cards["picture"] = [picture_of.get(row, "") for row in run.ambiguous["row"]]
        title = (
            f"{caption.series}, {caption.panel}, level {caption.noise_level:g}, seed {caption.seed}"
        )
        entries.append(
            {
                "title": title,
                "status": run.status,
                "count": len(cards),
                "cards": cards.head(cards_per_run).to_dict("records"),
            }
        )
    return entries


def _rows_of_run(run: RunResult, problem: Problem, of_test_rows: bool) -> pd.DataFrame:
    """Returns one run's part of `ambiguous.csv`."""
    ambiguous = run.ambiguous
    rows = ambiguous["row"]
    if of_test_rows:
        _, test_labels = problem.test_split()
        users_labels = test_labels[rows]
        true_labels = test_labels[rows]
    else:
        users_labels = problem.labels[rows]
        true_labels = problem.truth[rows]
    # A run gets the user's label or, on a trusted row, the true one. Any other is injected noise.
    is_injected = (ambiguous["label"] != users_labels) & (ambiguous["label"] != true_labels)

    class_names = np.array([*problem.classes, ""])  # The label -1 gets the empty name.
    return pd.DataFrame(
        {
            "run_id": run.run_id,
            "id": ambiguous["id"],
            "label": class_names[ambiguous["label"]],
            "first_class": class_names[ambiguous["classes"][:, 0]],
            "first_probability": ambiguous["probabilities"][:, 0],
            "second_class": class_names[ambiguous["classes"][:, 1]],
            "second_probability": ambiguous["probabilities"][:, 1],
            "own_label": class_names[users_labels],
            "injected": is_injected.astype(int),
        }
    )
