"""A single run taken apart, for tests of one step."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from noisyjax import Batch, Dataset, Prepared, Rows, Run, RunInfo, Training
from noisyjax.data.dataset import rename_classes
from noisyjax.fitting.job import Job
from noisyjax.fitting.runs import Draw, RowSource
from noisyjax.training.step import init_state, init_variables


def one_run(method, x, y, classes=3, trusted=0, model=None, **training):
    """The plan, the inputs and the lane of a run whose first rows are trusted.

    The plan lacks its footprint, which takes a trace. `with_footprint` adds it.
    """
    data = Dataset.from_arrays(x, np.arange(len(x)) % 2)
    data = rename_classes(data, [str(number) for number in range(classes)])
    job, rows = Job(data, Training(**training), model), Rows(np.arange(len(y)), y)
    q = (0.7 * np.eye(classes) + 0.3 / classes).astype(np.float32)
    noisy = rows.pick(slice(trusted, None))
    clean = Rows(np.zeros(2 * classes, int), np.arange(2 * classes) % classes)
    draw = Draw(noisy, rows.pick(slice(trusted)), clean, noisy.labels, q)
    run = Run(method, source=RowSource(len(y) - trusted, trusted, lambda: draw))
    with mock.patch("noisyjax.fitting.job.with_footprint", lambda plan, lane: plan):
        plan = job.plan(run)
    return plan, job.inputs, job.lane(plan, run, draw, Prepared(q))


def first_state(plan, inputs, lane):
    return init_state(plan, lane, init_variables(plan.network, inputs, lane.seed))


class Linear:
    """Stands in for the networks of a step: logits are `x @ weights[network]`."""

    def __init__(self, weights, params=()):
        self.weights, self.params = weights, params

    def __call__(self, x, network=0, train=True, weights=None, blend=None):
        x = x if blend is None else blend(x)
        return x @ (self.weights[network] if weights is None else weights)

    def with_features(self, x, train=True):
        return self(x), x


def batch_of(x, labels, classes, step=0, rows=None, steps=100, trusted=None):
    """All rows of a run in one batch, unless `rows` gives their number."""
    size, labels = len(x), jnp.asarray(labels)
    trusted = jnp.zeros(size, bool) if trusted is None else trusted
    run = RunInfo(classes, rows or size, size, steps, labels, trusted, jax.random.key(1))
    x, key = jnp.asarray(x), jax.random.key(2)
    return Batch(
        x,
        labels,
        jnp.arange(size),
        trusted,
        jnp.int32(step),
        key,
        lambda _, strong=False: 0.5 * x,
        run,
    )
