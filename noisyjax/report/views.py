"""What the report needs of a sweep's results."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd


class RunView(Protocol):
    """One run's arrays."""

    @property
    def run_id(self) -> str: ...
    @property
    def q(self) -> np.ndarray | None: ...
    @property
    def q_error(self) -> float | None: ...
    @property
    def realised_q(self) -> np.ndarray | None: ...
    @property
    def curve(self) -> Mapping[str, np.ndarray]: ...
    @property
    def ambiguous(self) -> Mapping[str, np.ndarray]: ...


class SweepView(Protocol):
    """All runs, in the order of the table's rows."""

    @property
    def runs(self) -> Sequence[RunView]: ...
    @property
    def config(self) -> Mapping[str, Any]: ...
    @property
    def method_axes(self) -> Sequence[str]: ...
    def table(self) -> pd.DataFrame: ...
