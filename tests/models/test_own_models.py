"""Users' own Flax modules, saved models, and the example in the docs."""

import re
import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

from noisyjax import Dataset, Grid, InputError, Training, fit, load_model, run_sweep
from noisyjax.models.wrapping import as_network, module_hash
from tests.conftest import ROOT
from tests.synthetic import make_blobs

pytestmark = pytest.mark.usefixtures("no_plots")
GRID = Grid(methods=["counted_q"], noise_levels=[0.2], seeds=[0, 1])
TRAINING = Training(steps=150, learning_rate=0.01, evaluations=1)


class Linen(nn.Module):
    sizes: list
    activation: object = nn.relu

    @nn.compact
    def __call__(self, x, train):
        for size in self.sizes:
            x = nn.BatchNorm(not train, momentum=0.9)(nn.Dense(size)(x))
            x = nn.Dropout(0.2, deterministic=not train)(self.activation(x))
        return nn.Dense(3)(x)


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(8, 16, rngs=rngs)
        self.out = nnx.Linear(16, 3, rngs=rngs)
        self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.out(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


every_kind = pytest.mark.parametrize(
    "model", [Linen([16]), Nnx, Nnx(nnx.Rngs(0))], ids=["linen", "nnx class", "nnx instance"]
)


@every_kind
def test_dropout_and_batch_statistics_work_only_in_training(model):
    network = as_network(model, (8,), 3)
    x = make_blobs(32)[0]
    variables = network.init(jax.random.key(0), x)
    one = network.apply(variables, x, jax.random.key(1))
    again = network.apply(variables, x, jax.random.key(1))
    other = network.apply(variables, x, jax.random.key(2))
    assert np.array_equal(one[0], again[0])
    assert not np.allclose(one[0], other[0])
    for old, new in zip(*map(jax.tree.leaves, (variables.buffers, one[1])), strict=True):
        assert not np.allclose(old, new)
    whole, _ = network.apply(variables, x, None)
    part, _ = network.apply(variables, x[:5], None)
    np.testing.assert_allclose(whole[:5], part, atol=1e-5)


@every_kind
def test_a_module_trains_and_its_saved_model_scores_the_same(model, blobs, tmp_path):
    options = {"out": tmp_path, "save_models": True, "wave_width": 2, "progress": False}
    for run in run_sweep(blobs, GRID, TRAINING, model=model, **options).runs:
        path = tmp_path / "models" / f"{run.run_id}.npz"
        accuracy = np.mean(load_model(path, model).predict(blobs.x_test) == blobs.y_test)
        assert run.test_accuracy == pytest.approx(accuracy, abs=1e-6)
        assert accuracy > 0.95
    with pytest.raises(InputError, match="your own module"):
        load_model(path)
    with pytest.raises(InputError, match="where the model needs"):
        load_model(path, Linen([8]))


def test_a_saved_model_predicts_in_another_process(tmp_path):
    x, y = make_blobs()
    data = Dataset.from_arrays(1000 + 50 * x, np.array(["ant", "bee", "cat"])[y])
    run_sweep(data, GRID, TRAINING, out=tmp_path, progress=False)  # Saves no models yet.
    run = run_sweep(data, GRID, TRAINING, out=tmp_path, save_models=True, progress=False).runs[0]
    script = (
        "import sys, numpy, noisyjax; assert 'flax.nnx' not in sys.modules; "
        "print(*noisyjax.load_model(sys.argv[1]).predict(1000 + 300 * numpy.eye(3, 8)))"
    )
    command = [sys.executable, "-c", script, tmp_path / "models" / f"{run.run_id}.npz"]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "ant bee cat\n"


def test_changed_code_is_another_model():
    models = [Linen([4], f) for f in (nn.relu, nn.relu, nn.tanh)]
    relu, same, tanh = [module_hash(as_network(m, (8,), 3), (8,)) for m in models]
    assert relu == same != tanh


def test_a_module_that_does_not_fit_the_data_is_refused():
    with pytest.raises(InputError, match=r"returned \(2, 3\)"):
        as_network(Linen([4]), (8,), 5)
    with pytest.raises(InputError, match=r"fails on a batch of shape \(2, 9\)"):
        as_network(Nnx, (9,), 3)


def test_a_users_own_optax_loop_finds_q():
    """The loop is one that the docs of release 0.3.0 showed."""
    [example] = [
        block
        for block in re.findall(
            r"```python\n(.*?)```", (ROOT / "tests/stored/examples_3.txt").read_text(), re.S
        )
        if "noisyjax.fit_q" in block
    ]
    names = {}
    exec(example, names)
    expected = 0.7 * np.eye(10) + 0.3 * np.roll(np.eye(10), 1, axis=0)
    assert abs(names["q"] - expected).sum() / 10 < 0.1
    assert names["accuracy"] > 0.87


def test_a_module_that_cannot_predict_is_refused_before_training(blobs):
    class Dropping(nn.Module):
        @nn.compact
        def __call__(self, x, learning=True):
            return nn.Dense(3)(nn.Dropout(0.5, deterministic=not learning)(x))

    with pytest.raises(InputError, match="an argument named train"):
        fit(blobs, ["plain"], model=Dropping())


def test_loading_weights_into_other_code_warns(blobs, tmp_path, caplog):
    first = nn.Sequential([nn.Dense(3), nn.tanh])
    edited = nn.Sequential([nn.Dense(3), nn.relu])
    recipe = Training(steps=2, evaluations=1)
    fit(blobs, ["plain"], recipe, model=first, progress=False)[0].model.save(tmp_path / "m")
    for module, warnings in ((first, 0), (edited, 1)):
        load_model(tmp_path / "m", module)
        assert caplog.text.count("whose code differs") == warnings
