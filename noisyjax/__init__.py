"""Learning with noisy labels in JAX. The names below are the whole public interface."""

from noisyjax.audit.audit import run_audit
from noisyjax.audit.audit_result import AuditResult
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
from noisyjax.sweep.grid import Grid, RunSpec
from noisyjax.sweep.results import RunResult, SweepResult
from noisyjax.sweep.sweep import load_results, run_sweep
from noisyjax.training.recipe import Training
from noisyjax.version import __version__

__all__ = [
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
    "Prepared",
    "Rows",
    "Run",
    "RunInfo",
    "RunResult",
    "RunSpec",
    "Sample",
    "Solution",
    "SweepResult",
    "TrainedModel",
    "TrainedRun",
    "Training",
    "TrainingModel",
    "__version__",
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
    "posterior",
    "q_error",
    "q_loss",
    "run_audit",
    "run_sweep",
    "selection_scores",
    "shrunk_q",
    "solve_r",
    "top_down_loss",
]
