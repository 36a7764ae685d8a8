"""From a problem and a point of the grid to the rows and labels that one run sees."""

from functools import partial

import numpy as np
import pandas as pd

from noisyjax.core.counts import realised_q
from noisyjax.core.seeds import Stream, shuffled
from noisyjax.errors import InputError
from noisyjax.fitting.runs import NO_ROWS, Draw, RowSource
from noisyjax.methods.base import Rows
from noisyjax.sweep.config import short_digest
from noisyjax.sweep.grid import RunSpec, trusted_rows
from noisyjax.sweep.planning import long_tail
from noisyjax.sweep.planning.corruption import Corruption
from noisyjax.sweep.planning.problem import Problem

_TRUSTED_SHUFFLE = 1  # Sets the shuffle of a trusted data set apart from that of the pool.


class Sampler:
    """Draws the runs of one problem. All methods at a (noise, level, seed) get the same rows."""

    def __init__(self, problem: Problem, corruption: Corruption) -> None:
        self.corruption = corruption
        self._problem = problem
        self._noise_codes: dict[tuple[object, ...], str] = {}

    def source(self, spec: RunSpec) -> RowSource:
        """Returns the run's rows, to be drawn later. Refuses a run that cannot be drawn."""
        if spec.train_size + trusted_rows(spec) == 0:
            raise InputError("train_size is 0, and there are no clean rows to train on instead.")
        if spec.oracle and not self._problem.truth_known:
            raise InputError(f"{spec.method} needs the true labels. Name them with clean_column.")
        self.corruption.check(spec)
        return RowSource(
            noisy=spec.train_size, trusted=trusted_rows(spec), draw=partial(self.draw, spec)
        )

    def draw(self, spec: RunSpec) -> Draw:
        """Returns the run's rows, with noise on the untrusted labels."""
        problem = self._problem
        clean, untrusted = self._split(spec)
        noisy, true_q = self.corruption.corrupt(spec, untrusted)
        truth = None
        if problem.truth_known:
            truth = problem.truth[noisy.rows]
            # The added noise's Q leaves out any noise that the labels had before.
            if true_q is None or problem.pool_is_noisy:
                true_q = realised_q(noisy.labels, truth, len(problem.classes))
        trusted_count = trusted_rows(spec)  # The run trains on all of its clean rows, or on none.
        may_estimate_q = spec.clean_use != "train"  # The other uses are "estimate" and "both".
        rows_for_estimating_q = clean if may_estimate_q else NO_ROWS
        return Draw(
            noisy=noisy,
            trusted=clean.pick(slice(trusted_count)),
            clean=rows_for_estimating_q,
            truth=truth,
            true_q=true_q,
        )

    def noise_code(self, spec: RunSpec) -> str | None:
        """Returns a hash of the labels that a user's noise function gives this run, or None."""
        if spec.noise not in self.corruption.functions:
            return None
        cache_key = (
            spec.noise,
            spec.noise_level,
            spec.seed,
            spec.train_size,
            spec.clean_size,
            spec.imbalance,
        )
        if cache_key not in self._noise_codes:
            labels = self._noisy_labels(spec)
            if not np.array_equal(labels, self._noisy_labels(spec)):
                raise InputError(
                    f"The noise {spec.noise} gives other labels each time, so methods could not be "
                    "compared. Take its randomness from an argument rng or key."
                )
            self._noise_codes[cache_key] = short_digest(labels.tobytes())
        return self._noise_codes[cache_key]

    def _noisy_labels(self, spec: RunSpec) -> np.ndarray:
        _, untrusted = self._split(spec)
        noisy, _ = self.corruption.corrupt(spec, untrusted)
        return noisy.labels

    def _split(self, spec: RunSpec) -> tuple[Rows, Rows]:
        """Returns the clean rows with true labels, and the untrusted rows with labels as given.

        The untrusted rows come from the problem's pool. So do the clean rows, unless the problem
        has a separate set of `trusted` rows to draw them from.
        """
        problem = self._problem
        clean_from_pool = spec.clean_size if problem.trusted is None else 0

        # Order the pool so that its clean rows come first, and the untrusted ones next.
        pool_order = shuffled(spec.seed, Stream.ROWS, len(problem.pool))
        pool = problem.pool[pool_order]
        if spec.imbalance > 1:
            clean_positions, tail_positions = long_tail.split(
                problem.classes_of(pool),
                problem.class_sizes,
                spec.imbalance,
                tail_count=spec.train_size,
                clean_count=clean_from_pool,
            )
            pool = pool[np.concatenate([clean_positions, tail_positions])]
        untrusted = pool[clean_from_pool : clean_from_pool + spec.train_size]

        if problem.trusted is None:
            clean = pool[:clean_from_pool]
        else:
            order = shuffled(spec.seed, Stream.ROWS, len(problem.trusted), _TRUSTED_SHUFFLE)
            clean = problem.trusted[order[: spec.clean_size]]
        return Rows(clean, problem.truth[clean]), Rows(untrusted, problem.labels[untrusted])


def label_table(problem: Problem, draw: Draw) -> pd.DataFrame:
    """Returns a run's rows in the data's order, as `SweepResult.noisy_labels` describes them."""
    by_role = {"train": draw.noisy, "validation": draw.validation, "trusted": draw.trusted}
    rows = np.concatenate([part.rows for part in by_role.values()])
    labels = np.concatenate([part.labels for part in by_role.values()])
    if problem.data.integer_classes:
        classes = pd.array([int(name) for name in problem.classes])
    else:
        classes = pd.array(list(problem.classes))

    table = pd.DataFrame({"id": problem.data.ids[rows], "label": classes.take(labels)}, index=rows)
    if problem.truth_known:
        # An outside row's true label is -1, which becomes an empty cell.
        table["true_label"] = classes.take(problem.truth[rows], allow_fill=True)
    rows_per_role = [len(part.rows) for part in by_role.values()]
    table["role"] = np.repeat(list(by_role), rows_per_role)
    if len(problem.parts) > 1:
        main_row_count = len(problem.parts[0].y)
        table["dataset"] = np.where(rows < main_row_count, "main", "extra")
    return table.sort_index().reset_index(drop=True)
