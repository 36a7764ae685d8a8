"""Several annotators."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.core.annotators import Ballots, fit_annotators, value_of_a_vote
from noisyjax.data.labels import votes as limits
from tests.synthetic import make_blobs

CLASSES = np.array(["ant", "bee", "cat"])


@pytest.fixture(scope="module")
def wide():
    """Two careful annotators, two who guess, and one who takes every bee for a cat."""
    random = np.random.default_rng(0)
    truth = random.integers(3, size=600)

    def sloppy(share):
        return np.where(random.random(600) < share, random.integers(3, size=600), truth)

    votes = {"ann": sloppy(0.1), "bo": sloppy(0.1), "cy": sloppy(1), "di": sloppy(1)}
    votes["ed"] = np.where(truth == 1, 2, truth)
    frame = pd.DataFrame({name: CLASSES[y] for name, y in votes.items()}, dtype=object)
    frame.iloc[:50, 0] = None
    return frame.assign(id=[f"t{i:03}" for i in range(600)]), CLASSES[truth]


def long(frame):
    return frame.melt("id", var_name="annotator", value_name="label")


def test_the_consensus_beats_the_majority_and_each_annotator_is_known(wide, tmp_path):
    frame, truth = wide
    long(frame).to_csv(tmp_path / "votes.csv", sep=";", index=False)
    result = run_audit(votes=tmp_path / "votes.csv", out=tmp_path / "out", save_corrected=True)
    rows = result.labels.sort_index()
    modes = frame.drop(columns="id").mode(axis=1)
    assert np.mean(rows["consensus_label"] == truth) > 0.97 > 0.9 > np.mean(modes[0] == truth)
    assert modes.eq(rows["given_label"], axis=0).any(axis=1).all()
    tied = modes[1].notna()  # The annotators' records break a tie better than the alphabet does.
    assert np.mean((rows["given_label"] == truth)[tied]) > 0.9
    assert rows["votes"].tolist() == [4] * 50 + [5] * 550
    assert rows["flagged"].tolist() == (rows["consensus_label"] != rows["given_label"]).tolist()
    assert (
        pd.read_csv(tmp_path / "out/corrected.csv")["label"].tolist()
        == rows["consensus_label"].tolist()
    )
    assert rows.nlargest(20, "needs_vote")["confidence"].max() < rows["confidence"].median()

    people = pd.read_csv(tmp_path / "out/annotators.csv").set_index("annotator")
    for name in people.index:
        voted = frame[name].notna()
        assert people["labels"][name] == voted.sum()
        assert people["accuracy"][name] == pytest.approx(
            np.mean((frame[name] == truth)[voted]), abs=0.02
        )
    assert people["confusions"]["ed"].startswith("bee as cat")

    same = run_audit(frame, annotator_columns=[*frame.columns[:5]]).labels.sort_index()
    pd.testing.assert_frame_equal(same, rows)


def test_a_verified_row_is_certain(wide):
    verified = pd.DataFrame(
        {"id": ["t100"], "label": CLASSES[wide[1][100] != CLASSES][0], "sample": "chosen"}
    )
    row = run_audit(votes=long(wide[0]), verified=verified).labels.loc[100]
    assert (row["consensus_label"], row["confidence"]) == (verified["label"][0], 1)


def ballots(*votes):
    row, annotator, label = np.array(votes).T
    return Ballots(row, annotator, label, (row.max() + 1, annotator.max() + 1, 2))


def test_a_repeated_vote_counts_once():
    votes = [(row, who, row % 2 ^ (who == row % 7)) for row in range(40) for who in range(3)]
    once, often = (fit_annotators(ballots(*x)) for x in (votes, votes + [votes[0]] * 9))
    np.testing.assert_allclose(once.log_posterior, often.log_posterior, atol=1e-6)


def test_features_mend_rows_that_have_one_vote():
    truth = np.arange(400) % 2
    votes = ballots(*((row, row % 5, truth[row] ^ (row % 7 == 0)) for row in range(400)))
    log_p = np.log(np.where(np.eye(2)[truth], 0.95, 0.05))
    assert (fit_annotators(votes, log_p).log_posterior.argmax(1) == truth).all()


def test_a_perfect_vote_is_worth_the_entropy():
    found = value_of_a_vote(np.array([[0.5, 0.5], [1, 0]]), np.eye(2))
    assert found.tolist() == pytest.approx([1, 0])


def test_bad_votes_are_refused(wide, monkeypatch):
    frame, votes = wide[0], long(wide[0])
    for options, message in [
        ({"source": frame[1:], "votes": votes}, "votes for ids that the data frame lacks: 't000'"),
        ({"source": frame, "votes": frame}, "needs the columns id, annotator and label"),
        ({"source": frame, "votes": votes.assign(annotator=None)}, "vote with no annotator"),
        ({"source": frame, "annotator_columns": ["ann", "zed"]}, "no column zed"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(**options)
    monkeypatch.setattr(limits, "MAX_ANNOTATORS", 4)
    with pytest.raises(InputError, match="5 annotators, past the limit of 4"):
        run_audit(votes=votes)


def _ballots(truth, names=("keep", "drop")):
    """Three annotators, each of whom errs on a fifth of the rows."""
    wrong = np.random.default_rng(0).random((len(truth), 3)) < 0.2
    ids = np.repeat([f"t{n}" for n in range(len(truth))], 3)
    labels = np.array(names, object)[truth[:, None] ^ wrong].ravel()
    return pd.DataFrame({"id": ids, "annotator": ["ann", "bo", "cy"] * len(truth), "label": labels})


def _consensus(votes):
    return run_audit(votes=votes).labels.sort_index()["consensus_label"].to_numpy(object)


def test_letter_case_makes_no_new_annotator_or_row():
    clean = _ballots(np.arange(60) % 2)
    typed = clean.copy()
    typed.loc[[3, 9], "annotator"], typed.loc[[4, 20], "id"] = "Ann", ["T1", "T6"]
    assert _consensus(typed).tolist() == _consensus(clean).tolist()


def test_plus_and_minus_are_two_classes():
    assert set(_consensus(_ballots(np.arange(60) % 2, ("+", "-")))) == {"+", "-"}


def test_a_few_stray_votes_absorb_no_disagreement():
    truth = np.arange(300) % 2
    votes = _ballots(truth)
    votes.loc[[1, 302, 603], "label"] = "unsure"
    majority = votes.groupby("id", sort=False)["label"].agg(lambda x: x.mode()[0]).to_numpy()
    names, found = np.array(["keep", "drop"])[truth], _consensus(votes)
    assert "unsure" not in found and np.mean(found == names) >= np.mean(majority == names) - 0.005


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_table_of_votes_alone_gets_a_faithful_copy(tmp_path, suffix):
    truth = np.array(["cat", "dog, big"])[np.arange(40) % 2]
    frame = pd.DataFrame({"phone": [f"+44 20 88{i:02}" for i in range(40)], "ann": truth})
    frame = frame.assign(bo=truth, cy=np.where(np.arange(40) < 5, None, "cat"))
    write, read = {
        "csv": (lambda path: frame.to_csv(path, index=False, lineterminator="\r\n"), pd.read_csv),
        "jsonl": (
            lambda path: frame.to_json(path, orient="records", lines=True),
            lambda path: pd.read_json(path, lines=True),
        ),
        "parquet": (frame.to_parquet, pd.read_parquet),
        "xlsx": (
            lambda path: frame.to_excel(path, index=False),
            partial(pd.read_excel, engine="openpyxl"),
        ),
    }[suffix]
    write(path := tmp_path / f"calls.{suffix}")
    options = {"annotator_columns": ["ann", "bo", "cy"], "probabilities": np.full((40, 2), 0.5)}
    run_audit(path, save_corrected=True, out=tmp_path / "out", **options)
    copy = read(tmp_path / "out/corrected" / path.name)
    pd.testing.assert_frame_equal(copy, read(path).assign(consensus_label=truth), check_like=True)


def test_a_file_of_votes_gets_the_consensus_beside_each_vote(tmp_path):
    lines = [f"+1 {i};{who};{i % 2}" for i in range(30) for who in ("ann", "bo")]
    (tmp_path / "votes.csv").write_text("Our votes\n\nid;annotator;label\n" + "\n".join(lines))
    run_audit(votes=tmp_path / "votes.csv", save_corrected=True, out=tmp_path / "out")
    head, *rest = (tmp_path / "out/corrected/votes.csv").read_text().splitlines()[2:]
    assert (head, rest) == ("id;annotator;label;consensus_label", [f"{x};{x[-1]}" for x in lines])


def test_a_saved_model_keeps_the_rows_that_the_consensus_has_mended(monkeypatch, tmp_path):
    x, truth = make_blobs(120)
    given = np.where(np.arange(120) < 20, (truth + 1) % 3, truth)
    frame = pd.DataFrame(x).assign(label=given, ann=truth, bo=truth, cy=truth)
    trained_on = []

    def record(job, runs, **_):
        trained_on.append(runs[0].source.draw().noisy)
        raise InputError("Recorded.")

    monkeypatch.setattr("noisyjax.audit.export.final_model.fit", record)
    options = {"label_column": "label", "annotator_columns": ["ann", "bo", "cy"], "folds": 2}
    with pytest.raises(InputError, match="Recorded"):
        run_audit(frame, model="mlp", out=tmp_path, save_model=True, progress=False, **options)
    assert trained_on[0].labels.tolist() == truth.tolist()
