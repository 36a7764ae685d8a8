"""`fit`, which trains a list of runs on a data set. The sweep and the audit train through it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from absl import logging
from numpy.typing import ArrayLike

from noisyjax.data.dataset import Dataset, check_classes, check_features
from noisyjax.errors import InputError
from noisyjax.fitting.checkpoints import Checkpoints
from noisyjax.fitting.disk_cache import DiskCache
from noisyjax.fitting.job import Job
from noisyjax.fitting.loop import FinishedWave, TrainingLoop
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.plain_models import PlainModels
from noisyjax.fitting.runs import Run, TrainedRun
from noisyjax.fitting.warm_start import Start
from noisyjax.methods.fields import MethodLike
from noisyjax.progress import TrainingBar
from noisyjax.training.engine.scheduler import engines_on
from noisyjax.training.engine.sizing import choose_devices
from noisyjax.training.recipe import Training
from noisyjax.training.settings import refuse_idle


def fit(
    data: Dataset | tuple[ArrayLike, ...] | Job,
    runs: Sequence[Run | MethodLike] = ("posterior_q",),
    training: Training | None = None,
    *,
    model: Start | None = None,
    wave_width: int | None = None,
    progress: bool = True,
    keep: Callable[[TrainedRun], Any] = lambda trained: trained,
    on_evaluation: Callable[[Run, dict[str, Any]], object] = lambda run, point: None,
    checkpoints: Checkpoints | None = None,
    bar: TrainingBar | None = None,
) -> list[Any]:
    """Trains models on your labels as they are, in memory, and all in batched programs.

    Args:
        data: A `Dataset`, or `(x, y)`, or `(x, y, x_test, y_test)`. Rows with no label are left
            out. The sweep and the audit pass a `Job`, which also holds the recipe and the model.
        runs: For each model to train, a method or a `Run`.
        training: The recipe that all runs share; `Training()` by default.
        model: As for `run_sweep`.
        wave_width: Runs per device at a time. By default it suits the device and its memory.
        progress: Show a progress bar on standard error.
        keep: Is given each `TrainedRun` as soon as it ends, and returns what to keep of it.
        on_evaluation: Is given a run and each point of its curve, as soon as that is known.
        checkpoints: Where the sweep and the audit save unfinished runs.
        bar: A progress bar that spans several calls, to use in place of a new one.

    Returns:
        A `TrainedRun` for each of `runs`, in their order, or what `keep` returned for it.

    Raises:
        InputError: Before any training, if a method, a setting or the data cannot be used.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(400, 2))
        >>> [trained] = fit((x, x[:, 0] > 0), ["gce"], progress=False)
        >>> print(trained.model.predict_proba([[3.0, 0.0]]).round(1))
        [[0. 1.]]
    """
    options = ExecutionOptions.checked(wave_width, checkpoint_seconds=0, progress=progress)
    if isinstance(runs, str) or not isinstance(runs, Sequence):
        raise InputError(f'runs must be a list of methods, such as ["plain", "gce"], not {runs!r}.')
    all_runs = [run if isinstance(run, Run) else Run(run) for run in runs]
    if not all_runs:
        return []
    if isinstance(data, Job):
        job = data
    else:
        job = Job(_as_dataset(data), training or Training(), model)
        # Refuse any setting that was given, but would have no effect with these methods and data.
        unmet_needs = job.unmet_needs([run.method for run in all_runs])
        refuse_idle(job.training, unmet_needs)
        for warning in job.warnings:
            logging.warning(warning)

    groups = job.group(all_runs)
    meshes = choose_devices(groups, options.wave_width)
    job.prepare_inputs(progress)
    engines = engines_on(meshes, job.inputs, job.test, options.wave_width, DiskCache())
    total_steps = sum(plan.sizes.steps * len(group) for plan, group in groups.items())
    results = {}
    with contextlib.ExitStack() as stack:
        if bar is None:
            bar = TrainingBar(len(all_runs), total_steps, progress, len(groups))
            stack.enter_context(bar)

        def keep_wave(wave: FinishedWave) -> None:
            for trained in wave.runs:
                results[trained.run] = keep(trained)
            if checkpoints:
                checkpoints.remove(wave.checkpoint_names)
            bar.finish_runs(len(wave.runs))

        loop = TrainingLoop(
            job=job,
            checkpoints=checkpoints,
            plain_models=PlainModels(job.data.x),
            bar=bar,
            on_evaluation=on_evaluation,
            on_finished=keep_wave,
        )
        loop.train(groups, engines)
    return [results[run] for run in all_runs]


def _as_dataset(data: Dataset | tuple[ArrayLike, ...]) -> Dataset:
    if isinstance(data, tuple) and len(data) in (2, 4):
        data = Dataset.from_arrays(*data)
    if not isinstance(data, Dataset):
        raise InputError("fit takes a Dataset, or its arrays as one tuple: fit((x, y), [method]).")
    check_classes(data)
    check_features(data)
    return data
