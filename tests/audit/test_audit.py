"""The audit, from its call and its command to its files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.training.engine.scheduler import Engine
from noisyjax.training.optimizers import Rates
from tests.processes import Process
from tests.synthetic import make_blobs, make_pictures

NAMES = np.array(["=cat", "<b>dog", "NA"])
ALL = {"save_corrected": True, "corrections": "all"}


def with_errors(y, share=0.1, classes=3):
    random = np.random.default_rng(1)
    wrong = random.permutation(len(y)) < share * len(y)
    return np.where(wrong, (y + random.integers(1, classes, len(y))) % classes, y), wrong


def f1(labels, wrong):
    flagged = labels.sort_index()["flagged"].to_numpy() == 1
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum())


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """A table with 10% wrong labels, a row with none, a misspelt class and a conflicting twin."""
    folder = tmp_path_factory.mktemp("audit")
    x, truth = make_blobs(600)
    y, wrong = with_errors(truth)
    bare, first, twin = np.flatnonzero(~wrong)[:3]
    typo = np.flatnonzero(~wrong & (truth == 0))[-1]
    x[twin], truth[twin], y[twin] = x[first], truth[first], (truth[first] + 1) % 3
    frame = pd.DataFrame(x).assign(id=[f"@{i}" for i in range(600)], label=NAMES[y].astype(object))
    frame.loc[bare, "label"] = None
    frame.loc[typo, "label"] = NAMES[truth[typo]] + "t"
    wrong[[typo, twin]] = True
    frame.to_csv(folder / "t.csv", index=False)
    result = run_audit(folder / "t.csv", out=folder / "out", progress=False, **ALL)
    return result, folder, NAMES[truth], wrong, (bare, typo, first, twin)


def test_it_finds_and_mends_the_wrong_labels(audited):
    result, _, truth, wrong, (bare, _, first, twin) = audited
    rows, summary = result.labels.sort_index(), result.summary
    assert f1(rows, wrong) > 0.97
    assert (result.corrected("all")["label"] == truth).mean() > 0.99
    assert summary["noise_rate"] == pytest.approx(wrong.mean(), abs=0.01)
    assert (summary["interval_kind"], summary["unlabelled_rows"]) == ("no upper bound", 1)
    assert result.labels["p_wrong"].iloc[:-2].is_monotonic_decreasing
    assert bare in result.labels.index[-2:] and rows["suggested_label"][bare] == truth[bare]
    assert np.flatnonzero(rows["conflict"]).tolist() == [first, twin]
    for words in ("cannot be judged", "typo", "counts as a class", "identical row"):
        assert any(words in warning for warning in summary["warnings"])


def test_users_text_stays_text_in_the_files(audited):
    result, folder, *_ = audited
    labels, page = read(folder / "out/labels.csv"), (folder / "out/report.html").read_text("utf-8")
    assert set(labels["suggested_label"]) == {"'=cat", "<b>dog", "NA", "'=catt"}
    assert labels["id"].str.startswith("'@").all()
    assert "<b>dog" not in page and "&lt;b&gt;dog" in page
    assert page.index("What to do next") < page.index("Top suspects")
    assert json.loads((folder / "out/summary.json").read_text()).items() >= result.summary.items()


def test_the_corrected_table_differs_only_in_its_labels(audited):
    result, folder, *_ = audited
    before, after = (load_dataset(folder / name) for name in ("t.csv", "out/corrected.csv"))
    assert (before.x == after.x).all() and (before.ids == after.ids).all()
    assert np.array(after.classes)[after.y].tolist() == result.corrected("all")["label"].tolist()
    assert read(folder / "out/corrected.csv")["id"].str.startswith("'@").all()


def test_the_filled_sample_gives_an_interval_and_trains_nothing(audited, tmp_path, monkeypatch):
    _, folder, truth, wrong, _ = audited
    out = shutil.copytree(folder / "out", tmp_path / "out")
    sample = read(out / "to_verify.csv")
    rows = sample["id"].str[2:].astype(int)[:200]
    sample.loc[:199, "label"] = pd.Series(truth[rows]).replace("=cat", "'=cat")
    sample.to_csv(out / "to_verify.csv", index=False, sep=";")
    filled = (out / "to_verify.csv").read_bytes()
    monkeypatch.delattr(Engine, "start")
    result = run_audit(folder / "t.csv", verified=out / "to_verify.csv", out=out)
    low, high = result.summary["noise_rate_interval"]
    assert result.summary["interval_kind"] == "95% interval"
    assert low < wrong.mean() < high < low + 0.08
    assert result.labels.loc[rows, "p_wrong"].tolist() == wrong[rows].tolist()
    assert (out / "to_verify.csv").read_bytes() == filled
    with pytest.raises(InputError, match="holds results for another seed"):
        run_audit(folder / "t.csv", out=out, seed=1)
    shutil.copy(out / "to_verify.csv", out / "corrected.csv")
    run_audit(folder / "t.csv", verified=out / "corrected.csv", out=out, save_corrected=True)
    assert (out / "corrected.csv").read_bytes() == filled


@pytest.mark.parametrize("said", [True, False])
def test_rows_chosen_by_rank_give_no_interval_and_do_not_inflate_the_share(audited, tmp_path, said):
    first, folder, truth, wrong, _ = audited
    top = first.labels.head(50)
    verified = pd.DataFrame({"id": top["id"], "label": truth[top.index]})
    out = shutil.copytree(folder / "out", tmp_path / "out")
    verified = verified.assign(sample="chosen") if said else verified
    result = run_audit(folder / "t.csv", verified=verified, out=out)
    summary = result.summary
    assert summary["noise_rate"] == pytest.approx(wrong.mean(), abs=0.01)
    assert summary["interval_kind"] == "no upper bound" and f1(result.labels, wrong) > 0.97
    assert any("random sample" in warning for warning in summary["warnings"]) != said


def test_rows_that_are_passed_over_may_all_be_wrong(plain_model):
    y, p, _ = plain_model
    sample = run_audit(labels=y, probabilities=p).to_verify
    places = np.arange(len(sample))
    is_hard = places < 50  # These are passed over, and those past 200 are not reached.
    kept, changed = y[sample.index], (y[sample.index] + 1) % 3
    passed, wrong = (
        run_audit(
            labels=y, probabilities=p, verified=sample.assign(label=labels).where(reached, sample)
        ).summary["noise_rate_interval"]
        for labels, reached in (
            (kept, pd.Series(~is_hard & (places < 200), sample.index)),
            (np.where(is_hard, changed, kept), pd.Series(places < 200, sample.index)),
        )
    )
    assert passed == [0, wrong[1]] and wrong[1] == pytest.approx(0.316, abs=0.005)  # Clopper's.


def test_a_list_of_corrections_does_not_inflate_the_flags(plain_model):
    y, p, _ = plain_model
    before = run_audit(labels=y, probabilities=p).summary["flagged"]
    verified = pd.DataFrame({"id": range(60), "label": (y[:60] + 1) % 3, "sample": "chosen"})
    summary = run_audit(labels=y, probabilities=p, verified=verified).summary
    assert before < summary["flagged"] <= before + 60
    assert "found right" in summary["warnings"][0]


def test_many_classes_do_not_inflate_the_share():
    random = np.random.default_rng(0)
    p = random.dirichlet(np.full(100, 0.002), 3000) * 0.98 + 0.0002
    truth = (p.cumsum(1) < random.random((3000, 1))).sum(1).clip(0, 99)
    y, wrong = with_errors(truth, classes=100)
    result = run_audit(labels=y, probabilities=p)
    assert result.summary["noise_rate"] == pytest.approx(wrong.mean(), abs=0.025)
    assert f1(result.labels, wrong) > 0.85


def test_swapped_columns_get_a_warning(plain_model):
    y, p, _ = plain_model
    summary = run_audit(labels=y, probabilities=p[:, [1, 0, 2]]).summary
    assert any("the column of '0' fits '1'" in warning for warning in summary["warnings"])


def test_labels_come_back_in_their_own_type(plain_model):
    y, p, _ = plain_model
    result = run_audit(labels=y == 2, probabilities=np.column_stack([1 - p[:, 2], p[:, 2]]))
    assert set(map(repr, result.corrected()["label"])) == {"True", "False"}


def test_no_model_sees_the_rows_that_it_scores():
    """A network memorises these random labels, twins and all. Any leak would show as skill."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(100, 50)), random.integers(2, size=100)
    summary = run_audit(np.tile(x, (2, 1)), np.tile(y, 2), progress=False).summary
    assert summary["model_agreement"] < 0.65 and summary["flagged"] == 0
    assert "too weak to judge" in summary["warnings"][0]


def test_images_are_audited_and_shown(tmp_path):
    x, truth = make_pictures(150)
    y, wrong = with_errors(truth)
    result = run_audit(x, y, folds=2, out=tmp_path, progress=False)
    assert f1(result.labels, wrong) > 0.8
    assert (tmp_path / "report.html").read_text("utf-8").count("data:image/png") > 150


@pytest.fixture(scope="module")
def plain_model(lopsided_q):
    """Labels under a lopsided Q, and what a plainly trained model says of them: about Q p."""
    random = np.random.default_rng(0)
    truth = random.choice(3, 3000, p=[0.5, 0.3, 0.2])
    y = (random.random(3000)[:, None] > lopsided_q.T.cumsum(1)[truth]).sum(1).clip(0, 2)
    p = (lopsided_q.T[truth] + 0.002) * random.lognormal(0, 0.15, (3000, 3))
    return y, p / p.sum(1, keepdims=True), y != truth


def test_the_noise_is_taken_out_of_the_users_probabilities(plain_model, tmp_path):
    y, p, wrong = plain_model
    result = run_audit(labels=y, probabilities=p)
    assert f1(result.labels, wrong) > 0.98 and not result.summary["warnings"]
    assert result.summary["noise_rate"] == pytest.approx(wrong.mean(), abs=0.01)

    np.save(tmp_path / "p.npy", p)
    shuffled = pd.DataFrame(p).assign(id=range(len(p))).iloc[::-1, ::-1]
    shuffled.to_csv(tmp_path / "p.csv", index=False, sep=";", decimal=",")
    for name in ("p.npy", "p.csv"):
        again = run_audit(pd.DataFrame({"label": y}), probabilities=tmp_path / name)
        pd.testing.assert_frame_equal(again.labels, result.labels)


def test_in_sample_probabilities_get_a_warning(plain_model):
    y, p, _ = plain_model
    summary = run_audit(labels=y, probabilities=0.4 * p + 0.6 * np.eye(3)[y]).summary
    assert "look in-sample" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probabilities": np.full((6, 3), 1 / 3)}, r"shape \(6, 3\), but .* 6 rows and 2 classes"),
        ({"probabilities": np.full((7, 2), 1 / 2)}, "table with empty rows"),
        ({"probabilities": np.full((6, 2), 0.4)}, "row 0 sums to 0.8"),
        ({"probabilities": np.full((6, 2), [2, -1])}, "apply a softmax"),
        ({"probabilities": pd.DataFrame({"a": [1] * 6, "c": 0})}, "'c', which is no class"),
        (
            {"verified": pd.DataFrame({"id": [9], "label": "a"})},
            "ids that arrays lacks: '9'.*numbers, from 0 to 5",
        ),
        ({"verified": pd.DataFrame({"id": [1], "label": "z"})}, "'z', which is no class"),
        ({"verified": pd.DataFrame({"id": [1, 1], "label": ["a", "b"]})}, "two labels for the id"),
        ({"verified": pd.DataFrame({"id": [1], "label": "a", "sample": "top"})}, "sample 'top'"),
        ({"verified": pd.DataFrame({"id": [1], "label": None})}, "no label filled in"),
        ({"verified": pd.DataFrame({"row": [1]})}, "needs the columns id and label"),
        ({"labels": ["a"] * 6}, "only one class"),
        ({"data": np.ones((6, 2))}, "no features that differ"),
        ({"data": pd.DataFrame({"name": list("uvwxyz")})}, "No column .* feature"),
        ({"folds": 1}, "folds must be"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(tmp_path, options, message):
    options = {"data": np.eye(6), "labels": list("ababab"), "out": tmp_path / "out"} | options
    with pytest.raises(InputError, match=message):
        run_audit(**options)
    assert not (tmp_path / "out").exists()


def test_the_command(audited, tmp_path):
    result, folder, *_ = audited

    def process(*words):
        return Process("experiments.audit", f"--dataset={folder / 't.csv'}", *words).wait()

    done = process(f"--out={shutil.copytree(folder / 'out', tmp_path / 'out')}")
    assert done.returncode == 0 and f"{result.summary['flagged']} of 600 rows" in done.stdout
    refused = process("--label_column=kind")
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1
    assert "no column kind" in refused.stderr


def test_an_audit_of_format_1_still_opens(tmp_path, monkeypatch):
    """The folder is what release 0.1.0 wrote. Never regenerate it."""
    stored = Path(__file__).parents[1] / "stored" / "audit_1"
    monkeypatch.delattr(Engine, "start")
    result = run_audit(stored / "table.csv", out=shutil.copytree(stored / "out", tmp_path / "out"))
    before = pd.read_csv(stored / "out/labels.csv")
    assert result.labels["id"][:4].tolist() == before["id"][:4].tolist()
    # That release ranked the four planted errors first too, but flagged none.
    assert {1, 2, 3} <= {*result.labels.query("flagged == 1").index} <= {0, 1, 2, 3}


def test_a_final_model_that_diverges_is_not_saved(audited, tmp_path, monkeypatch):
    _, folder, *_ = audited
    out = shutil.copytree(folder / "out", tmp_path / "out")
    monkeypatch.setattr(Rates, "of", lambda *_: Rates(*np.float32([1e38, 0, 1])))
    with pytest.raises(InputError, match="final model diverged"):
        run_audit(folder / "t.csv", out=out, save_model=True, progress=False)
    assert not (out / "model.npz").exists()
