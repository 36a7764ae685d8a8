"""What a reviewer asks for: a fair choice of settings, detection, calibration, single classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from noisyjax import (
    Dataset,
    Grid,
    InputError,
    RunResult,
    RunSpec,
    Training,
    load_results,
    run_sweep,
)
from noisyjax.core.quality import calibration_error
from noisyjax.sweep.planning.refinement import finer_specs
from noisyjax.sweep.report import sweep_files
from noisyjax.sweep.report.conclusion import conclusions
from noisyjax.sweep.report.selection import by_method
from noisyjax.sweep.report.statistics import with_gains
from noisyjax.sweep.report.tables import describe_break
from tests.experiments.test_command import command
from tests.sweep.test_conclusion import rows_of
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


def named(accuracies, validation):
    table = pd.DataFrame(rows_of(accuracies, levels=[0.4]))
    return table.assign(
        method=table["series"].str.partition(",")[0],
        validation_accuracy=table["series"].map(validation),
        status=np.where(table["test_accuracy"].isna(), "diverged", "ok"),
        panel="p",
        train_size=9,
        oracle=0,
    )


def test_no_test_label_chooses_a_setting():
    accuracies = {
        "plain": [[0.70, 0.70]],
        "gce, q 0.5": [[0.75, 0.75]],
        "gce, q 0.7": [[0.783, 0.783]],
        "gce, q 0.9": [[0.9, np.nan]],
    }
    validation = {"plain": 0.4, "gce, q 0.5": 0.5, "gce, q 0.7": 0.45, "gce, q 0.9": 0.6}
    [[sentence]] = conclusions(by_method(named(accuracies, validation))).values()
    assert "gce is best, with 75.0%. It leads plain by 5.00 points" in sentence


def test_no_method_is_best_where_none_beats_chance():
    table = named({"plain": [[0.11, 0.12]], "gce": [[0.09, 0.1]]}, {})
    [[sentence]] = conclusions(table, chance=0.12).values()
    assert sentence.endswith(
        "no method is clearly better than guessing. The highest mean is 11.5%."
    )


@pytest.mark.parametrize(
    ("levels", "text"), [([0, 0.64], "0.1 ("), ([0.5, 0.6], "0.52 ("), ([0.5, 0.52], "0.504 (")]
)
def test_a_breaking_point_has_the_digits_that_its_levels_support(levels, text):
    assert describe_break(pd.Series([1.0, 0.5], levels)).startswith(text)


def test_levels_are_added_until_a_bent_curve_breaks_where_it_should():
    def result(spec):
        accuracy = 1 - (spec.noise_level / 0.96) ** 4  # It is 0.9 at the level 0.54.
        fields = {"status": "ok", "curve": {}, "ambiguous": {}, "environment": {}}
        return RunResult(run_id="", spec=spec, test_accuracy=accuracy, **fields)

    fields = {"method": "sce", "noise": "uniform", "train_size": 9, "clean_size": 0}
    specs = [RunSpec(noise_level=x, seed=s, **fields) for x in (0, 0.64, 0.96) for s in (0, 1)]
    while finer := finer_specs(specs, map(result, specs), "test_accuracy"):
        specs += finer
    assert [spec.noise_level for spec in specs[6:]] == [0.32, 0.32, 0.48, 0.48, 0.56, 0.56]


def test_a_sweep_on_default_levels_refines_resumes_and_repeats(tmp_path, capsys):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    words = [f"--dataset={tmp_path}/d.npz", "--methods=gce", "--seeds=0", "--steps=40"]
    words += ["--evaluations=2", "--validation=0.2", "--learning_rate=0.01", "--noplots"]
    command(*words, f"--out={tmp_path}/a")
    first = load_results(tmp_path / "a")
    levels = first.table()["noise_level"]
    [point] = first.breaking_points()["breaking_point"]
    assert len(levels) > 4 and levels[levels > point].min() - levels[levels <= point].max() < 0.101
    assert first.latex().splitlines()[3] == r"Method & 0 & 0.44 & 0.56 & 0.67 \\"

    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("a/runs/*")}
    command(*words, f"--out={tmp_path}/a")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("a/runs/*")} == written
    command(f"--config={tmp_path}/a/report.html", f"--out={tmp_path}/b", "--noplots")
    assert load_results(tmp_path / "b").table().equals(first.table())
    assert "not the same" not in capsys.readouterr().out

    np.savez(tmp_path / "d.npz", x=X + 1, y=Y)
    command(f"--config={tmp_path}/a", f"--out={tmp_path}/c", "--noise_levels=0", "--noplots")
    assert "The data is not the same" in (tmp_path / "c/report.html").read_text()
    with pytest.raises(InputError, match="save_predictions"):
        first.predictions(first.runs[0])


def test_every_figure_of_a_refined_sweep_is_made(monkeypatch):
    grid = Grid(methods=["known_q"], seeds=[0], learning_rate=[0.01])
    result = run_sweep(Dataset.from_arrays(X, Y), grid, RECIPE, progress=False)
    table, baseline = with_gains(result.named_table())
    monkeypatch.undo()
    figures = {name: figure for name, _, figure in sweep_files._plots(table, baseline, result, {})}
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
    assert f"gce reaches {run.balanced_accuracy:.1%}" in page and "Mean balanced" in repr(result)
    assert "more even than they are" in page and f"keeps at most {run.spec.train_size} of" in page
    assert f'"training rows">{run.class_rows[2]}<' in page
    assert pd.read_csv(tmp_path / "classes.csv")["training_rows"].sum() == run.spec.train_size
    with pytest.raises(InputError, match="validation"):
        result.selected()


def test_labels_that_came_noisy_are_recorded_as_given():
    noisy = np.where(np.arange(500) % 4 == 0, (Y + 1) % 3, Y)
    data = Dataset.from_arrays(X, noisy, y_clean=Y)
    table = run_sweep(data, Grid(methods=["gce"], seeds=[0]), RECIPE, progress=False).table()
    assert table["noise"].tolist() == ["given"] and table["detection_auroc"][0] > 0.6
