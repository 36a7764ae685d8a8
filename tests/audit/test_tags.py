"""Several tags to a row."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from noisyjax import Dataset, InputError, fit, load_dataset, load_model, run_audit
from tests.synthetic import TAGS, make_tags

X, TRUTH, GIVEN = make_tags()
WRONG, P = (TRUTH != GIVEN).any(1), 0.998 * TRUTH + 0.001


def joined(ticks, separator=";"):
    return [separator.join(TAGS[row]) for row in ticks]


def check(result):
    rows = result.labels.sort_index()
    assert result.summary["task"] == "tags"
    assert np.sum((rows["flagged"] == 1) != WRONG) <= 3
    assert np.mean(rows["suggested_label"] == joined(TRUTH)) >= 0.99
    assert result.summary["noise_rate"] == pytest.approx(WRONG.mean(), abs=0.02)


@pytest.mark.parametrize("model", [None, LogisticRegression()], ids=["default", "own"])
def test_dropped_and_added_tags_are_found(model):
    frame = pd.DataFrame(X).assign(label=joined(GIVEN))
    result = run_audit(frame, model=model, folds=3, progress=False)
    check(result)
    changes = result.changes("all")
    assert len(changes) > WRONG.sum() / 2
    assert np.sum(changes["label"] != joined(TRUTH[changes.index])) <= 3


def test_right_tags_are_left_alone():
    summary = run_audit(labels=joined(TRUTH), probabilities=P).summary
    assert (summary["flagged"], summary["changes"]["model"]) == (0, 0)
    assert [entry["rows"] for entry in summary["classes"]] == TRUTH.sum(0).tolist()


def test_a_rows_other_tags_are_evidence():
    """The features say nothing of the last tag, which always goes with the first."""
    truth = np.column_stack([TRUTH[:, :2], TRUTH[:, 0]])
    given, p = truth.copy(), np.column_stack([P[:, :2], np.full(len(P), 0.5)])
    given[:20, 2] ^= True
    rows = run_audit(labels=given, probabilities=p).labels
    assert sorted(rows.index[:20]) == [*range(20)]


FORMS = {
    "semicolons": lambda ticks: {"label": [x or None for x in joined(ticks)]},
    "commas": lambda ticks: {"label": [x or None for x in joined(ticks, ", ")]},
    "bars": lambda ticks: {"label": [x or None for x in joined(ticks, "|")]},
    "lists": lambda ticks: {"label": [TAGS[row].tolist() for row in ticks]},
    "columns": lambda ticks: dict(zip(TAGS.tolist(), ticks.T + 0, strict=True)),
    "booleans": lambda ticks: dict(zip(TAGS.tolist(), ticks.T, strict=True)),
}
WRITERS = {
    "csv": (lambda frame, path: frame.to_csv(path, index=False), pd.read_csv),
    "jsonl": (
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True),
    ),
    "parquet": (lambda frame, path: frame.to_parquet(path), pd.read_parquet),
    "xlsx": (
        lambda frame, path: frame.to_excel(path, index=False),
        partial(pd.read_excel, engine="openpyxl"),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_labels_come_back_in_the_form_that_they_came_in(form):
    given, truth = (pd.DataFrame(FORMS[form](ticks)) for ticks in (GIVEN, TRUTH))
    result = run_audit(given.assign(x=X[:, 0]), label_column=[*given], probabilities=P)
    check(result)
    pd.testing.assert_frame_equal(result.corrected("all").drop(columns="id"), truth)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("form", ["commas", "lists", "booleans"])
def test_a_copy_differs_only_in_its_tags(tmp_path, form, suffix):
    write, read = WRITERS[suffix]
    for name, ticks in (("given", GIVEN), ("truth", TRUTH)):
        labels = pd.DataFrame(FORMS[form](ticks))
        write(labels.assign(x=X[:, 0]), tmp_path / f"{name}.{suffix}")
    options = {"probabilities": P, "save_corrected": True, "corrections": "all"}
    source, out = tmp_path / f"given.{suffix}", tmp_path / "out"
    run_audit(source, label_column=",".join(labels), out=out, **options)
    copy = read(out / "corrected" / source.name)
    pd.testing.assert_frame_equal(copy, read(tmp_path / f"truth.{suffix}"))
    again = load_dataset(out / "corrected.csv", label_column=[*labels])
    assert again.names(again.y).tolist() == joined(TRUTH)


def test_arrays_and_lists_of_numbers_are_tags_too(tmp_path):
    np.savez(tmp_path / "t.npz", x=X, y=GIVEN.astype(np.uint8))
    options = {"probabilities": P, "corrections": "all", "save_corrected": True}
    run_audit(tmp_path / "t.npz", out=tmp_path / "out", **options)
    copy = np.load(tmp_path / "out/corrected/t.npz")["y"]
    assert copy.dtype == np.uint8 and (copy == TRUTH).all()
    given, truth = ([np.flatnonzero(row).tolist() for row in ticks] for ticks in (GIVEN, TRUTH))
    assert run_audit(labels=given, probabilities=P).corrected("all")["label"].tolist() == truth


def test_verified_sets_may_be_new_and_spelled_in_any_order(tmp_path):
    verified = pd.DataFrame({"id": [0, 1], "label": ["UI, auth", "(no tags)"], "sample": "chosen"})
    options = {"labels": joined(GIVEN), "probabilities": P, "out": tmp_path}
    run_audit(verified=verified, **options)
    rows = run_audit(**options).labels.loc[[0, 1]]  # The folder has kept them.
    assert rows["suggested_label"].tolist() == ["auth;ui", ""] and rows["verified"].all()
    with pytest.raises(InputError, match="'bugs', which is no class of: auth, bug, ui"):
        run_audit(verified=verified.assign(label="bugs"), **options)


def test_votes_on_tags_are_weighed_by_each_annotators_record():
    random = np.random.default_rng(0)
    slips = {"ann": 0.02, "bo": 0.05, "cy": 0.4, "di": 0.4, "ed": 0.1}
    cast = {who: TRUTH ^ (random.random(TRUTH.shape) < rate) for who, rate in slips.items()}
    frame = pd.DataFrame({who: FORMS["lists"](ticks)["label"] for who, ticks in cast.items()})
    result = run_audit(frame, annotator_columns=[*slips])
    rows, majority = result.labels.sort_index(), sum(cast.values()) >= 3
    assert rows["given_label"].tolist() == joined(majority) and (rows["votes"] == 5).all()
    right = np.mean(rows["consensus_label"] == joined(TRUTH))
    assert right > 0.96 > 0.93 > np.mean((majority == TRUTH).all(1))
    for who, accuracy in result.annotators.set_index("annotator")["accuracy"].items():
        assert accuracy == pytest.approx(np.mean((cast[who] == TRUTH).all(1)), abs=0.04)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["a", "b", "a;b", "b;a"], "tags"),
        (["['a']", "['a', 'b']", "[]"], "tags"),
        (["cat", "dog, big"], "classes"),
        (["cancer, lung", "cancer, skin", "healthy"], "classes"),
        (["cancer", "cancer, skin", "healthy"], None),
        (["1,5", "1", "2", "2,5", "5"], "classes"),
        ([*range(100)], "classes"),
        ([*range(101, 5000, 97)], None),
        (np.random.default_rng(0).normal(50, 12, 600).round().tolist(), "number"),
        (np.random.default_rng(0).geometric(0.15, 3000).tolist(), None),
        ([k / 7 for k in range(30)], "number"),
    ],
    ids=range(11),
)
def test_the_task_follows_from_the_labels_or_is_asked_for(labels, task):
    labels = labels * (1 if len(labels) > 100 else 10)
    frame = pd.DataFrame({"x": np.arange(len(labels)) % 7, "label": labels})
    data = load_dataset(frame)
    assert (None if data.source.labels.is_ambiguous else data.task.name) == task
    if task is None:
        with pytest.raises(InputError, match="--task"):
            run_audit(frame)


def test_only_the_audit_takes_tags():
    with pytest.raises(InputError, match=r"hold tags.*--task=classes"):
        fit((X, joined(GIVEN)))
    assert len(Dataset.from_arrays(X, joined(GIVEN), task="classes").classes) == 7


def annotation(who, choices, **more):
    result = {"from_name": "topic", "to_name": "text", "type": "choices"}
    return {"completed_by": who, "result": [result | {"value": {"choices": choices}}], **more}


def audited_export(tmp_path, annotations, **options):
    tasks = [
        {"id": 7 + row, "data": {"x": float(X[row, 0])}, "annotations": some, "predictions": [row]}
        for row, some in enumerate(annotations)
    ]
    (tmp_path / "project.json").write_text(json.dumps(tasks))
    options |= {"out": tmp_path / "out", "save_corrected": True, "corrections": "all"}
    result = run_audit(tmp_path / "project.json", **options)
    return result, tasks, json.loads((tmp_path / "out/corrected/project.json").read_text())


def test_an_export_of_label_studio_comes_back_with_its_choices_mended(tmp_path):
    skipped = annotation(2, ["ui"], was_cancelled=True)
    made = [[skipped, annotation(1, TAGS[row].tolist())] for row in GIVEN]
    result, tasks, copy = audited_export(tmp_path, made, probabilities=P)
    check(result)
    for task, new, row in zip(tasks, copy, TRUTH, strict=True):
        mended = annotation(1, TAGS[row].tolist())
        if not row.any() and WRONG[task["id"] - 7]:
            mended["result"] = []  # As Label Studio stores an answer with nothing ticked.
        assert new == task | {"annotations": [skipped, mended], "predictions": []}


def test_several_annotations_are_votes_and_get_their_consensus(tmp_path):
    truth = np.where(TRUTH[:, 0], "yes", "no").tolist()
    made = [[annotation(1, [y]), annotation({"id": 2}, [y]), annotation(3, ["no"])] for y in truth]
    p = np.full((len(truth), 2), 0.5)
    result, tasks, copy = audited_export(tmp_path, made, probabilities=p)
    assert result.annotators["annotator"].tolist()[0] == "3"
    for task, new, label in zip(tasks, copy, truth, strict=True):
        *votes, added = new["annotations"]
        assert votes == task["annotations"] and added["ground_truth"]
        assert added["result"][0].pop("id").startswith("noisyjax-")
        assert added["result"] == annotation(0, [label])["result"] and "completed_by" not in added


def test_other_json_is_refused_by_its_cause(tmp_path):
    (tmp_path / "t.json").write_text('[{"x": 1, "label": "a"}]')
    with pytest.raises(InputError, match="no JSON export of Label Studio"):
        load_dataset(tmp_path / "t.json")


def test_tags_in_an_array_get_a_corrected_table(tmp_path):
    truth = np.random.default_rng(0).integers(2, size=(100, 3))
    given = truth.copy()
    given[:5, 0] = 1 - given[:5, 0]
    run_audit(
        labels=given,
        probabilities=0.98 * truth + 0.01,
        corrections="all",
        save_corrected=True,
        out=tmp_path,
    )
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "corrected.csv").iloc[:, 1:], truth)


def test_tags_that_were_swapped_for_one_another_are_found_and_swapped_back():
    """Each row has one colour, and the model has learned that a fifth have another."""
    random = np.random.default_rng(0)
    colour = random.integers(3, size=400)
    is_swapped = np.arange(400) % 5 == 0
    given = (colour + is_swapped * random.integers(1, 3, 400)) % 3
    size = TRUTH[:, :1]
    p = np.column_stack([0.7 * np.eye(3)[colour] + 0.1, 0.96 * size + 0.02])
    labels = np.column_stack([np.eye(3)[given], size]).astype(int)
    result = run_audit(labels=labels, probabilities=p, task="tags")
    assert (result.labels.sort_index()["flagged"] == is_swapped).all()
    assert (result.corrected("all").iloc[:, 1:4].to_numpy() == np.eye(3)[colour]).all()


def test_a_swap_that_breaks_up_tags_which_go_together_is_found_from_weak_predictions():
    """Twelve tags come in six pairs. A row has two pairs, of which the model is far from sure."""
    random = np.random.default_rng(0)
    has_pair = random.permuted(np.tile(np.arange(6) < 2, (400, 1)), axis=1)
    truth = has_pair.repeat(2, axis=1)
    given = truth.copy()
    for row in range(40):
        dropped = random.choice(np.flatnonzero(truth[row]))
        added = random.choice(np.flatnonzero(~truth[row]))
        given[row, [dropped, added]] = False, True
    by_pair = 0.15 + 0.15 * has_pair + 0.3 * random.random(has_pair.shape)
    result = run_audit(labels=given.astype(int), probabilities=by_pair.repeat(2, axis=1))
    rows = result.labels.sort_index()
    assert np.flatnonzero(rows["flagged"]).tolist() == [*range(40)]
    # The swap back is one of two that would make pairs again, and the model tells which.
    corrected = result.corrected("all").iloc[:, 1:].to_numpy()
    assert np.sum((corrected == truth).all(axis=1)[:40]) >= 20


def test_a_saved_model_predicts_tags(tmp_path):
    frame = pd.DataFrame(X).assign(label=joined(GIVEN))
    run_audit(frame, folds=3, progress=False, out=tmp_path, save_model=True)
    model = load_model(tmp_path / "model.npz")
    new = pd.DataFrame([[8, 0, 8], [0, 0, 0], [0, 8, 0]])
    assert model.classes == tuple(TAGS) and model.predict(new).tolist() == [
        "auth;ui",
        "(no tags)",
        "bug",
    ]
    p = model.predict_proba(new)
    expected = p[0, 0] * (1 - p[0, 1]) * p[0, 2]
    assert model.predictions(new)["probability"][0] == pytest.approx(expected, rel=1e-5)
