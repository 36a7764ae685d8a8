"""Data and a list of runs in, trained runs out: the one door to training."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from noisyjax.engine.checkpoints import Checkpoints
from noisyjax.engine.groups import Engine
from noisyjax.engine.step import Plan
from noisyjax.methods.base import Method, Prepared, Rows
from noisyjax.methods.fields import as_method
from noisyjax.progress import progress_bar
from noisyjax.runs import Draw, Run, Setup, TrainedRun


def fit(
    setup: Setup,
    runs: Sequence[Run],
    *,
    wave_width: int | None = None,
    progress: bool = True,
    checkpoints: Checkpoints | None = None,
    keep: Callable[[TrainedRun], Any] = lambda trained: trained,
) -> list[Any]:
    """Trains the runs, and returns `keep` of each, which is called as soon as its wave ends."""
    if not runs:
        return []
    groups, kept = setup.group(runs), {}
    trainer = _Trainer(setup, Engine(setup.inputs, setup.test, groups, wave_width, checkpoints))
    steps = sum(plan.shape.steps * len(group) for plan, group in groups.items())
    with progress_bar(f"0/{len(runs)} runs", steps, progress) as bar:
        for wave in trainer.train(groups, setup.scored, bar.update):
            kept.update({trained.run: keep(trained) for trained in wave})
            if checkpoints:
                checkpoints.clear()
            bar.set_description_str(f"{len(kept)}/{len(runs)} runs", refresh=False)
    return [kept[run] for run in runs]


@dataclasses.dataclass
class _Trainer:
    setup: Setup
    engine: Engine
    plain: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def train(
        self, groups: dict[Plan, list[Run]], scored: bool, progress: Callable[[int], object]
    ) -> Iterator[list[TrainedRun]]:
        for plan, runs in groups.items():
            work = functools.partial(self._wave, plan, scored, progress)
            yield from self.engine.in_waves(plan, runs, work)

    def _wave(
        self,
        plan: Plan,
        scored: bool,
        progress: Callable[[int], object],
        runs: Sequence[Run],
        size: int,
    ) -> list[TrainedRun]:
        draws = [run.draw() for run in runs]
        prepared = self._prepare(runs, draws)
        lanes = list(map(self.setup.lane, runs, draws, prepared))
        wave = self.engine.start(plan, lanes, size, all(run.first_release for run in runs))
        outcomes = wave.complete(scored, progress)
        return [
            self.setup.trained(*parts, size // self.engine.mesh.size)
            for parts in zip(runs, draws, prepared, outcomes, strict=True)
        ]

    def _prepare(self, runs: Sequence[Run], draws: Sequence[Draw]) -> list[Prepared]:
        """Calls each method once, for all of its runs that stand together."""
        prepared: list[Prepared] = []
        pairs = zip(runs, draws, strict=True)
        for method, some in itertools.groupby(pairs, lambda pair: as_method(pair[0].method)):
            prepared += method.prepare([self.setup.sample(*pair) for pair in some], self._fit_plain)
        return prepared

    def _fit_plain(self, requests: Sequence[tuple[int, Rows]]) -> list[np.ndarray]:
        """The `FitPlain` that methods prepare with. Runs that ask for the same model share it."""
        keys = [f"{seed} {hashlib.sha256(np.stack(x).data).hexdigest()}" for seed, x in requests]
        known = {key: self.plain[key] for key in keys if key in self.plain}
        runs = {
            key: Run(Method(), seed, len(rows.rows), functools.partial(Draw, rows))
            for key, (seed, rows) in zip(keys, requests, strict=True)
            if key not in known
        }
        key_of = {run: key for key, run in runs.items()}
        for wave in self.train(self.setup.group(list(key_of)), False, lambda _: None):
            known |= {key_of[t.run]: t.predict(self.setup.data.x, _top_class) for t in wave}
        self.plain = known  # Runs come sorted by seed, so older ones will not be asked for again.
        return [known[key] for key in keys]


def _top_class(logits: Any) -> Any:
    return logits.argmax(-1)
