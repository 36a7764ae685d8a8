"""What each release stored still opens, whole. Never write `stored/` again."""

import dataclasses
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import noisyjax
from noisyjax import load_model, load_results, run_audit, run_sweep
from noisyjax.training.engine.scheduler import Engine
from tests.stored import make_release_1 as made
from tests.stored import make_release_2 as second
from tests.stored import make_release_3 as third

SECOND = Path(__file__).parents[1] / "stored/release_2"
THIRD = Path(__file__).parents[1] / "stored/release_3"
STORED = Path(__file__).parents[1] / "stored/release_1"
pytestmark = pytest.mark.usefixtures("no_plots")


def copy(name, tmp_path):
    return shutil.copytree(STORED / name, tmp_path / name)


def test_a_finished_sweep_loads_whole_and_trains_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    before, folder = pd.read_csv(STORED / "finished/results.csv"), copy("finished", tmp_path)
    for result in (load_results(folder), run_sweep(made.blobs(), **made.FINISHED, out=folder)):
        table, stored = (x.set_index("method").sort_index() for x in (result.table(), before))
        pd.testing.assert_frame_equal(table[stored.columns], stored, check_dtype=False, atol=1e-6)
        assert all(len(run.curve["step"]) == 2 and run.ambiguous for run in result.runs)


def test_it_takes_a_larger_grid(tmp_path):
    grid = dataclasses.replace(made.FINISHED["grid"], methods=["gce"], seeds=[0, 1])
    options = made.FINISHED | {"grid": grid, "out": copy("finished", tmp_path), "progress": False}
    table = run_sweep(made.blobs(), **options).table()
    assert len(table) == 10 and table.query("method == 'gce'")["seed"].tolist() == [0, 1]


def test_a_grown_sweep_keeps_a_changed_methods_runs_apart(tmp_path):
    grid = dataclasses.replace(made.FINISHED["grid"], methods=["counted_q"], seeds=[0, 1])
    options = made.FINISHED | {"grid": grid, "out": copy("finished", tmp_path), "progress": False}
    table = run_sweep(made.blobs(), **options).table().set_index("method")
    before = pd.read_csv(STORED / "finished/results.csv").set_index("method")
    assert table.loc["counted_q", ["seed", "noisyjax"]].values.tolist() == [
        [seed, noisyjax.__version__] for seed in (0, 1)
    ]
    assert table["q_error"]["counted_q (0.1.0)"] == pytest.approx(before["q_error"]["counted_q"])


def test_an_interrupted_sweep_starts_its_runs_again(tmp_path):
    [ours] = made.stopped_sweep(["top_down"], copy("interrupted", tmp_path)).runs[:1]
    runs = load_results(STORED / "uninterrupted").runs
    theirs = next(run for run in runs if run.spec.method == "top_down")
    np.testing.assert_allclose(ours.curve["train_loss"], theirs.curve["train_loss"], atol=1e-3)


def test_a_sweep_of_the_second_release_opens_with_its_models(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    data, before = second.pictures(), pd.read_csv(SECOND / "sweep/results.csv")
    folder = shutil.copytree(SECOND / "sweep", tmp_path / "sweep")
    result = run_sweep(data, **second.SWEEP, out=folder, keep_models=True)
    before = before.drop(columns="guarded").dropna(axis=1, how="all")
    table = result.table()[before.columns]
    pd.testing.assert_frame_equal(table, before, check_dtype=False, atol=1e-6)
    for run in result.runs:
        accuracy = np.mean(run.model.predict(data.x_test) == data.y_test)
        assert (accuracy, run.release) == (pytest.approx(run.test_accuracy), "0.2.0")


@pytest.mark.usefixtures("exact")
def test_an_audit_of_the_second_release_keeps_its_verified_rows_and_its_model(tmp_path):
    folder, table = shutil.copytree(SECOND / "audit", tmp_path / "audit"), SECOND / "table.csv"
    result = run_audit(table, folds=2, out=folder, progress=False)
    verified = pd.read_csv(SECOND / "verified.csv")
    assert {*result.labels.query("verified == 1")["id"]} == {*verified["id"]}
    again = run_audit(table, folds=2, out=folder, verified=SECOND / "verified.csv")
    # They overturn no label, so nothing shows that these labels are not corrected ones.
    assert again.summary["verified_rows"] == 20 and again.summary["undetermined"]
    vouched = verified.assign(made_for=again.to_verify["made_for"].iloc[0])
    again = run_audit(table, folds=2, out=folder, verified=vouched)
    assert again.summary["random_verified_rows"] == 20
    p = load_model(folder / "model.npz").predict_proba(pd.read_csv(table))
    np.testing.assert_allclose(p, np.load(SECOND / "audit_probabilities.npy"), atol=1e-5)


@pytest.mark.usefixtures("exact")
def test_an_audit_of_the_third_release_keeps_its_review_and_its_model(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    folder, table = shutil.copytree(THIRD / "audit", tmp_path / "audit"), THIRD / "table.csv"
    columns = ["id", "suggested_label", "verified", "skipped"]
    before = pd.read_csv(THIRD / "audit/labels.csv").query("verified + skipped > 0")[columns]
    elsewhere = {"probabilities": np.load(THIRD / "audit_probabilities.npy")}
    for options in (
        {"folds": 2, "out": folder},
        {"verified": THIRD / "audit/verified.json", **elsewhere},
        {"verified": THIRD / "verified.csv", **elsewhere},
    ):
        result = run_audit(table, **options)
        after = result.labels.query("verified + skipped > 0")[columns]
        assert sorted(after.values.tolist()) == sorted(before.values.tolist())
        assert result.summary["random_verified_rows"] == 19
    p = load_model(folder / "model.npz").predict_proba(pd.read_csv(table))
    np.testing.assert_allclose(p, elsewhere["probabilities"], atol=1e-5)


def assert_has_the_stored_table(result, name):
    stored = pd.read_csv(THIRD / name / "results.csv", dtype={"memorising_from": "Int64"})
    stored = stored.dropna(axis=1, how="all")
    table = result.table()[stored.columns]
    pd.testing.assert_frame_equal(table, stored, check_dtype=False, atol=1e-6)


def assert_scores_as_stored(model, run, data):
    accuracy = np.mean(model.predict(data.x_test) == data.y_test)
    assert accuracy == pytest.approx(run.test_accuracy)


def test_a_sweep_of_the_third_release_opens_with_its_models(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    folder = shutil.copytree(THIRD / "sweep", tmp_path / "sweep")
    assert_has_the_stored_table(load_results(folder), "sweep")
    result = third.finished_sweep(folder, keep_models=True)
    assert_has_the_stored_table(result, "sweep")
    for run in result.runs:
        assert_scores_as_stored(run.model, run, third.pictures())


def test_a_users_method_and_module_of_the_third_release_are_still_known(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    folder = shutil.copytree(THIRD / "own_sweep", tmp_path / "own_sweep")
    [run] = load_results(folder).runs
    model = load_model(folder / f"models/{run.run_id}.npz", third.Linear())
    assert_scores_as_stored(model, run, third.blobs())
    # Both are known by their lowered programs, which the imitation of a GPU changes.
    if jax.__version__ == run.environment["jax"] and not os.environ.get("NOISYJAX_TF32"):
        result = third.own_sweep(folder)
        assert_has_the_stored_table(result, "own_sweep")
        assert not result.config["superseded"]


def test_an_interrupted_sweep_of_the_third_release_goes_on_from_its_checkpoint(tmp_path):
    folder = shutil.copytree(THIRD / "interrupted_elr", tmp_path / "interrupted")
    [checkpoint] = folder.glob("checkpoints/*/*.npz")
    steps = []
    result = third.stoppable_sweep(
        folder, "elr", on_evaluation=lambda _, step, __: steps.append(step)
    )
    assert steps[-1] == 80 and min(steps) > 20 and int(checkpoint.stem) >= 40

    [resumed] = result.runs
    [uninterrupted] = load_results(THIRD / "uninterrupted_elr").runs
    assert resumed.run_id == uninterrupted.run_id and not (folder / "checkpoints").exists()
    for name in ("step", "train_loss"):
        np.testing.assert_allclose(resumed.curve[name], uninterrupted.curve[name], atol=1e-3)


def test_an_interrupted_run_of_a_method_that_has_changed_since_starts_again(tmp_path):
    folder = shutil.copytree(THIRD / "interrupted", tmp_path / "interrupted")
    steps = []
    result = third.stoppable_sweep(folder, on_evaluation=lambda _, step, __: steps.append(step))
    assert steps == [20, 40, 60, 80]
    assert [(run.spec.revision, run.status) for run in result.runs] == [(2, "ok")]


def test_per_cents_of_the_third_release_keep_their_decisions(tmp_path):
    folder = shutil.copytree(THIRD / "shares", tmp_path / "shares")
    for _ in range(2):
        result = run_audit(THIRD / "shares.csv", probabilities=THIRD / "shares.npy", out=folder)
        assert result.summary["verified_rows"] == 30
        assert result.changes().index.tolist() == list(range(10, 24))


def test_a_sweep_of_a_users_module_is_still_known(tmp_path, monkeypatch):
    [run] = load_results(STORED / "own_module").runs
    model = load_model(STORED / f"own_module/models/{run.run_id}.npz", made.Linear())
    data = made.blobs()
    assert np.mean(model.predict(data.x_test) == data.y_test) == pytest.approx(run.test_accuracy)
    # A module is known by its lowered program, which the imitation of a GPU changes.
    if jax.__version__ == run.environment["jax"] and not os.environ.get("NOISYJAX_TF32"):
        monkeypatch.delattr(Engine, "start")
        assert made.own_sweep(copy("own_module", tmp_path)).runs[0].run_id == run.run_id


@pytest.mark.usefixtures("exact")
def test_an_audit_and_its_model_open(tmp_path, monkeypatch):
    monkeypatch.delattr(Engine, "start")
    result = run_audit(STORED / "table.csv", folds=2, out=copy("audit", tmp_path))
    before = pd.read_csv(STORED / "audit/labels.csv").sort_values("id")
    assert result.labels.sort_index()["flagged"].tolist() == before["flagged"].tolist()
    assert pd.read_csv(result.folder / "release-0.1.0/labels.csv").sort_values("id").equals(before)
    p = load_model(STORED / "audit/model.npz").predict_proba(pd.read_csv(STORED / "table.csv"))
    np.testing.assert_allclose(p, np.load(STORED / "audit_probabilities.npy"), atol=1e-5)
