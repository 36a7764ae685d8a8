import dataclasses
import logging
import types
from unittest.mock import Mock

import jax
import numpy as np
import pytest

from noisyjax import Dataset, Grid, InputError, Training, devices, run_sweep
from noisyjax.fitting import disk_cache
from noisyjax.training.engine import chunks, evaluation, lowered, sizing
from noisyjax.training.engine.predictor import Predictor
from noisyjax.training.footprint import with_footprint
from tests.one_step import one_run
from tests.synthetic import make_pictures

SHORT = Training(steps=20, batch_size=16, evaluations=3, crop=1, flip=True)


@pytest.fixture(scope="module")
def pictures():
    return Dataset.from_arrays(*make_pictures())


def sweep(data, width, training=SHORT, **axes):
    result = run_sweep(data, Grid(**axes), training, wave_width=width, progress=False)
    return {run.spec: run for run in result.runs}


def test_a_run_is_the_same_alone_and_in_a_grid(pictures):
    lone = {"methods": ["counted_q"], "noise_levels": [0.4], "seeds": [1]}
    [(spec, alone)] = sweep(pictures, 3, **lone).items()
    grid = sweep(pictures, 3, methods=["counted_q"], noise_levels=[0.2, 0.6, 0.4], seeds=[2, 0, 1])
    assert len({run.curve["train_loss"][-1] for run in grid.values()}) == 9
    assert grid[spec].run_id == alone.run_id
    assert grid[spec].environment["wave_width"] == 3
    np.testing.assert_array_equal(grid[spec].q, alone.q)
    np.testing.assert_equal(grid[spec].curve, alone.curve)

    narrow = sweep(pictures, 1, **lone)[spec]  # Another width only rounds differently.
    np.testing.assert_allclose(narrow.curve["train_loss"], alone.curve["train_loss"], rtol=1e-3)


def test_the_last_step_predicts_no_row_twice(pictures, tmp_path, monkeypatch, no_plots):
    counts = []
    predicted_parts = Predictor._predicted_parts

    def counted(self, rows):
        counts.append(rows.shape[1])
        return predicted_parts(self, rows)

    def one_sweep(out, method="counted_q", level=0.4):
        counts.clear()
        grid = Grid(methods=[method], noise_levels=[level], seeds=[1])
        recipe = dataclasses.replace(SHORT, evaluations=1)
        options = {"keep_models": True, "save_predictions": True, "progress": False}
        result = run_sweep(pictures, grid, recipe, out=out, wave_width=1, **options)
        [run] = result.runs
        rows = result.predictions(run)
        by_model = run.model.predict_proba(pictures.x[rows["id"]])
        np.testing.assert_allclose(rows.filter(like="p_"), by_model, atol=1e-5)
        return run

    monkeypatch.setattr(Predictor, "_predicted_parts", counted)
    remembered = one_sweep(tmp_path / "remembered")
    assert sum(counts) == len(pictures.x)

    with monkeypatch.context() as patch:  # Then no score needs most rows, and the model adds them.
        patch.setattr("noisyjax.fitting.rows._FEWEST_MONITORED", 20)
        one_sweep(tmp_path / "partly", method="plain", level=0)
    assert sum(counts) < len(pictures.x) / 2

    monkeypatch.setattr(evaluation, "_MOST_KEPT_CELLS", 0)
    repeated = one_sweep(tmp_path / "repeated")
    assert sum(counts) > len(pictures.x)
    np.testing.assert_equal(remembered.curve, repeated.curve)
    np.testing.assert_allclose(remembered.q, repeated.q, atol=1e-6)
    assert remembered.detection_auroc == pytest.approx(repeated.detection_auroc, abs=1e-3)


def test_the_training_step_compiles_once_per_group(blobs, caplog):
    # Uneven chunks, and no other test's program.
    training = Training(steps=331, batch_size=8, evaluations=4)
    axes = {"noise": ["uniform", "pair"], "noise_levels": [0, 0.3], "alpha": [0.2, 0.8]}
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        runs = sweep(blobs, 2, training, methods=["plain", "top_down"], seeds=[0, 1], **axes)
    assert len(runs) == 8 + 16
    assert sum("XLA compilation of jit(train)" in line for line in caplog.messages) == 2

    # Nor does a later job compile it again for another rate, or for other evaluations.
    slower = dataclasses.replace(training, learning_rate=1e-4, evaluations=2)
    one = {"methods": ["plain"], "noise": ["pair"], "noise_levels": [0], "seeds": [0]}
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        [run] = sweep(blobs, 2, slower, **one).values()
    assert sum("XLA compilation of jit(train)" in line for line in caplog.messages) == 2
    assert run.curve["step"].tolist() == [166, 331]
    faster = runs[dataclasses.replace(run.spec, learning_rate=0.003)]
    assert run.curve["train_loss"].mean() > 1.5 * faster.curve["train_loss"].mean()


def test_a_fault_is_seen_in_an_array_of_any_size():
    is_finite = jax.jit(chunks.all_finite)
    tree = [np.zeros(size, np.float32) for size in (1, 5, 2**20)]
    assert is_finite(tree) and is_finite([np.arange(2)])
    for array in tree:
        array[-1] = np.inf
        assert not is_finite(tree)
        array[-1] = 0


def test_scoring_more_often_does_not_change_training(blobs):
    axes = {"methods": ["plain"], "noise_levels": [0.3], "seeds": [0]}
    [once], [often] = (
        sweep(blobs, 1, Training(steps=200, evaluations=n), **axes).values() for n in (1, 8)
    )
    assert often.curve["step"].tolist() == list(range(25, 201, 25))
    assert once.curve["train_loss"][0] == pytest.approx(often.curve["train_loss"].mean(), rel=1e-5)
    assert once.test_accuracy == often.test_accuracy


def test_a_diverged_run_gets_a_status_and_spoils_no_other(blobs):
    axes = {"methods": ["counted_q"], "noise_levels": [0.2], "seeds": [0]}
    healthy, diverged = sweep(blobs, 2, Training(), gamma=[1, 3e38], **axes).values()
    assert diverged.status == "diverged at step 0: the loss was not finite"
    assert diverged.test_accuracy is diverged.q_error is None
    [alone] = sweep(blobs, 2, Training(), **axes).values()
    assert healthy.status == "ok"
    np.testing.assert_equal(healthy.curve, alone.curve)


@pytest.mark.parametrize(
    ("runs", "run_bytes", "width"),
    [(15, 1, 8), (100, 100, 10), (26, 100, 7), (1000, 1, 63), (9, 5000, 1)],
)
def test_an_accelerators_waves_fit_its_memory_and_are_even(monkeypatch, runs, run_bytes, width):
    monkeypatch.setattr(sizing, "run_bytes", lambda plan: run_bytes)
    stats = {"bytes_limit": 2200, "bytes_in_use": 200}
    card = types.SimpleNamespace(platform="tpu", memory_stats=lambda: stats)
    mesh = types.SimpleNamespace(size=2, devices=np.array([card, card]))
    assert sizing.choose_width(mesh, "plan", runs) == width


def test_a_wave_too_wide_for_memory_is_refused():
    with pytest.raises(InputError, match="wave of width 1000 needs"):
        sizing.count_fitting_waves(jax.devices()[0], 2**30, 1000)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="is about CPU devices")
def test_runs_spread_over_all_devices_which_share_one_copy_of_the_images(monkeypatch):
    monkeypatch.setattr(sizing, "is_cpu", lambda _: False)  # Only accelerators spread a wave.
    monkeypatch.setattr(sizing, "run_bytes", lambda plan: 1)
    [mesh] = sizing.choose_devices({Mock(sizes=Mock(steps=1)): range(8)}, width=None)
    images = devices.replicate(mesh, np.ones(100_001, np.uint8)[1:])
    assert (mesh.size, images.dtype) == (2, np.uint8)
    assert len({shard.data.unsafe_buffer_pointer() for shard in images.addressable_shards}) == 1


def test_a_kept_program_is_not_traced_again_unless_it_is_damaged_or_differs(monkeypatch, tmp_path):
    settings = {"jax_compilation_cache_dir": "on", "jax_enable_compilation_cache": True}
    monkeypatch.setattr(lowered, "_jax_options", lambda: settings)
    monkeypatch.setattr(disk_cache, "cache_folder", lambda _: tmp_path)
    traces = []

    def result(signature, size=2):
        def double(tree):
            traces.append(signature)
            return {"x": 2 * tree["x"]}

        cache = disk_cache.DiskCache()
        program = jax.jit(lowered.with_cached_trace(double, cache, signature, lambda tree: tree))
        return program({"x": np.arange(size, dtype=np.float32)})["x"].tolist()

    assert result("a") == result("a") == [0, 2] and traces == ["a"]
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert result("a") == result("a") == result("b") == [0, 2] and result("b", 3) == [0, 2, 4]
    assert traces == ["a", "a", "b", "b"]


def test_a_resnets_estimate_is_near_what_it_takes():
    """XLA's own count for the compiled step is 1.24 GB, beside 0.13 for each of two states."""
    plan, _, lane = one_run(
        "plain", np.zeros((128, 32, 32, 3), np.uint8), np.arange(128) % 10, model="resnet18"
    )
    plan = with_footprint(plan, lane)
    on_cpu = jax.default_backend() == "cpu"
    assert 2 / 3 < sizing.run_bytes(plan) / 1.5e9 < (4 / 3 if on_cpu else 3)
