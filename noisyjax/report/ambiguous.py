"""The rows that the ambiguity filter found, as a table and as a gallery."""

import io
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from noisyjax.results import RunResult, SweepResult

MOST_PICTURES = 2000
_LARGEST = (96, 96)


def ambiguous_table(result: SweepResult) -> pd.DataFrame:
    """A row for each ambiguous row of each run."""
    classes = result.config["classes"]
    return pd.concat([_rows(run, classes) for run in result.runs], ignore_index=True)


def gallery(run: RunResult, classes: list[str], x: np.ndarray) -> list[dict[Any, Any]]:
    """One run's least certain rows, each with a `png` if `x` holds images."""
    cards = _rows(run, classes).head(MOST_PICTURES).to_dict("records")
    if x.ndim == 4:
        for card, row in zip(cards, run.ambiguous["row"], strict=False):
            card["png"] = _png(x[row])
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


def _png(image: np.ndarray) -> bytes:
    if image.dtype != np.uint8:
        image = image.astype(float) - image.min()
        image = (255 * image / (image.max() or 1)).astype(np.uint8)
    picture = Image.fromarray(image[..., :3] if image.shape[-1] >= 3 else image[..., 0])
    picture.thumbnail(_LARGEST)
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()
