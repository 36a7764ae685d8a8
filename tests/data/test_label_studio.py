"""Exports of Label Studio, and the copies that go back to it."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.data.formats.label_studio.relabel import add_consensus, copy_label_studio


def result(value, kind="choices", name="pet", subject="text", **region):
    return {"from_name": name, "to_name": subject, "type": kind, "value": {kind: value, **region}}


def annotation(who, *choices, **more):
    return {"completed_by": who, "result": [result(list(choices))], "ground_truth": False, **more}


def export(folder, annotations, data=None):
    data = data or [{"x": row % 3} for row in range(len(annotations))]
    tasks = [
        {"id": 10 + row, "data": data[row], "annotations": some}
        for row, some in enumerate(annotations)
    ]
    path = folder / "project.json"
    path.write_text(json.dumps(tasks))
    return path


def labels(data):
    return data.names(data.y).tolist()


def notes(data):
    return " ".join(data.source.notes)


def marked_answers(path):
    """For each task, the choices of its ground truths."""
    return [
        [x["result"][0]["value"]["choices"] for x in task["annotations"] if x["ground_truth"]]
        for task in json.loads(path.read_text())
    ]


def through_label_studio(path):
    """As an import and an export leave it: of an annotation, only the results stay whole."""
    tasks = json.loads(path.read_text())
    for task in tasks:
        for each in task["annotations"]:
            each.setdefault("completed_by", 1)
            each.setdefault("lead_time", None)
    path.write_text(json.dumps(tasks))


CHECKED = annotation(1, "cat", ground_truth=True, lead_time=4.2)
OUTVOTED = [
    [CHECKED, annotation(2, "Dog"), annotation(3, "Dog")],
    [annotation(1, "Cat"), annotation(2, "Cat"), annotation(3, "Dog")],
]


@pytest.mark.parametrize(
    ("truth", "others", "task", "label"),
    [
        (result(["cat"]), [result(["Cat"]), result(["Cat"]), result(["Dog"])], None, "Cat"),
        (result(["b", "a"]), [result(["a"]), result(["c", "b"])], "tags", "a;b"),
        (result(2.0, "number"), [result(2.5, "number"), result(7, "number")], "number", "2"),
    ],
)
def test_a_ground_truth_is_spelled_as_the_labels_are(tmp_path, truth, others, task, label):
    made = [[annotation(1, result=[other])] for other in others]
    made.append([annotation(1, result=[truth], ground_truth=True, lead_time=3.5)])
    data = load_dataset(export(tmp_path, made), task=task)
    assert data.source.labels.ground_truth == {len(others): label}


def test_an_outvoted_ground_truth_is_kept_and_stays_the_only_one(tmp_path):
    path = export(tmp_path, OUTVOTED)
    data = load_dataset(path)
    assert labels(data) == ["Dog", "Cat"] and data.source.labels.ground_truth == {0: "Cat"}
    add_consensus(path, tmp_path / "copy.json", [], {0: "Cat", 1: "Cat"})
    assert marked_answers(tmp_path / "copy.json") == [[["cat"]], [["Cat"]]]
    add_consensus(path, tmp_path / "copy.json", [], {0: "Dog"})  # A later review decided so.
    assert marked_answers(tmp_path / "copy.json") == [[["Dog"]], []]


def test_the_audit_takes_a_ground_truth_as_a_verified_row(tmp_path):
    result = run_audit(export(tmp_path, OUTVOTED), probabilities=[[0.5, 0.5]] * 2)
    assert result.labels.sort_index()["verified"].tolist() == [1, 0]
    assert result.corrected("verified")["label"].tolist() == ["Cat", "Cat"]


def test_our_consensus_is_no_vote_and_no_check_until_a_person_changes_it(tmp_path):
    copy = tmp_path / "copy.json"
    add_consensus(export(tmp_path, OUTVOTED), copy, [], {0: "Cat", 1: "Cat"})
    for _ in range(2):
        data = load_dataset(copy)
        assert (
            data.source.labels.ground_truth == {0: "Cat"}
            and len(data.source.labels.votes.label) == 6
        )
        through_label_studio(copy)
    add_consensus(copy, copy, [], {1: "Dog"})
    tasks = json.loads(copy.read_text())
    assert len(tasks[1]["annotations"]) == 4 and marked_answers(copy)[1] == [["Dog"]]

    tasks[1]["annotations"][3] |= {"completed_by": 4, "lead_time": 2.0}
    tasks[1]["annotations"][3]["result"][0]["value"]["choices"] = ["Cat"]
    copy.write_text(json.dumps(tasks))
    assert load_dataset(copy).source.labels.ground_truth == {0: "Cat", 1: "Cat"}


def test_the_unmarked_consensus_of_an_older_copy_is_no_check(tmp_path):
    older = {"result": [result(["Dog"])], "was_cancelled": False, "ground_truth": True}
    path = export(tmp_path, [OUTVOTED[0], [*OUTVOTED[1], older]])
    assert len(load_dataset(path).source.labels.votes.label) == 6
    through_label_studio(path)
    assert 1 not in load_dataset(path).source.labels.ground_truth


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ([annotation(1, "a", ground_truth=True)], True, "Every annotation is marked"),
        ([annotation(1, "a", ground_truth=True, lead_time=None)], False, "was imported"),
        ([annotation(k, x, ground_truth=True) for k, x in enumerate("ab")], False, "disagree"),
    ],
)
def test_a_mark_that_shows_no_check_is_named(tmp_path, first, second, said):
    data = load_dataset(export(tmp_path, [first, [annotation(1, "b", ground_truth=second)]]))
    assert not data.source.labels.ground_truth and said in notes(data)


def test_one_users_annotations_of_a_task_are_each_a_vote(tmp_path):
    made = [[annotation(1, pet) for pet in pets] for pets in ("aab", "bba")]
    data = load_dataset(export(tmp_path, made))
    assert labels(data) == ["a", "b"] and data.source.labels.votes.annotators == (
        "1",
        "1 (2)",
        "1 (3)",
    )
    assert "2 tasks have several annotations by one user" in notes(data)


@pytest.mark.parametrize("kind", ["choices", "taxonomy"])
def test_a_nested_choice_is_one_class_and_goes_back_as_a_path(tmp_path, kind):
    paths = [["Animal", "Cat"], ["Animal", "Dog"], ["Plant"]]
    path = export(tmp_path, [[annotation(1, result=[result([x], kind)])] for x in paths])
    assert labels(load_dataset(path)) == ["Animal / Cat", "Animal / Dog", "Plant"]
    copy_label_studio(path, path, "label", {0: 2, 2: 1})
    results = [task["annotations"][0]["result"] for task in json.loads(path.read_text())]
    assert results == [[result([paths[k]], kind)] for k in (2, 1, 1)]


def test_nested_choices_that_read_alike_are_refused(tmp_path):
    paths = [["a / b", "c"], ["a", "b / c"]]
    tasks = [[{"completed_by": 1, "result": [result([path], "taxonomy")]}] for path in paths]
    with pytest.raises(InputError, match="read alike"):
        load_dataset(export(tmp_path, tasks))


def test_a_label_among_the_data_is_corrected_there(tmp_path):
    made = [[annotation(1, "yes")], [annotation(1, "no")]]
    path = export(tmp_path, made, [{"x": k, "meta": {"team": x}} for k, x in enumerate("ab")])
    copy_label_studio(path, path, "meta.team", {0: 1})
    tasks = json.loads(path.read_text())
    assert tasks[0]["data"]["meta"] == {"team": "b"} and tasks[0]["annotations"] == made[0]


SURE = result(4, "rating", "sure")


@pytest.mark.parametrize(
    ("results", "said"),
    [
        ([result(["a"], start=0, end=3)], r"pet \(choices\) for each region"),
        ([result(2, "rating", x=1, y=1)], r"pet \(rating\) for each region"),
        ([result(["a"]) | {"item_index": 0}], "perItem"),
        ([result([["a", "b"]], "taxonomy"), SURE], r"pet \(taxonomy\), sure \(rating\)"),
        ([result(["a"], "labels", start=0, end=3), SURE], r"pet \(labels\), a kind that"),
        ([result(["a"], "rectanglelabels")], r"no annotation of.*pet \(rectanglelabels\)"),
    ],
)
def test_an_answer_that_is_not_the_tasks_label_is_refused_by_its_kind(tmp_path, results, said):
    with pytest.raises(InputError, match=said):
        load_dataset(export(tmp_path, [[annotation(1, result=results)]]))


def image_project(folder, addresses, files):
    for shade, name in enumerate(files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8), 10 * shade, np.uint8)).save(folder / name)
    answers = [result(["ab"[row % 2]], subject="img") for row in range(len(addresses))]
    made = [[annotation(1, result=[answer])] for answer in answers]
    return export(folder, made, [{"image": address} for address in addresses])


def test_each_form_of_address_finds_its_file(tmp_path):
    files = {
        "https://a.blob.core.windows.net/c/0.png?sv=2021&sig=x%2Fy": "images/0.png",
        "/data/upload/3/8f2a11bc-1.png": "images/1.png",
        "/data/local-files/?d=dir%5C2.png": "dir/2.png",
        "s3://bucket/cats/3.png": "images/cats/3.png",
        "s3://bucket/dogs/3.png": "images/dogs/3.png",
        "/tasks/1/resolve/?fileuri=czM6Ly9iLzUucG5n": "5.png",
    }
    path = image_project(tmp_path, [*files], files.values())
    data = load_dataset(path, encoder="none", progress=False)
    assert data.source.images.photos.tolist() == [tmp_path / name for name in files.values()]


@pytest.mark.parametrize(
    "addresses",
    [
        ["s3://b/cats/1.png", "s3://b/dogs/1.png"],
        ["/data/upload/3/8f2a11bc-1.png", "/data/upload/3/00aa11bb-1.png"],
    ],
)
def test_two_addresses_do_not_share_a_file(tmp_path, addresses):
    with pytest.raises(InputError, match=r"1\.png may be either"):
        load_dataset(image_project(tmp_path, addresses, ["images/1.png"]), encoder="none")


def test_missing_images_are_asked_for_but_an_avatar_is_not(tmp_path):
    with pytest.raises(InputError, match="does not fetch"):
        load_dataset(image_project(tmp_path, ["s3://b/1.png", "s3://b/2.png"], []))
    made = [[annotation(1, "ab"[row % 2])] for row in range(30)]
    for field in ("text", "body"):
        cells = [
            {"avatar": f"s3://b/{row % 2}.png", field: f"the parcel came after {row} days or so"}
            for row in range(30)
        ]
        data = load_dataset(export(tmp_path, made, cells), encoder="none", progress=False)
        roles = {column.name: column.role for column in data.columns}
        assert roles["avatar"] == "ignored" and roles[field] == "text" and "avatar" in notes(data)


def test_single_choices_are_classes_whatever_their_names_hold(tmp_path):
    names = ["red", "blue", "red, blue", "blue, red"] * 5
    for users in ([1], [1, 2]):
        made = [[annotation(user, name) for user in users] for name in names]
        data = load_dataset(export(tmp_path, made))
        assert data.task.name == "classes" and labels(data) == names


def test_one_task_with_two_choices_leaves_the_others_classes(tmp_path):
    made = [[annotation(1, "cat", "dog")], *([annotation(1, x)] for x in ["cat", "dog"] * 30)]
    path = export(tmp_path, made)
    assert labels(load_dataset(path, task="classes")) == [None] + ["cat", "dog"] * 30
    verified = pd.DataFrame({"id": [11], "label": "dog", "sample": "chosen"})
    options = {"verified": verified, "corrections": "verified", "save_corrected": True}
    run_audit(path, probabilities=np.full((61, 2), 0.5), out=tmp_path / "out", **options)
    copy = json.loads((tmp_path / "out/corrected/project.json").read_text())
    assert [task["annotations"] for task in copy] == [made[0], made[2], *made[2:]]


def test_one_vote_for_two_choices_is_named_and_left_out(tmp_path):
    made = [[annotation(1, x), annotation(2, x)] for x in ["cat", "dog"] * 20]
    made[3][1] = annotation(2, "cat", "dog")
    data = load_dataset(export(tmp_path, made))
    assert labels(data) == ["cat", "dog"] * 20 and len(data.source.labels.votes.label) == 79
    assert len(data.source.notes) == 1 and "2 on id 13" in notes(data)
