"""What a reviewer asks for: a fair choice of settings, detection, calibration, single classes."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from noisyjax import (
    Dataset,
    Grid,
    InputError,
    Training,
    load_results,
    run_sweep,
)
from noisyjax.core.quality import calibration_error
from noisyjax.sweep.planning.layout import lay_out
from noisyjax.sweep.planning.problem import build_problem
from noisyjax.sweep.report import sweep_files
from noisyjax.sweep.report.tables import describe_break
from tests.synthetic import make_blobs

pytestmark = pytest.mark.usefixtures("no_plots")
X, Y = make_blobs(500)
X = X + 3 * np.random.default_rng(0).normal(size=X.shape).astype(np.float32)
RECIPE = Training(steps=40, evaluations=2, validation=0.2)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    grid = Grid(
        methods=["gce"], params={"q": [0.1, 0.9]}, learning_rate=[1e-5, 0.01], noise_levels=[0, 0.3]
    )
    folder = tmp_path_factory.mktemp("tuned")
    options = {"out": folder, "plots": False, "progress": False}
    run_sweep(Dataset.from_arrays(X, Y), grid, RECIPE, **options)
    table = ["test_accuracy", "detection_auroc", "ece"]
    options |= {"save_predictions": True, "save_labels": True, "table": table}
    run_sweep(Dataset.from_arrays(X, Y), grid, RECIPE, **options)
    return load_results(folder)


def test_detection_and_calibration_are_those_of_the_saved_predictions(tuned):
    run = tuned.runs[-1]
    rows = tuned.predictions(run)
    assert rows["role"].value_counts().to_dict() == {"train": 321, "test": 99, "validation": 80}
    p = rows[["p_0", "p_1", "p_2"]].to_numpy(float)
    labels = rows["label"].astype(int).to_numpy()
    train, test = rows["role"] == "train", rows["role"] == "test"
    wrong = (labels != Y[rows["id"]])[train]
    suspicion = -p[np.arange(len(p)), labels][train]
    expected = {
        "detection_auroc": metrics.roc_auc_score(wrong, suspicion),
        "detection_f1": metrics.f1_score(wrong, (p.argmax(1) != labels)[train]),
        "nll": -np.log(p[np.arange(len(p)), labels][test]).mean(),
        "test_accuracy": metrics.accuracy_score(labels[test], p[test].argmax(1)),
    }
    assert tuned.table().iloc[-1][[*expected]].to_dict() == pytest.approx(expected, abs=1e-5)
    assert run.class_rows.tolist() == np.bincount(Y[rows["id"][train]]).tolist()
    at_zero = tuned.table().query("noise_level == 0")
    assert at_zero["detection_auroc"].isna().all() and at_zero["ece"].notna().all()


def test_the_calibration_error():
    # One bin has confidence 0.9 and accuracy 2/3, and the other 0.6 and 1.
    p = np.array([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9], [0.4, 0.6]])
    expected = 3 / 4 * (0.9 - 2 / 3) + 1 / 4 * 0.4
    assert calibration_error(p, np.array([0, 1, 1, 1])) == pytest.approx(expected)


def test_the_table_and_the_conclusion_have_the_validated_setting(tuned):
    means = (
        tuned.table().groupby(["noise_level", "q", "learning_rate"])["validation_accuracy"].mean()
    )
    selected = tuned.selected()
    chosen = selected[["noise_level", "q", "learning_rate"]].drop_duplicates()
    assert sorted(map(tuple, chosen.to_numpy())) == means.groupby("noise_level").idxmax().tolist()
    assert len(selected) == 6 and (selected["learning_rate"] == 0.01).all()

    noisy = selected.query("noise_level == 0.3")
    [line] = [x for x in (tuned.folder / "table.tex").read_text().splitlines() if x[:3] == "gce"]
    setting, *cells = line.split(" & ")[5:]
    assert setting == rf"q {noisy['q'].iloc[0]:g}, learning\_rate 0.01"
    for cell, name in zip(cells, ("test_accuracy", "detection_auroc", "ece"), strict=True):
        assert cell.startswith(f"${100 * noisy[name].mean():.2f} ")
    page = (tuned.folder / "report.html").read_text()
    assert f"{noisy['test_accuracy'].mean():.1%}" in page and "picked here on the test" not in page


@pytest.mark.parametrize(
    ("levels", "text"), [([0, 0.64], "0.1 ("), ([0.5, 0.6], "0.52 ("), ([0.5, 0.52], "0.504 (")]
)
def test_a_breaking_point_has_the_digits_that_its_levels_support(levels, text):
    assert describe_break(pd.Series([1.0, 0.5], levels)).startswith(text)


def test_every_figure_of_a_refined_sweep_is_made(monkeypatch):
    grid = Grid(methods=["known_q"], seeds=[0], learning_rate=[0.01])
    result = run_sweep(Dataset.from_arrays(X, Y), grid, RECIPE, progress=False)
    table = result.named_table()
    monkeypatch.undo()
    figures = {name: figure for name, _, figure in sweep_files._plots(result, {})}
    assert table["is_added_level"].any() and figures["matrices"]
    assert len(figures["learning"].axes) == 4
    assert len(figures["accuracy"].axes[0].lines[0].get_xdata()) == len(table)


def test_an_imbalance_leads_with_balanced_accuracy_and_says_what_it_does(tmp_path):
    is_kept = (Y < 2) | (np.arange(500) < 30)  # The third class has a seventeenth of the rows.
    data = Dataset.from_arrays(X[is_kept], Y[is_kept])
    grid = Grid(methods=["gce"], noise_levels=[0.3], imbalance=[3], seeds=[0], learning_rate=[0.01])
    result = run_sweep(data, grid, Training(steps=40, evaluations=2), out=tmp_path, progress=False)
    [run] = result.runs
    page = (tmp_path / "report.html").read_text()
    assert run.balanced_accuracy != pytest.approx(run.test_accuracy, abs=0.002)
    # The rare class has just two test rows, so a guess could score as much.
    assert f"guessing, which gives 33.3%. The highest mean is {run.balanced_accuracy:.1%}" in page
    assert "Mean balanced" in repr(result)
    assert "more even than they are" in page and f"keeps at most {run.spec.train_size} of" in page
    assert f'"training rows">{run.class_rows[2]}<' in page
    assert pd.read_csv(tmp_path / "classes.csv")["training_rows"].sum() == run.spec.train_size
    with pytest.raises(InputError, match="validation"):
        result.selected()
    with pytest.raises(InputError, match="save_predictions"):
        result.predictions(run)
    assert "The paired gain is in balanced accuracy" in page


def test_a_later_grid_keeps_the_notes_on_earlier_ones():
    is_kept = (Y < 2) | (np.arange(500) < 30)
    problem = build_problem(Dataset.from_arrays(X[is_kept], Y[is_kept]), None)
    grid = Grid(methods=["plain"], noise_levels=[0.3], seeds=[0])
    first = lay_out(problem, dataclasses.replace(grid, imbalance=[3], gamma=[2]), RECIPE).config
    assert [note.split()[0] for note in first["notes"][1:]] == ["The", "Imbalance", "Without"]
    assert lay_out(problem, grid, RECIPE, stored=first).config["notes"] == first["notes"]


def test_a_sweep_in_which_all_settings_diverge_still_had_validation_rows(tmp_path):
    grid = Grid(methods=["gce"], noise_levels=[0], seeds=[0], learning_rate=[1e30, 1e31])
    options = {"out": tmp_path, "table": ["validation_accuracy"], "progress": False}
    result = run_sweep(Dataset.from_arrays(X, Y), grid, RECIPE, **options)
    assert all(run.diverged for run in result.runs)
    for name in ("report.html", "table.tex"):
        text = (tmp_path / name).read_text()
        assert "no validation rows" not in text and "1e+30 (all failed)" in text


def test_labels_that_came_noisy_are_recorded_as_given(tmp_path):
    noisy = np.where(np.arange(500) % 4 == 0, (Y + 1) % 3, Y)
    data = Dataset.from_arrays(X, noisy, y_clean=Y)
    options = {"out": tmp_path, "save_labels": True, "progress": False}
    result = run_sweep(data, Grid(methods=["gce"], seeds=[0]), RECIPE, **options)
    assert result.table()["noise"].tolist() == ["given"] and result.runs[0].detection_auroc > 0.6
    assert repr(result.runs[0]).startswith("RunResult(gce, labels as given, seed 0")
    assert result.named_table()["panel"].tolist() == ["labels as given"]

    result = run_sweep(
        data, Grid(methods=["gce"], seeds=[0], noise_levels=[0.2]), RECIPE, **options
    )
    assert result.table()["noise"].tolist() == ["given", "uniform"]
    assert result.named_table()["panel"].tolist() == ["uniform noise"] * 2  # They are one curve.
    assert len(result.breaking_points()) == 1
    given, added = sorted(tmp_path.glob("labels/*"))
    assert given.name.startswith("given-level0.0") and added.name.startswith("uniform-level0.2")

    labels = load_results(tmp_path).noisy_labels(result.runs[0])
    assert (labels["label"] == noisy[labels["id"]]).all()
    given.rename(given.with_name(given.name.replace("given", "uniform")))  # As 0.3.0 named it.
    assert load_results(tmp_path).noisy_labels(result.runs[0]).equals(labels)
