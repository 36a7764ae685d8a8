"""The model that `save_model` keeps: a network that is not trained on the likely errors.

Their rows are left out or, if the labels are numbers, get the prediction in place of their label.
"""

import dataclasses
import functools

import numpy as np

from noisyjax.audit.audit_result import AuditResult
from noisyjax.audit.leaving_out import rows_to_leave_out
from noisyjax.audit.predicting.crossfit import CrossFit, job_and_method
from noisyjax.audit.predicting.plan import PredictionPlan
from noisyjax.audit.reviewing import Findings
from noisyjax.errors import InputError
from noisyjax.fitting.fit import fit
from noisyjax.fitting.job import Job
from noisyjax.fitting.options import ExecutionOptions
from noisyjax.fitting.runs import Draw, RowSource, Run
from noisyjax.fitting.trained import TrainedModel
from noisyjax.methods.base import Rows
from noisyjax.review.verified import Verified
from noisyjax.tasks.base import NO_CLASS_CELL, UNLABELLED


def train_final_model(
    plan: PredictionPlan, result: AuditResult, findings: Findings, execution: ExecutionOptions
) -> TrainedModel:
    """Returns a network like the member that did best out of sample.

    The rows that a person has checked train under that person's labels.
    """
    crossfit = plan.crossfit
    predictions = findings.held_out.predictions
    assert crossfit is not None and crossfit.networks is not None and predictions is not None
    data = crossfit.data
    network_predictions = predictions.values[: crossfit.network_count]  # The networks come first.
    misses = [data.task.misses(member, data.labels) for member in network_predictions]
    best_member = int(np.argmin(misses))
    jitter = crossfit.networks.jitters[best_member]
    # [N], the values that replace doubted labels. It is None if the task leaves those rows out.
    stand_ins = data.task.stand_ins(findings.scores.evidence)

    def hurts(is_left_out: np.ndarray) -> bool:
        """Tests whether the best network predicts worse if it trains without these rows [N]."""
        if stand_ins is not None:  # The rows get other labels, and none is left out.
            return False
        trial = plan.crossfit_without_rows(is_left_out).one_network(jitter)
        try:
            [trial_predictions] = trial.train(execution).values
        except InputError:  # It diverged. If the final model does too, that is reported.
            return True
        return data.task.misses(trial_predictions, data.labels) > misses[best_member]

    verified = findings.verified
    is_unchecked = data.labels.is_labelled.copy()
    is_unchecked[verified.rows] = False
    if findings.audited.votes is None:
        # The flagged rows are doubted or, if training without them hurts, only the most suspect.
        is_doubted = is_unchecked & rows_to_leave_out(result, hurts)
    else:  # The model trains on the votes' consensus, and not on the labels that were flagged.
        has_other_suggestion = findings.decisions.suggested != data.names(data.y)
        is_doubted = is_unchecked & has_other_suggestion
    values = data.task.values[data.y]  # [N, ...], each row's class, tags or number.
    if stand_ins is None:
        is_used = is_unchecked & ~is_doubted
    else:
        is_used = is_unchecked
        values[is_doubted] = stand_ins[is_doubted]

    if data.task.has_transition_matrix:
        job, run = _robust_run(crossfit, is_used, verified)
    else:
        job, run = _plain_run(crossfit, values, is_used, verified)
    run = dataclasses.replace(run, jitter=jitter)
    [trained] = fit(job, [run], wave_width=execution.wave_width, progress=execution.progress)
    if trained.status != "ok":
        raise InputError(
            "The final model diverged, so it is not saved. The audit's other files are. Lower "
            "learning_rate, and use a new folder."
        )
    return trained.model


def _robust_run(crossfit: CrossFit, is_used: np.ndarray, verified: Verified) -> tuple[Job, Run]:
    """Returns a run of `posterior_q` on the used rows, in which the verified rows are trusted."""
    assert crossfit.networks is not None
    rows = np.flatnonzero(is_used).astype(np.int32)
    checked = Rows(
        rows=verified.rows.astype(np.int32),
        labels=crossfit.data.codes(verified.labels).astype(np.int32),
    )
    trusted = checked.pick(checked.labels != UNLABELLED)
    noisy = Rows(rows=rows, labels=crossfit.data.y[rows])
    # A run takes its rows as a function that draws them, and the counts that it will give.
    draw = functools.partial(Draw, noisy=noisy, trusted=trusted)
    source = RowSource(noisy=len(rows), trusted=len(trusted.rows), draw=draw)
    return crossfit.networks.job, Run("posterior_q", crossfit.seed, source=source)


def _plain_run(
    crossfit: CrossFit, values: np.ndarray, is_used: np.ndarray, verified: Verified
) -> tuple[Job, Run]:
    """Returns a run on the task's own loss, with the rows' `values` and the verified labels."""
    assert crossfit.networks is not None
    data = crossfit.data
    has_label = verified.labels != NO_CLASS_CELL
    checked_rows = verified.rows[has_label]
    values = values.copy()
    values[checked_rows] = data.task.values_of(verified.labels[has_label])
    is_used = is_used.copy()
    is_used[checked_rows] = True

    # `y` numbers the task's distinct labels. Some values are new, so both are made afresh.
    task, y = data.task.with_row_values(values, is_used)
    corrected = dataclasses.replace(data, task=task, y=y)
    labels = corrected.labels
    if labels.unknown is not None:  # A person's label leaves no tag unknown.
        unknown = labels.unknown.copy()
        unknown[checked_rows] = False
        labels = labels._replace(unknown=unknown)
    members_job = crossfit.networks.job
    job, method = job_and_method(corrected, labels, members_job.training, members_job.model)
    rows = np.flatnonzero(is_used).astype(np.int32)
    noisy = Rows(rows=rows, labels=job.data.y[rows])
    draw = functools.partial(Draw, noisy=noisy)
    source = RowSource(noisy=len(rows), trusted=0, draw=draw)
    return job, Run(method, crossfit.seed, source=source)
