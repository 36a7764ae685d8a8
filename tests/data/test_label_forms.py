"""Tags and classes as other tools write them."""

import json

import numpy as np
import pandas as pd
import pytest

from noisyjax import Dataset, InputError, load_dataset, run_audit

SETS = [
    ["a"],
    ["b", "a"],
    ["c d"],
    ["a", "c d"],
    ["b"],
    ["c d", "b", "a"],
    ["a", "b"],
    ["b", "c d"],
]
LABELS = ["a", "a;b", "c d", "a;c d", "b", "a;b;c d", "a;b", "b;c d"]


def frame_of(cells, name="label"):
    return pd.DataFrame({"x": np.arange(len(cells)) % 7, name: pd.Series(cells, dtype=object)})


def task_of(data):
    """The task's name, or None if the labels are ambiguous."""
    return None if data.source.labels.is_ambiguous else data.task.name


def labels_of(data):
    return data.names(data.y).tolist()


def rewritten(data, label):
    """The first cell under another label."""
    new = pd.Series([label], dtype=object)
    return data.written_labels.changed(data.task, new, np.ones(1, bool)).iloc[0, 0]


@pytest.mark.parametrize(
    ("write", "written"),
    [
        (lambda tags: str(np.array(tags)), "['a' 'c d']"),
        (lambda tags: str([*np.array(tags)]), str([*np.array(["a", "c d"])])),
        (lambda tags: json.dumps(tags, separators=(",", ":")), '["a","c d"]'),
        (lambda tags: str(tuple(tags)), "('a', 'c d')"),
        (lambda tags: f"[{', '.join(tags)}]", "[a, c d]"),
        (lambda tags: "{" + ",".join(tags) + "}", "{a,c d}"),
        ("#".join, "a#c d"),
        (lambda tags: "#" + " #".join(tags), "#a #c d"),
        (" | ".join, "a | c d"),
        ("\n".join, "a\nc d"),
        (tuple, ("a", "c d")),
    ],
)
def test_tags_are_read_and_written_in_the_columns_form(write, written):
    data = load_dataset(frame_of([write(tags) for tags in [*SETS, ["c d", "a"]]]))
    assert (task_of(data), labels_of(data)) == ("tags", [*LABELS, "a;c d"])
    assert rewritten(data, "a;c d") == written


@pytest.mark.parametrize("mark", [" ", " / ", "+"])
def test_a_mark_that_names_may_hold_joins_tags_only_if_asked(mark):
    cells = ["16", "0", "7", "16 0", "0 16", "7 0", "0 7", "7 16 0"]
    frame = frame_of([cell.replace(" ", mark) for cell in cells])
    assert task_of(load_dataset(frame)) is None
    data = load_dataset(frame, task="tags")
    assert (data.task.tags, rewritten(data, "0;7")) == (("0", "7", "16"), f"0{mark}7")


def test_numbers_between_commas_are_tags():
    pairs = [f"{first}, {second}" for first in range(1, 9) for second in range(first + 1, 9)]
    data = load_dataset(frame_of([*pairs, *"1234", "1, 4, 7"]))
    assert (task_of(data), data.task.tags) == ("tags", tuple("12345678"))


@pytest.mark.parametrize(
    ("cells", "task"),
    [
        (["good", "very good", "bad", "very bad", "a bit good", "a bit bad"], "classes"),
        (["C", "C#", "F", "F#", "A/B", "B/A"], "classes"),
        (["[spam]", "[ham]", "[other, unclear]"], "classes"),
        (["(0, 5]", "(5, 9]"], "classes"),
        (["[0,5]", "[0,5]", "[0,5]", "(5,9]", "(9,20]"], "classes"),
        (["3", "4", "5", "3+3", "3+4", "4+3", "4+5", "5+4"], "classes"),
        (["good", "bad", "very good", "very bad", "very very good", "very very bad"], "classes"),
        (["UK", "NL", "AU", "US", "FR"] * 20 + ["UK/NL", "NL/UK", "AU/UK", "UK/AU"], "classes"),
        (["A", "B", "C", "A+B", "A+C", "B+C"], None),
    ],
)
def test_marks_within_names_make_no_tags(cells, task):
    data = load_dataset(frame_of(cells * 5))
    assert (task_of(data), set(data.classes)) == (task, set(cells))


def test_a_stray_separator_and_a_word_for_nothing_change_no_tag():
    cells = [", ".join(tags) for tags in SETS]
    data = load_dataset(frame_of([*cells, "b;a", "n/a"]))
    assert labels_of(data) == [*LABELS, "a;b", ""]
    assert "'n/a', which is read as no tags" in data.source.notes[0]
    assert "'b;a' is read as several tags" in data.source.notes[1]
    assert (rewritten(data, "a;b"), rewritten(data, "")) == ("a, b", "n/a")


def test_a_tag_may_hold_a_space_between_other_tags_names():
    tags = ["dark", "light", "red", "blue", "dark red", "dark blue", "light red", "light blue"]
    cells = [*tags, "red, dark red", "blue, red", "light blue, blue"]
    assert load_dataset(frame_of(cells), task="tags").task.tags == tuple(sorted(tags))


def test_a_tag_may_hold_a_comma_or_be_called_na():
    cells = ["food, drink"] * 9 + ["NA", "EU;food, drink", "food, drink;NA", "NA;EU", "EU"]
    assert load_dataset(frame_of(cells)).task.tags == ("EU", "NA", "food, drink")


TICKS = [[0.0, 1.0, 1.0, 0.0], [1.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [1.0, 0.0, 1.0, 0.0]] * 5
SAVERS = {
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
}


def audit_with_copy(tmp_path, frame, suffix, verified, **options):
    """The result, and the path of its copy."""
    source = tmp_path / f"t.{suffix}"
    SAVERS[suffix](frame, source)
    checked = pd.DataFrame({"id": [*verified], "label": [*verified.values()], "sample": "chosen"})
    result = run_audit(
        source, verified=checked, save_corrected=True, out=tmp_path / "out", **options
    )
    return result, tmp_path / "out/corrected" / source.name


@pytest.mark.parametrize("suffix", SAVERS)
def test_lists_of_ticks_are_tags_under_any_name(tmp_path, suffix):
    options = {"label_column": "topics", "corrections": "verified"}
    options["probabilities"] = 0.8 * np.array(TICKS) + 0.1
    _, copy = audit_with_copy(tmp_path, frame_of(TICKS, "topics"), suffix, {0: "0;3"}, **options)
    SAVERS[suffix](frame_of([[1.0, 0.0, 0.0, 1.0], *TICKS[1:]], "topics"), tmp_path / "wanted")
    if suffix == "parquet":
        assert pd.read_parquet(copy)["topics"][0].tolist() == [1, 0, 0, 1]
    else:
        assert copy.read_text().replace(" ", "") == (tmp_path / "wanted").read_text().replace(
            " ", ""
        )


@pytest.mark.parametrize(
    ("write", "written"),
    [
        (lambda ticks: np.array(ticks, bool), [True, False, False, True]),
        (lambda ticks: str(np.array(ticks)), "[1. 0. 0. 1.]"),
        (lambda ticks: str(np.array(ticks, int)), "[1 0 0 1]"),
    ],
)
def test_lists_of_ticks_in_a_frame(write, written):
    data = load_dataset(frame_of([*map(write, TICKS)], "topics"), label_column="topics")
    assert (data.task.tags, labels_of(data)[:4]) == (("0", "1", "2", "3"), ["1;2", "0", "", "0;2"])
    assert rewritten(data, "0;3") == written


def test_lists_with_one_tick_each_are_classes():
    data = load_dataset(frame_of([[0, 1, 0], [1, 0, 0], [0, 0, 1]] * 3))
    assert (task_of(data), labels_of(data)[:3]) == ("classes", ["1", "0", "2"])
    assert rewritten(data, 2) == [0, 0, 1]


PETS = ["cat", "dog"] * 50


@pytest.mark.parametrize("suffix", SAVERS)
@pytest.mark.parametrize("write", [list, ";".join], ids=["lists", "text"])
def test_odd_rows_among_classes_keep_their_cells_until_decided(tmp_path, suffix, write):
    given = [["cat", "dog"], ["dog", "cat"], ["dog"], *([pet] for pet in PETS[3:])]
    wanted = [["cat", "dog"], ["dog"], ["cat"], *given[3:]]
    options = {"probabilities": 0.998 * np.eye(2)[np.arange(100) % 2] + 0.001, "corrections": "all"}
    frame = frame_of([*map(write, given)])
    result, copy = audit_with_copy(tmp_path, frame, suffix, {1: "dog"}, **options)
    assert result.summary["task"] == "classes"
    assert any("2 in all" in note and "id 0 (" in note for note in result.summary["warnings"])
    assert result.labels.loc[0, ["suggested_label", "p_wrong"]].isna().all()
    assert result.changes("all").index.tolist() == [1, 2]
    assert result.corrected("all")["label"][2] == (
        "['cat']" if (suffix, write) == ("csv", list) else write(["cat"])
    )
    for path in (copy, tmp_path / "out/corrected.csv"):
        again = load_dataset(path, task="tags")
        assert labels_of(again) == [";".join(tags) for tags in wanted]


@pytest.mark.parametrize(
    ("others", "task"),
    [([], "classes"), ([["cat", "dog"]] * 4, None), ([[]] * 30, None), ([PETS[:2]] * 9, "tags")],
)
def test_lists_of_one_are_classes_unless_many_rows_differ(others, task):
    frame = frame_of([[pet] for pet in PETS] + others)
    assert task_of(load_dataset(frame)) == task
    assert load_dataset(frame, task="tags").task.tags == ("cat", "dog")
    assert labels_of(load_dataset(frame, task="classes")) == PETS + [None] * len(others)
    assert Dataset.from_arrays(frame[["x"]], frame["label"], task="classes").classes == (
        "cat",
        "dog",
    )


def test_a_name_that_joins_two_others_is_a_class_if_the_task_says_so():
    frame = frame_of([*PETS, "cat, dog"])
    assert "give --task=classes" in load_dataset(frame).source.notes[0]
    assert labels_of(load_dataset(frame, task="classes"))[-1] == "cat, dog"
    assert "cat, dog" in Dataset.from_arrays(frame[["x"]], frame["label"], task="classes").classes


WORDS = [["Ada", "met", "Bo"], ["Rain", "fell"], ["Go", "to", "New", "York"]] * 4


@pytest.mark.parametrize(
    "labels",
    [
        [["B-PER", "O", "B-PER"], ["O", "O"], ["O", "O", "B-LOC", "I-LOC"]],
        ["B-PER O B-PER", "O O", "O O B-LOC I-LOC"],
        [[1, 0, 1], [0, 0], [0, 0, 3, 4]],
        [["N", "V", "N"], ["N", "V"], ["V", "P", "N", "N"]],
        [[[0, 3, "PER"]], [], [[6, 14, "LOC"]]],
    ],
)
def test_token_labels_are_refused(labels):
    with pytest.raises(InputError, match="Token labels are not supported"):
        load_dataset(frame_of(labels * 4).assign(tokens=WORDS))


def test_tags_beside_a_list_as_long_are_no_token_labels():
    scores = [[0.5] * len(tags) for tags in SETS]
    assert labels_of(load_dataset(frame_of(SETS).assign(scores=scores))) == LABELS


@pytest.mark.parametrize("name", ["train.txt", "train.tsv", "train.conll", "eng.train"])
def test_a_conll_file_is_refused(tmp_path, name):
    (tmp_path / name).write_text("Ada\tB-PER\nmet\tO\nBo\tB-PER\n,\tO\n\nRain\tO\nfell\tO\n\n" * 3)
    with pytest.raises(InputError, match=r"CoNLL.*Token labels are not supported"):
        load_dataset(tmp_path / name)


def test_a_table_of_blood_groups_is_no_conll_file(tmp_path):
    (tmp_path / "t.tsv").write_text("age\tblood\n" + "31\tO\n45\tO\n27\tO\n62\tA\n\n" * 5)
    with pytest.raises(InputError, match="has no column label"):
        load_dataset(tmp_path / "t.tsv")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([None, " ", None], "Column 'grade' of the data frame is empty in every row"),
        ([[0.2, 0.8], [0.7, 0.3]], "lists of fractions"),
        ([[0, 1, 1], [1, 0, 0], [1, 1]], "2 to 3 ticks in a row"),
        (["0,1,1", "1,0,0", "1,1,0", "0,0,1"], "a list, in brackets"),
    ],
)
def test_other_columns_that_hold_no_labels_are_named(cells, message):
    with pytest.raises(InputError, match=message):
        load_dataset(frame_of(cells, "grade"), label_column="grade")


def test_only_minus_one_and_one_are_no_and_yes():
    frame = pd.DataFrame({"x": [1, 5, 2], "a": [1, -1, 1], "b": [-1, -1, 1]})
    data = load_dataset(frame, label_column="a,b")
    assert labels_of(data) == ["a", "", "a;b"] and data.labels.unknown is None
    assert rewritten(data, "b") == -1
    with pytest.raises(InputError, match="-1 may mean no, or else unknown"):
        load_dataset(frame.assign(b=[-1, None, 1]), label_column="a,b")


def test_votes_make_no_unknown_tag_wrong():
    ticks = np.random.default_rng(0).integers(0, 2, (60, 2))
    ticks[:3] = 1
    sets = [[tag for tag, tick in zip("ab", row, strict=True) if tick] for row in ticks]
    votes = pd.DataFrame({"id": range(60), "label": sets})
    votes = pd.concat(votes.assign(annotator=name) for name in "uvw")
    ticks[:3] = [[1, -1], [-1, -1], [0, -1]]
    frame = pd.DataFrame(ticks, columns=["a", "b"])
    rows = run_audit(frame, label_column="a,b", votes=votes).labels.sort_index()
    assert np.flatnonzero(rows["flagged"]).tolist() == [2]
    assert rows["suggested_label"][:3].tolist() == ["a", "", "a"]
    assert rows["confidence"].notna().all()
