"""The path that a GPU or a TPU takes, forced on whatever device is here."""

import dataclasses
import re
import types

import flax.linen as nn
import jax
import numpy as np
import pytest

from noisyjax import Dataset, Grid, Run, Training, fit, label_counts, run_sweep
from noisyjax.fitting.disk_cache import DiskCache
from noisyjax.methods import METHODS
from noisyjax.methods.correction.learned_q import project_columns
from noisyjax.models.network import in_precision, with_convolutions
from noisyjax.models.networks.architectures import ARCHITECTURES
from noisyjax.models.wrapping import as_network
from noisyjax.training.engine import chunks, convolutions, sizing, waves
from noisyjax.training.engine import programs as batching
from noisyjax.training.engine.programs import batched_training
from noisyjax.training.footprint import with_footprint
from noisyjax.training.plan import BatchIndices
from tests.one_step import first_state, one_run
from tests.synthetic import make_pictures


def small_cnn():
    """A new module, so that no program traced for the other path is reused."""
    return ARCHITECTURES["small_cnn"].build(3)


def losses(precision, way="auto"):
    grid = Grid(methods=["counted_q"], noise_levels=[0.2], seeds=[0, 1])
    training = Training(
        steps=10, batch_size=16, evaluations=2, precision=precision, convolutions=way
    )
    data = Dataset.from_arrays(*make_pictures())
    runs = run_sweep(data, grid, training, model=small_cnn(), wave_width=2, progress=False).runs
    return np.array([run.curve["train_loss"] for run in runs])


@pytest.mark.usefixtures("exact")
def test_the_accelerators_layers_and_bfloat16_train_alike(monkeypatch):
    expected = losses("float32")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(losses("float32", "patches"), expected, rtol=1e-3)
    np.testing.assert_allclose(losses("bfloat16", "xla"), expected, rtol=0.03)


def training_step(precision, way="xla", method="counted_q", model=None):
    """The wave's training program, and arguments for it."""
    options = {"model": model or small_cnn(), "steps": 10, "batch_size": 16, "precision": precision}
    plan, inputs, lane = one_run(method, *make_pictures(), trusted=30, **options)
    lanes, positions = (
        jax.tree.map(lambda leaf: np.stack([leaf] * 4), lane),
        np.zeros((4, 10, 16), np.int32),
    )
    state = jax.eval_shape(jax.vmap(lambda lane: first_state(plan, inputs, lane)), lanes)
    plan = dataclasses.replace(plan, network=with_convolutions(plan.network, way))
    train = batched_training(plan, sizing._mesh_of(jax.devices()[:2]), 2, True)
    indices = BatchIndices(positions, positions, BatchIndices(positions, positions))
    return train, (inputs, 0, np.full(4, 10), lanes, state, indices)


@pytest.mark.parametrize(
    ("precision", "way"),
    [("float32", "xla"), ("bfloat16", "xla"), ("float32", "patches"), ("bfloat16", "winograd")],
)
def test_the_step_lowers_for_accelerators(monkeypatch, precision, way):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    train, arguments = training_step(precision, way)
    text = jax.export.export(train, platforms=["cuda", "tpu"])(*arguments).mlir_module()
    assert ("stablehlo.convolution" in text) == (way == "xla") and "callback" not in text
    assert ("bf16" in text) == (precision == "bfloat16")


@pytest.mark.parametrize("method", METHODS)
def test_on_a_gpu_every_loop_has_a_known_length_and_none_calls_the_host(method):
    train, arguments = training_step("float32", method=method, model="mlp")
    text = jax.export.export(train, platforms=["cuda"])(*arguments).mlir_module()
    conditions = re.findall(r"\bcond \{\n(.*?)\} do", text, re.S)
    assert len(conditions) == text.count("stablehlo.while") > 0 and "callback" not in text
    for condition in conditions:
        [bound] = re.findall(r"compare +LT, %iterArg\w*, (%\w+)", condition)
        assert f"{bound} = stablehlo.constant" in text
        assert {*re.findall(r"stablehlo\.(\w+)", condition)} <= {"constant", "compare", "return"}


def test_an_accelerator_runs_ahead_of_its_checks_and_trains_alike(monkeypatch, blobs):
    """The second run diverges. Stops are 135 or 136 steps apart, so single steps are left over."""

    def train():
        runs = [Run("plain"), Run("plain", learning_rate=1e30)]
        return fit(blobs, runs, Training(steps=271, evaluations=2), wave_width=1, progress=False)

    expected, events, send, get = train(), [], waves.Wave._train, jax.device_get
    for module in (waves, sizing):
        monkeypatch.setattr(module, "is_cpu", lambda _: False)
    monkeypatch.setattr(waves.Wave, "_train", lambda *x: events.append(x[1]) or send(*x))
    monkeypatch.setattr(jax, "device_get", lambda x: events.append(type(x)) or get(x))
    good, bad = train()
    np.testing.assert_allclose(good.curve["train_loss"], expected[0].curve["train_loss"], 1e-4)
    assert bad.status == expected[1].status != "ok"
    assert events[:3] == [range(67), range(67, 134), chunks.Report]
    assert {len(x) for x in events if isinstance(x, range)} == {67, 1}


def test_an_accelerators_counts_and_projection_are_the_cpus(monkeypatch):
    random = np.random.default_rng(0)
    labels, beliefs, matrix = (
        random.integers(4, size=9),
        random.random((9, 4)),
        random.random((4, 4)),
    )
    expected = label_counts(labels, beliefs), project_columns(matrix)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    np.testing.assert_allclose(
        (label_counts(labels, beliefs), project_columns(matrix)), expected, atol=1e-6
    )


def test_a_network_in_bfloat16_returns_float32(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    network, x = as_network("small_cnn", (8, 8, 3), 3), make_pictures()[0] / np.float32(255)
    variables = jax.jit(network.init)(jax.random.key(0), x)
    full, half = (
        jax.jit(in_precision(network, precision).apply)(variables, x, jax.random.key(0))[0]
        for precision in ("float32", "bfloat16")
    )
    assert half.dtype == np.float32 and 0 < abs(half - full).max() < 0.02


def test_the_step_holds_no_collective_operation():
    train, arguments = training_step("float32")
    text = train.lower(*arguments).compile().as_text()
    assert "while" in text
    for collective in ("all-reduce", "all-gather", "all-to-all", "collective-", "reduce-scatter"):
        assert collective not in text


@pytest.mark.parametrize(
    ("seeds", "alike"),
    [("00001111", 4), ("00112233", 2), ("00011122", 1), ("00000011", 2), ("00000000", 4)],
)
def test_blocks_of_lanes_with_one_seed_are_found(monkeypatch, seeds, alike):
    monkeypatch.setattr(batching, "is_cpu", lambda _: False)
    lanes = [types.SimpleNamespace(seed=seed, rows=[1, 2]) for seed in seeds]
    mesh = sizing._mesh_of(jax.devices()[:2])
    assert batching.lanes_per_block(lanes, mesh) == alike
    lanes[1].rows = [2, 1]
    assert batching.lanes_per_block(lanes, mesh) == 1


def test_runs_that_share_their_batches_train_as_they_would_apart(monkeypatch, blobs):
    def curves():
        grid = Grid(methods=["plain"], noise_levels=[0.1, 0.4], seeds=[0, 1, 2, 3])
        training = Training(steps=20, evaluations=2, jitter=0.5)
        runs = run_sweep(blobs, grid, training, wave_width=4, progress=False).runs
        return [run.curve["train_loss"] for run in runs]

    apart, asked = curves(), []
    monkeypatch.setattr(batching, "is_cpu", lambda _: False)

    def noting_the_block_size(*arguments, **keywords):
        asked.append(keywords["block_size"])
        return batched_training(*arguments, **keywords)

    monkeypatch.setattr(waves, "batched_training", noting_the_block_size)
    np.testing.assert_allclose(curves(), apart, rtol=1e-4)
    assert set(asked) == {2} and len(np.unique(apart)) == 16


class OneConvolution(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Conv(3, (3, 3))(x).mean((1, 2))


def test_the_fastest_algorithm_is_timed_once_and_kept_by_a_resumed_run(
    monkeypatch, tmp_path, no_plots
):
    monkeypatch.setattr(convolutions, "is_cpu", lambda _: False)
    measure, times, chosen = convolutions._seconds, [2.0, 1.0, 3.0], []
    monkeypatch.setattr(convolutions, "_seconds", lambda *x: 0 < measure(*x) < 60 and times.pop(0))
    train_until, write, written = waves.Wave.train_until, DiskCache.write, []
    monkeypatch.setattr(DiskCache, "write", lambda *x: written.append(x[1:3]) or write(*x))

    def stop_half_way(wave, until):
        chosen.append(wave._convolutions)
        yield from train_until(wave, until)
        if until == 4:
            raise KeyboardInterrupt

    def sweep(folder):
        convolutions._fastest.cache_clear()
        grid, data = Grid(methods=["plain"], noise_levels=[0], seeds=[0]), make_pictures()
        options = {"model": OneConvolution(), "checkpoint_seconds": 0, "progress": False}
        with pytest.raises(KeyboardInterrupt):
            run_sweep(
                Dataset.from_arrays(*data),
                grid,
                Training(steps=4, evaluations=2),
                out=tmp_path / folder,
                **options,
            )
        return chosen[-1]

    monkeypatch.setattr(waves.Wave, "train_until", stop_half_way)
    assert sweep("first") == "patches" and not times
    [(section, key)] = written
    DiskCache().write(section, key, b"winograd")
    assert (sweep("first"), sweep("second")) == ("patches", "winograd")


@pytest.mark.parametrize(
    ("model", "method"),
    [*(("mlp", method) for method in METHODS), ("small_cnn", "plain"), ("small_cnn", "dividemix")],
)
def test_the_memory_estimate_is_within_a_third_of_xlas(model, method):
    options = {"trusted": 30 * (method == "reweight"), "model": model, "steps": 10}
    x, y = make_pictures(300, side=28)
    plan, inputs, lane = one_run(method, x[..., :1], y, **options)
    estimate, rows = sizing.run_bytes(with_footprint(plan, lane)), np.zeros((2, 128), np.int32)
    plan = dataclasses.replace(plan, network=with_convolutions(plan.network, "auto"))
    state = jax.eval_shape(lambda lane: first_state(plan, inputs, lane), lane)
    indices = BatchIndices(rows, rows, BatchIndices(rows, rows))
    program = jax.jit(chunks.train, static_argnames=("plan", "fixed_length"))
    found = program.lower(plan, inputs, (0, 2), lane, state, indices, fixed_length=True).compile()
    sizes = found.memory_analysis()
    assert estimate == pytest.approx(
        2 * sizes.output_size_in_bytes + sizes.temp_size_in_bytes, 1 / 3
    )
