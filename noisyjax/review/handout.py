"""The tables of rows that a person is asked to check, with a column `label` to fill in."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from noisyjax.review.fingerprints import FINGERPRINT, spell_fingerprints
from noisyjax.review.label_summary import MADE_FOR, ReviewedData


class Handout(NamedTuple):
    """What such a table says of each of N rows. It holds none of their content."""

    ids: np.ndarray
    fingerprints: np.ndarray  # [N] uint64
    made_for: str

    @classmethod
    def of(cls, reviewed: ReviewedData) -> "Handout":
        """Returns the handout for the rows of this data."""
        return cls(
            ids=reviewed.data.ids,
            fingerprints=reviewed.fingerprints.values,
            made_for=str(reviewed.label_summary),
        )

    def table(self, rows: np.ndarray, sample: str) -> pd.DataFrame:
        """Returns a table of these rows, with an empty column `label` for a person to fill in.

        `sample` says how the rows were picked: "random", "queue" or "chosen".
        """
        columns = {
            "id": self.ids[rows],
            "label": None,
            "sample": sample,
            FINGERPRINT: spell_fingerprints(self.fingerprints[rows]),
            MADE_FOR: self.made_for,
        }
        return pd.DataFrame(columns, index=rows)
