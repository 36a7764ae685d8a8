"""Votes as Snorkel and Mechanical Turk write them, and columns that only look like votes."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, load_dataset, run_audit

TRUTH = np.arange(200) % 2


def from_columns(votes, labels=None, **options):
    frame = pd.DataFrame(np.array(votes).T).add_prefix("a")
    voters = [*frame]
    if labels is not None:
        frame["gold"] = labels
        options["label_column"] = "gold"
    return load_dataset(frame, annotator_columns=voters, **options)


def rules(classes, silence):
    """Two for each class. The first fires on every second row of it, and the other on a third."""
    turn = np.arange(200) // 2
    return [
        np.where((k == TRUTH) & (turn % step == 0), name, silence)
        for k, name in enumerate(classes)
        for step in (2, 3)
    ]


@pytest.mark.parametrize(
    ("classes", "silence"),
    [
        ((0, 1), -1),
        ((0.0, 1.0), -1.0),
        ((-1, 1), 0),
        ((2, 3), -1),
        (("0", "1"), "\N{MINUS SIGN}1"),
        (("ham", "spam"), "ABSTAIN"),
    ],
)
def test_a_rule_abstains_with_its_mark(classes, silence):
    data = from_columns(rules(classes, silence))
    turn = np.arange(200) // 2
    assert data.y.tolist() == np.where((turn % 2 == 0) | (turn % 3 == 0), TRUTH, -1).tolist()
    assert len(data.classes) == 2 and "taken to abstain" in " ".join(data.source.notes)


def test_minus_one_that_may_abstain_is_asked_about_unless_the_labels_tell():
    random = np.random.default_rng(0)
    votes = [np.where(random.random(200) < 0.4, -1, TRUTH) for _ in range(4)]
    with pytest.raises(InputError, match="-1 may be a class or may abstain"):
        from_columns(votes)
    assert from_columns(votes, task="classes").classes == ("-1", "0", "1")
    assert from_columns(votes, TRUTH).source.labels.votes.classes == ("0", "1")


@pytest.mark.parametrize("scale", [(-1, 1), (-1, 0, 1), (-2, -1, 0, 1, 2), (0, 1), (1, 2, 3, 4, 5)])
def test_peoples_votes_on_a_scale_are_classes(scale):
    random = np.random.default_rng(0)
    truth = random.choice(scale, 200)
    votes = [np.where(random.random(200) < 0.4, random.choice(scale, 200), truth) for _ in "abc"]
    assert from_columns(votes).classes == tuple(map(str, scale))


@pytest.mark.parametrize(
    ("shares", "people", "accuracy"),
    [
        ({1: 0.96, 0: 0.04}, 8, 0.85),
        ({101: 0.4, 102: 0.3, 103: 0.3}, 8, 0.85),
        ({0: 0.95, 1: 0.025, 2: 0.025}, 150, 0.85),
        (dict.fromkeys(range(10), 0.1), 3, 0.25),
    ],
    ids=["one common class", "codes", "two rare classes", "a weak crowd"],
)
def test_a_crowd_is_taken_neither_for_counts_nor_for_rules(shares, people, accuracy):
    random = np.random.default_rng(1)
    truth, *guesses = random.choice([*shares], (people + 1, 1500), p=[*shares.values()])
    votes = np.where(random.random((people, 1500)) < accuracy, truth, guesses)
    is_asked = random.random(votes.shape).argsort(0) < 3
    data = from_columns(np.where(is_asked, votes, np.nan))
    assert set(data.classes) == set(map(str, shares))


@pytest.mark.parametrize("totals", ["Total,,12", "Total,2,12", ",Count:,12", "Grand Total,,"])
def test_a_row_of_totals_is_no_vote(tmp_path, totals):
    rows = [f"{word},{who},{len(word) % 2}" for word in ("a", "be", "max") for who in "AB"]
    (tmp_path / "votes.csv").write_text("\n".join(["id,annotator,label", *rows, totals]))
    result = run_audit(votes=tmp_path / "votes.csv", out=tmp_path / "out", save_corrected=True)
    assert sorted(result.labels["id"]) == ["a", "be", "max"]
    assert "row 7 under the header (totals)" in " ".join(result.summary["warnings"])
    copy = (tmp_path / "out/corrected/votes.csv").read_text().splitlines()
    assert copy[-2:] == ["max,B,1,1", f"{totals},"]


def test_a_row_of_totals_under_annotators_columns_is_left_out():
    votes = ["yes", "no", "no", "3"]
    frame = pd.DataFrame({"id": ["a", "b", "c", "Total"], "ann": votes, "bo": votes})
    data = load_dataset(frame, annotator_columns=["ann", "bo"])
    assert (data.classes, len(data.y)) == (("no", "yes"), 3)


@pytest.mark.parametrize("has_labels", [False, True])
def test_a_vote_for_two_classes_is_missing_unless_the_task_says_otherwise(has_labels):
    pets = np.array(["cat", "dog"])[TRUTH].tolist()
    votes = [pets, ["cat;dog", *pets[1:]]]
    labels = pets if has_labels else None
    data = from_columns(votes, labels)
    assert data.classes == ("cat", "dog") and "a1 on id 0" in " ".join(data.source.notes)
    assert "cat;dog" in from_columns(votes, labels, task="classes").classes


def counts(totals):
    random = np.random.default_rng(0)
    shares = 0.1 + 0.7 * np.eye(3)[np.arange(200) % 3]
    return random.multinomial(totals, shares).T


@pytest.mark.parametrize(
    "columns",
    [
        counts(10),
        counts(1),
        counts(3 + np.arange(200) % 20),
        np.where(counts(5) == 0, np.nan, counts(5)),
        (counts(3) / 3).round(2),
    ],
    ids=["ten votes", "one-hot", "totals vary", "blank zeros", "shares"],
)
def test_counts_by_class_are_no_annotators(columns):
    with pytest.raises(InputError, match="look like counts of votes"):
        from_columns(columns, task="classes")


def batch(folder, answer_columns, answer, short_rows=False):
    """Three workers answer six HITs rightly, but for one assignment that was rejected."""
    header = ["HITId", "HITTypeId", "WorkerId", "AssignmentStatus", "Input.key", *answer_columns]
    with (folder / "batch.csv").open("w", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow([*header, "Approve", "Reject"])
        for hit in range(6):
            for worker in "ABC":
                status = "Rejected" if (hit, worker) == (0, "A") else "Approved"
                row = [
                    f"H{hit}",
                    "T",
                    worker,
                    status,
                    f"k{5 - hit}",
                    *answer(["no", "yes"][hit % 2]),
                ]
                writer.writerow(row if short_rows else [*row, "", ""])
    return folder / "batch.csv"


@pytest.mark.parametrize(
    ("columns", "answer"),
    [
        (["Answer.spam.label", "Answer.comments"], lambda x: [x, "thanks"]),
        (["Answer.spam.no", "Answer.spam.yes"], lambda x: [x == "no", x == "yes"]),
        (["Answer.no.on", "Answer.yes.on"], lambda x: [x == "no", x == "yes"]),
        (["Answer.taskAnswers"], lambda x: [json.dumps([{"spam": {"label": x}}])]),
    ],
)
def test_a_batch_finds_its_rows_by_its_input(tmp_path, columns, answer):
    items = pd.DataFrame({"id": [f"k{k}" for k in range(6)], "x": [1, 2, 4, 1, 2, 4]})
    data = load_dataset(items, votes=batch(tmp_path, columns, answer))
    assert (
        data.names(data.y).tolist() == ["yes", "no"] * 3
        and len(data.source.labels.votes.label) == 17
    )
    assert "1 assignments were rejected" in " ".join(data.source.notes)


def test_a_batch_with_two_questions_is_asked_about(tmp_path):
    path = batch(tmp_path, ["Answer.spam", "Answer.rude"], lambda x: [x, "no"])
    with pytest.raises(InputError, match=r"Answer\.spam, Answer\.rude.*called label"):
        run_audit(votes=path)


def test_a_batch_whose_rows_lack_two_cells_gets_its_consensus(tmp_path):
    path = batch(tmp_path, ["Answer.spam"], lambda x: [x], short_rows=True)
    run_audit(votes=path, out=tmp_path / "out", save_corrected=True, progress=False)
    copy = pd.read_csv(tmp_path / "out/corrected/batch.csv")
    assert copy["consensus_label"].equals(copy["Answer.spam"]) and copy["Approve"].isna().all()
