"""Reading the column that says who or what gave each label."""

import pandas as pd

from noisyjax.data.provenance import Labellers
from noisyjax.data.tables.cells import as_text

_UNKNOWN = "(unknown)"


def read_labellers(cells: pd.Series) -> Labellers:
    """Numbers the sources. Rows that name none are one more source.

    Names that differ only in letter case or in spaces are one source, under its first spelling.
    """
    stripped = as_text(cells).str.strip()
    spellings = stripped.replace("", None).fillna(_UNKNOWN)  # An empty cell counts as missing.
    plain_names = spellings.str.casefold().str.replace(r"\s+", " ", regex=True)
    numbers, _ = pd.factorize(plain_names)
    first_spellings = spellings[~plain_names.duplicated()]
    return Labellers(numbers, first_spellings.to_numpy(object))
