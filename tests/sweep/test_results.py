"""The result folder, its statistics and its report."""

import dataclasses
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from noisyjax import (
    Ambiguity,
    Dataset,
    Grid,
    InputError,
    Training,
    load_model,
    load_results,
    run_sweep,
)
from noisyjax.sweep import execution
from noisyjax.sweep.report.statistics import breaking_point, over_seeds
from tests.synthetic import make_pictures

CLASSES = np.array(["<script>alert(1)</script>", "=SUM(A1)", r"$\oops{$ 猫"])
GRID = Grid(methods=["plain", "known_q"], noise_levels=[0, 0.5], seeds=[0, 1])
OPTIONS = {"model": "mlp", "ambiguity": Ambiguity(top=1, second=0), "progress": False}


def data():
    x, y = make_pictures()
    return Dataset.from_arrays(x, CLASSES[y])


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run_sweep(data(), GRID, Training(steps=8), out=tmp_path_factory.mktemp("out"), **OPTIONS)


@pytest.fixture
def folder(first, tmp_path):
    return Path(shutil.copytree(first.folder, tmp_path / "copy"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_breaking_point_is_the_first_crossing():
    levels = np.array([0.1, 0.3, 0.5, 0.7])
    assert breaking_point(levels, np.array([0.8, 0.78, 0.54, 0.8])) == pytest.approx(0.35)
    assert np.isnan(breaking_point(levels, np.array([0.8, 0.9, 0.8, 0.73])))


def test_intervals_are_students():
    table = pd.DataFrame({"group": list("aaaab"), "value": [1, 2, 3, np.nan, 5]})
    summary = over_seeds(table, ["group"], "value")
    assert summary[["mean", "seeds"]].to_numpy().tolist() == [[2, 3], [5, 1]]
    np.testing.assert_allclose(summary["margin"], [4.303 / 3**0.5, np.nan], rtol=1e-3)


def test_the_csv_and_the_store_hold_what_was_returned(first):
    table = pd.read_csv(first.folder / "results.csv")
    assert table["realised_noise"].tolist() == [0, 0, 0.5, 0.5] * 2
    assert table["oracle"].tolist() == table["q_error"].notna().tolist() == [0] * 4 + [1] * 4
    assert table["run_id"].tolist() == [run.run_id for run in first.runs]
    np.testing.assert_allclose(table["test_accuracy"], [run.test_accuracy for run in first.runs])
    stored = load_results(first.folder)
    assert stored.config == first.config
    # A sweep with a folder returns what it reads back, so compare with one that has none.
    unstored = run_sweep(data(), GRID, Training(steps=8), **OPTIONS)
    for read, returned in zip(stored.runs, unstored.runs, strict=True):
        np.testing.assert_equal(dataclasses.asdict(read), dataclasses.asdict(returned))


def test_the_report_is_self_contained_and_users_text_stays_text(first):
    page = (first.folder / "report.html").read_text("utf-8")
    assert page.count("<script") == 3  # The page's own, and the numbers of its chart and its Qs.
    assert "&lt;script&gt;" in page
    assert "known_q (oracle)" in page
    assert set(re.findall(r'(?:src|href)="(\w+):?', page)) == {"data"}
    assert page.count("<figure>") == sum(len(run.ambiguous["row"]) for run in first.runs) > 0
    names = {path.name for path in (first.folder / "plots").iterdir()}
    assert names == {
        f"{n}.{e}"
        for n in ("accuracy", "gain", "matrices", "learning", "memorisation")
        for e in ("png", "svg")
    }
    rows = pd.read_csv(first.folder / "ambiguous.csv")
    assert set(rows["label"]) == {CLASSES[0], "'=SUM(A1)", CLASSES[2]}
    clean = rows[rows["run_id"] == first.runs[0].run_id]
    assert (clean["label"].str.lstrip("'") == CLASSES[clean["id"] % 3]).all()


def test_results_print_as_a_short_summary(first):
    lines = repr(first).splitlines()
    assert lines[0].startswith("SweepResult of 8 runs on arrays.") and len(lines) == 5
    mean = first.table().query("method == 'plain' and noise_level == 0")["test_accuracy"].mean()
    assert "plain" in lines[2] and f"{100 * mean:.2f}" in lines[2]
    assert "known_q (oracle)" in lines[3] and str(first.folder) in lines[4]
    assert repr(pickle.loads(pickle.dumps(first))) == repr(first)

    run = first.runs[2]
    accuracy = f"test accuracy {run.test_accuracy:.2%}"
    assert repr(run) == f"RunResult(plain, uniform noise at 0.5, seed 0: {accuracy})"


def test_a_large_result_with_failures_still_prints_briefly(first):
    failed = dataclasses.replace(first.runs[0], status="diverged at step 3", test_accuracy=None)
    runs = [
        dataclasses.replace(failed, spec=dataclasses.replace(failed.spec, method=f"m{number}"))
        for number in range(40)
    ]
    result = dataclasses.replace(first, runs=tuple(runs), folder=None)
    assert len(repr(result).splitlines()) == 15
    for text in (repr(result), result._repr_html_()):
        assert "12 of 40 curves" in text and "40 of 40 runs failed" in text
    assert repr(failed).endswith("seed 0: diverged at step 3)")


def test_a_notebook_shows_tables_in_which_users_text_stays_text(first):
    text = "<img src=x onerror=alert(1)>"
    spec = dataclasses.replace(first.runs[0].spec, method=text, noise=text, params=((text, text),))
    run = dataclasses.replace(first.runs[0], spec=spec, metrics={f"{text}!": 0.5})
    config = first.config | {"dataset": text}
    result = dataclasses.replace(first, runs=(run,), config=config, folder=Path(text))
    for page in (result._repr_html_(), run._repr_html_()):
        assert page.count("<table") == 1 and "&lt;img" in page and "<img" not in page
    assert f"{100 * run.test_accuracy:.2f}" in result._repr_html_()
    assert "test_accuracy" in run._repr_html_() and "q_error" not in run._repr_html_()


def test_a_larger_grid_trains_only_its_new_runs(folder, monkeypatch, no_plots):
    asked = []
    fit = execution.fit

    def recording_fit(job, runs, **options):
        asked.extend(runs)
        return fit(job, runs, **options)

    monkeypatch.setattr(execution, "fit", recording_fit)
    before = contents(folder / "runs")
    larger = dataclasses.replace(GRID, seeds=[1, 2])
    assert len(run_sweep(data(), larger, Training(steps=8), out=folder, **OPTIONS).runs) == 12
    assert [spec.seed for spec in asked] == [2] * 4
    assert before.items() < contents(folder / "runs").items()


def test_other_settings_or_data_never_touch_old_results(folder):
    before = contents(folder)
    with pytest.raises(InputError, match=r"another steps \(8, not 9\)"):
        run_sweep(data(), GRID, Training(steps=9), out=folder, **OPTIONS)
    changed = data()
    changed.x[0, 0, 0, 0] += 1
    with pytest.raises(InputError, match="other data"):
        run_sweep(changed, GRID, Training(steps=8), out=folder, **OPTIONS)
    assert contents(folder) == before


def test_damage_and_later_formats_are_named(folder):
    run = next((folder / "runs").iterdir())
    run.write_bytes(run.read_bytes()[:100])
    with pytest.raises(InputError, match=rf"{run.name} is truncated.*Delete"):
        load_results(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        load_results(folder)


def test_a_sweep_in_which_every_run_fails_still_reports(blobs, tmp_path):
    grid = Grid(methods=["counted_q"], noise_levels=[0], seeds=[0], gamma=[3e38])
    run_sweep(blobs, grid, out=tmp_path, save_models=True, progress=False)
    assert not list(tmp_path.glob("models/*"))
    assert "diverged at step" in (tmp_path / "report.html").read_text("utf-8")


def test_format_1_still_opens():
    """The folder is what release 0.1.0 wrote. Never regenerate it."""
    folder = Path(__file__).parents[1] / "stored" / "format_1"
    [run] = load_results(folder).runs
    [row] = pd.read_csv(folder / "results.csv").itertuples()
    assert (run.test_accuracy, run.q_error) == pytest.approx((row.test_accuracy, row.q_error))
    with np.load(folder / "runs" / f"{run.run_id}.npz") as raw:
        read = {"q": run.q, "realised_q": run.realised_q}
        read |= {f"curve/{name}": values for name, values in run.curve.items()}
        read |= {f"ambiguous/{name}": values for name, values in run.ambiguous.items()}
        np.testing.assert_equal(read, {name: raw[name] for name in raw if name != "header"})
    assert (run.spec.method, run.spec.noise_level) == (row.method, row.noise_level)
    x, y = make_pictures(seed=1)
    model = load_model(folder / "models" / f"{run.run_id}.npz")
    assert (model.predict(x) == y).all()
    with pytest.raises(InputError, match="from 0 to 255"):
        model.predict(x / 255)


def test_a_damaged_model_trains_again(folder, no_plots):
    grid = Grid(methods=["plain"], noise_levels=[0], seeds=[0])
    options = {"out": folder, "save_models": True} | OPTIONS
    run_sweep(data(), grid, Training(steps=8), **options)
    [path] = (folder / "models").iterdir()
    expected = load_model(path).predict_proba(data().x)
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(InputError, match="truncated or damaged"):
        load_model(path)
    run_sweep(data(), grid, Training(steps=8), **options)
    np.testing.assert_array_equal(load_model(path).predict_proba(data().x), expected)


def test_noisy_labels_swept_at_level_zero_take_other_levels(tmp_path, no_plots):
    noisy = dataclasses.replace(data(), noisy=True)

    def sweep(*levels):
        grid = Grid(methods=["plain"], noise_levels=levels, seeds=[0])
        return run_sweep(noisy, grid, Training(steps=8), out=tmp_path, **OPTIONS).table()

    first = sweep(0)
    both = sweep(0, 0.5)
    assert both["run_id"][0] == first["run_id"][0]
    assert both["test_labels"].tolist() == ["noisy", "clean"] and both["realised_noise"][1] == 0.5
