"""What release 0.1.0 stored still opens, whole. Never write `stored/` again."""

import dataclasses
import importlib
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import noisyjax
from noisyjax import load_model, load_results, run_audit, run_sweep
from noisyjax.engine.checkpoints import Checkpoints
from noisyjax.engine.groups import Engine
from tests.stored import make_release_1 as made

STORED = Path(__file__).parent / "stored/release_1"
pytestmark = pytest.mark.usefixtures("no_plots")


def copy(name, tmp_path):
    return shutil.copytree(STORED / name, tmp_path / name)


def test_a_finished_sweep_loads_whole_and_trains_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    before, folder = pd.read_csv(STORED / "finished/results.csv"), copy("finished", tmp_path)
    for result in (load_results(folder), run_sweep(made.blobs(), **made.FINISHED, out=folder)):
        table = result.table()[before.columns]
        pd.testing.assert_frame_equal(table, before, check_dtype=False, atol=1e-6)
        assert all(len(run.curve["step"]) == 2 and run.ambiguous for run in result.runs)


def test_it_takes_a_larger_grid(tmp_path):
    grid = dataclasses.replace(made.FINISHED["grid"], methods=["gce"], seeds=[0, 1])
    options = made.FINISHED | {"grid": grid, "out": copy("finished", tmp_path), "progress": False}
    table = run_sweep(made.blobs(), **options).table()
    assert len(table) == 10 and table.query("method == 'gce'")["seed"].tolist() == [0, 1]


def test_an_interrupted_sweep_goes_on_inside_its_runs(tmp_path, monkeypatch):
    starts, offer = [], Checkpoints.offer
    monkeypatch.setattr(Checkpoints, "offer", lambda *a: (starts.append(a[2]), offer(*a))[1])
    resumed = made.stopped_sweep(made.STOPPED_METHODS, copy("interrupted", tmp_path))
    assert starts == [40] * 4
    for ours, theirs in zip(resumed.runs, load_results(STORED / "uninterrupted").runs, strict=True):
        assert ours.run_id == theirs.run_id
        for name, values in theirs.curve.items():
            np.testing.assert_allclose(ours.curve[name], values, atol=1e-3)


def test_a_sweep_of_a_users_module_is_still_known(tmp_path, monkeypatch):
    [run] = load_results(STORED / "own_module").runs
    model = load_model(STORED / f"own_module/models/{run.run_id}.npz", made.Linear())
    data = made.blobs()
    assert np.mean(model.predict(data.x_test) == data.y_test) == pytest.approx(run.test_accuracy)
    if jax.__version__ == run.environment["jax"]:  # A module is known by its lowered program.
        monkeypatch.delattr(Engine, "start")
        with jax.default_matmul_precision(None):
            assert made.own_sweep(copy("own_module", tmp_path)).runs[0].run_id == run.run_id


def test_an_audit_and_its_model_open(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    result = run_audit(STORED / "table.csv", folds=2, out=copy("audit", tmp_path))
    before = pd.read_csv(STORED / "audit/labels.csv").sort_values("id")
    assert result.labels.sort_index()["flagged"].tolist() == before["flagged"].tolist()
    assert pd.read_csv(result.folder / "release-0.1.0/labels.csv").sort_values("id").equals(before)
    p = load_model(STORED / "audit/model.npz").probabilities(pd.read_csv(STORED / "table.csv"))
    np.testing.assert_allclose(p, np.load(STORED / "audit_probabilities.npy"), atol=1e-5)


@pytest.mark.parametrize(
    "path",
    [
        *("audit.run_audit", "auditing.result.AuditResult", "core.training.Training"),
        *("data.load.load_dataset", "grid.Grid", "results.SweepResult", "sweep.load_results"),
        "trained.load_model",
    ],
)
def test_a_public_name_still_imports_from_where_it_was_defined(path):
    module, _, name = f"noisyjax.{path}".rpartition(".")
    assert getattr(importlib.import_module(module), name) is getattr(noisyjax, name)
