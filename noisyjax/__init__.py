"""Learning with noisy labels in JAX. The names in `__all__` are the whole public interface.

A name is imported when it is first used, so that `noisyjax --help` does not wait for JAX. A new
public name goes into all three lists below, and a test checks that they agree.
"""

import importlib
from typing import TYPE_CHECKING

from noisyjax.version import __version__

if TYPE_CHECKING:  # Type checkers and editors do not run `__getattr__`, so they read these.
    from noisyjax.audit.audit import run_audit
    from noisyjax.audit.audit_result import AuditResult
    from noisyjax.audit.serving.serve import run_review
    from noisyjax.core.ambiguity import Ambiguity
    from noisyjax.core.counts import fit_q, label_counts, posterior, q_error, shrunk_q
    from noisyjax.core.losses import elr_loss, gce_loss, q_loss, top_down_loss
    from noisyjax.core.seeds import mixup_share
    from noisyjax.core.selection import selection_scores
    from noisyjax.core.solve import Estimate, Solution, estimate_q, solve_r
    from noisyjax.data.dataset import Dataset
    from noisyjax.data.load import load_dataset
    from noisyjax.errors import InputError
    from noisyjax.fitting.fit import fit
    from noisyjax.fitting.runs import Run, TrainedRun
    from noisyjax.fitting.trained import TrainedModel, load_model
    from noisyjax.methods import METHODS
    from noisyjax.methods.base import (
        Batch,
        CleanBatch,
        FitPlain,
        Method,
        Prepared,
        Rows,
        RunInfo,
        Sample,
        TrainingModel,
    )
    from noisyjax.methods.guard import Guard
    from noisyjax.methods.noise_estimate import NoiseEstimate
    from noisyjax.noise.matrix import corrupt, noise_matrix
    from noisyjax.sweep.grid import Grid, RunSpec
    from noisyjax.sweep.results import SweepResult
    from noisyjax.sweep.run_result import RunResult
    from noisyjax.sweep.sweep import load_results, run_sweep
    from noisyjax.training.recipe import Training
    from noisyjax.training.trainer import StepInfo, Trainer, TrainerState

_MODULE_OF = {
    "Ambiguity": "noisyjax.core.ambiguity",
    "AuditResult": "noisyjax.audit.audit_result",
    "Batch": "noisyjax.methods.base",
    "CleanBatch": "noisyjax.methods.base",
    "Dataset": "noisyjax.data.dataset",
    "Estimate": "noisyjax.core.solve",
    "FitPlain": "noisyjax.methods.base",
    "Grid": "noisyjax.sweep.grid",
    "Guard": "noisyjax.methods.guard",
    "NoiseEstimate": "noisyjax.methods.noise_estimate",
    "InputError": "noisyjax.errors",
    "METHODS": "noisyjax.methods",
    "Method": "noisyjax.methods.base",
    "Prepared": "noisyjax.methods.base",
    "Rows": "noisyjax.methods.base",
    "Run": "noisyjax.fitting.runs",
    "RunInfo": "noisyjax.methods.base",
    "RunResult": "noisyjax.sweep.run_result",
    "RunSpec": "noisyjax.sweep.grid",
    "Sample": "noisyjax.methods.base",
    "Solution": "noisyjax.core.solve",
    "StepInfo": "noisyjax.training.trainer",
    "SweepResult": "noisyjax.sweep.results",
    "TrainedModel": "noisyjax.fitting.trained",
    "TrainedRun": "noisyjax.fitting.runs",
    "Trainer": "noisyjax.training.trainer",
    "TrainerState": "noisyjax.training.trainer",
    "Training": "noisyjax.training.recipe",
    "TrainingModel": "noisyjax.methods.base",
    "corrupt": "noisyjax.noise.matrix",
    "elr_loss": "noisyjax.core.losses",
    "estimate_q": "noisyjax.core.solve",
    "fit": "noisyjax.fitting.fit",
    "fit_q": "noisyjax.core.counts",
    "gce_loss": "noisyjax.core.losses",
    "label_counts": "noisyjax.core.counts",
    "load_dataset": "noisyjax.data.load",
    "load_model": "noisyjax.fitting.trained",
    "load_results": "noisyjax.sweep.sweep",
    "mixup_share": "noisyjax.core.seeds",
    "noise_matrix": "noisyjax.noise.matrix",
    "posterior": "noisyjax.core.counts",
    "q_error": "noisyjax.core.counts",
    "q_loss": "noisyjax.core.losses",
    "run_audit": "noisyjax.audit.audit",
    "run_review": "noisyjax.audit.serving.serve",
    "run_sweep": "noisyjax.sweep.sweep",
    "selection_scores": "noisyjax.core.selection",
    "shrunk_q": "noisyjax.core.counts",
    "solve_r": "noisyjax.core.solve",
    "top_down_loss": "noisyjax.core.losses",
}

__all__ = [
    "METHODS",
    "Ambiguity",
    "AuditResult",
    "Batch",
    "CleanBatch",
    "Dataset",
    "Estimate",
    "FitPlain",
    "Grid",
    "Guard",
    "InputError",
    "Method",
    "NoiseEstimate",
    "Prepared",
    "Rows",
    "Run",
    "RunInfo",
    "RunResult",
    "RunSpec",
    "Sample",
    "Solution",
    "StepInfo",
    "SweepResult",
    "TrainedModel",
    "TrainedRun",
    "Trainer",
    "TrainerState",
    "Training",
    "TrainingModel",
    "__version__",
    "corrupt",
    "elr_loss",
    "estimate_q",
    "fit",
    "fit_q",
    "gce_loss",
    "label_counts",
    "load_dataset",
    "load_model",
    "load_results",
    "mixup_share",
    "noise_matrix",
    "posterior",
    "q_error",
    "q_loss",
    "run_audit",
    "run_review",
    "run_sweep",
    "selection_scores",
    "shrunk_q",
    "solve_r",
    "top_down_loss",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # A type checker that saw this function would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'noisyjax' has no attribute {name!r}")
        value = getattr(importlib.import_module(_MODULE_OF[name]), name)
        globals()[name] = value
        return value
