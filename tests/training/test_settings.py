"""Each setting acts or is refused, and each default suits the job."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from noisyjax import Dataset, Grid, InputError, Method, Run, Training, fit, run_sweep
from noisyjax.data.dataset import with_source
from noisyjax.data.provenance import Encoding
from noisyjax.fitting.job import Job
from noisyjax.sweep.planning.layout import lay_out
from noisyjax.sweep.planning.problem import build_problem
from tests.synthetic import make_blobs

X, Y = make_blobs(300)
QUICK = Training(steps=30, evaluations=1)


class Linear(nn.Module):
    last: object = jnp.asarray

    @nn.compact
    def __call__(self, x):
        return self.last(nn.Dense(3)(x))


def train(runs, training=QUICK, model=None):
    return fit((X, Y), runs, training, model=model, progress=False)


def planned(data, grid):
    return lay_out(build_problem(data, None), grid, Training())


def test_a_bound_module_starts_from_its_weights():
    weights = {"params": {"Dense_0": {"kernel": jnp.eye(8, 3), "bias": jnp.zeros(3)}}}
    [run] = train(["plain"], Training(steps=1, learning_rate=1e-9), Linear().bind(weights))
    assert np.mean(run.model.predict(X) == Y) > 0.99


def test_a_final_softmax_is_undone_and_a_final_sigmoid_refused():
    raw, soft = (train(["plain"], model=m)[0].model for m in (Linear(), Linear(jax.nn.softmax)))
    np.testing.assert_allclose(soft.predict_proba(X), raw.predict_proba(X), atol=1e-4)
    with pytest.raises(InputError, match="sigmoid"):
        train(["plain"], model=Linear(jax.nn.sigmoid))


def test_a_recipes_method_fields_reach_the_method_or_are_refused():
    recipe = dataclasses.replace(QUICK, release=0.9, penalty_kind="decay")
    method = Job(Dataset.from_arrays(X, Y), recipe, None).method(Run("learned_q"))
    assert (method.release, method.penalty_kind) == (0.9, "decay")
    with pytest.raises(InputError, match="release would have no effect"):
        train(["plain"], recipe)


def test_runs_with_and_without_jitter_train_together():
    still, shaken = train([Run("plain"), Run("plain", jitter=2.0)])
    assert still.curve["train_loss"][-1] < shaken.curve["train_loss"][-1]


def test_fit_and_the_sweep_have_one_default_jitter_for_embeddings():
    data = Dataset.from_arrays(np.tile(X, 40), Y, np.tile(X, 40) + 1, Y)
    data = with_source(data, image_encoding=Encoding("some", 8, ""))
    swept = planned(data, Grid(methods=["plain"])).job.training.jitter
    assert Job(data, Training(), None).training.jitter == swept > 0


def test_each_kind_of_noise_is_swept_up_to_its_own_limit():
    runs = planned(Dataset.from_arrays(X, Y), Grid(noise=["uniform", "pair"])).runs
    levels = {
        kind: {s.noise_level for s in runs if s.noise == kind} for kind in ("uniform", "pair")
    }
    assert levels == {"uniform": {0, 0.44, 0.56, 0.67}, "pair": {0, 0.33, 0.42, 0.5}}


def test_cifars_noise_is_refused_for_digits():
    with pytest.raises(InputError, match="cifar_asymmetric"):
        run_sweep("mnist_sample", Grid(noise=["cifar_asymmetric"]))


@dataclasses.dataclass(frozen=True)
class Flaky(Method):
    """Perfect, but in about half of its seeds not finite at step 10."""

    def objective(self, model, state, batch):
        fails = (batch.step == 10) & (jax.random.uniform(batch.run.key) < 0.5)
        return self.loss(model(batch.x), batch.labels) * jnp.where(fails, jnp.nan, 1), state


@pytest.mark.usefixtures("no_plots")
def test_failed_runs_count_against_their_method(tmp_path):
    grid = Grid(methods=["plain", Flaky], noise_levels=[0], seeds=[0, 1, 2])
    result = run_sweep(Dataset.from_arrays(X, Y), grid, QUICK, out=tmp_path, progress=False)
    failed = [run.status for run in result.runs if run.diverged]
    assert failed == ["diverged at step 10: the loss was not finite"] * 2
    [line] = [x for x in (tmp_path / "table.tex").read_text().splitlines() if "Flaky" in x]
    assert "2 of 3 failed" in line and "mathbf" not in line
