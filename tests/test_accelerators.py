"""The path that a GPU or a TPU takes, forced on whatever device is here."""

import jax
import numpy as np
import pytest

from noisyjax import Dataset, Grid, Training, run_sweep
from noisyjax.engine import sizing
from noisyjax.engine import step as one
from noisyjax.engine.batching import batched_training
from noisyjax.models.architectures import ARCHITECTURES
from noisyjax.models.network import as_network, in_precision
from tests.one_step import first_state, one_run
from tests.synthetic import make_pictures


def small_cnn():
    """A new module, so that no program traced for the other path is reused."""
    return ARCHITECTURES["small_cnn"].build(3)


def losses(precision):
    grid = Grid(methods=["counted_q"], noise_levels=[0.2], seeds=[0, 1])
    training = Training(steps=10, batch_size=16, evaluations=2, precision=precision)
    data = Dataset.from_arrays(*make_pictures())
    runs = run_sweep(data, grid, training, model=small_cnn(), wave_width=2, progress=False).runs
    return np.array([run.curve["train_loss"] for run in runs])


def test_the_accelerators_layers_and_bfloat16_train_alike(monkeypatch):
    expected = losses("float32")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(losses("float32"), expected, rtol=1e-3)
    np.testing.assert_allclose(losses("bfloat16"), expected, rtol=0.03)


def training_step(precision):
    """The wave's training program, and arguments for it."""
    options = {"model": small_cnn(), "steps": 10, "batch_size": 16, "precision": precision}
    plan, inputs, lane = one_run("counted_q", *make_pictures(), **options)
    lanes, positions = (
        jax.tree.map(lambda leaf: np.stack([leaf] * 4), lane),
        np.zeros((4, 10, 16), np.int32),
    )
    state = jax.eval_shape(jax.vmap(lambda lane: first_state(plan, inputs, lane)), lanes)
    train = batched_training(plan, sizing.choose_mesh(4, 1, 2))
    return train, (inputs, (0, 10), lanes, state, one.BatchIndices(positions, positions))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators(monkeypatch, platform, precision):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    train, arguments = training_step(precision)
    text = jax.export.export(train, platforms=[platform])(*arguments).mlir_module()
    assert "stablehlo.convolution" in text and "callback" not in text
    assert ("bf16" in text) == (precision == "bfloat16")


def test_the_cpus_layers_take_bfloat16_and_return_float32():
    network, x = as_network("small_cnn", (8, 8, 3), 3), make_pictures()[0] / np.float32(255)
    variables = jax.jit(network.init)(jax.random.key(0), x)
    full, half = (
        jax.jit(in_precision(network, precision).apply)(variables, x, None)[0]
        for precision in ("float32", "bfloat16")
    )
    assert half.dtype == np.float32 and 0 < abs(half - full).max() < 0.02


def test_the_step_holds_no_collective_operation():
    train, arguments = training_step("float32")
    text = train.lower(*arguments).compile().as_text()
    assert "while" in text
    for collective in ("all-reduce", "all-gather", "all-to-all", "collective-", "reduce-scatter"):
        assert collective not in text
