"""Rows that hold nothing but votes must still be told apart."""

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.review.fingerprints import Fingerprints

ANNOTATORS = ["ann", "bo", "cy"]


@pytest.fixture
def votes():
    """No other row has the first vote of row 7, or that of row 8."""
    labels = np.array(["cat", "dog"] * 20, object)
    table = pd.DataFrame(dict.fromkeys(ANNOTATORS, labels))
    table.loc[[7, 8], "ann"] = None
    return table


def test_rows_with_rare_first_votes_have_fingerprints_of_their_own(votes):
    data = load_dataset(votes, annotator_columns=ANNOTATORS)
    assert len(set(Fingerprints(data).as_text())) == 40


def test_decisions_on_a_table_that_was_sorted_since_are_refused(votes):
    fingerprints = Fingerprints(load_dataset(votes, annotator_columns=ANNOTATORS)).as_text()
    verified = pd.DataFrame({"id": range(40), "label": votes["bo"], "fingerprint": fingerprints})
    in_reverse = votes.iloc[::-1].reset_index(drop=True)
    with pytest.raises(InputError, match="in another order"):
        run_audit(in_reverse, annotator_columns=ANNOTATORS, verified=verified)


@pytest.mark.parametrize("added_rows", [0, 1])
def test_a_single_decision_on_a_sorted_table_is_refused_too(votes, added_rows):
    options = {"annotator_columns": ANNOTATORS, "progress": False}
    verified = run_audit(votes, **options).next_rows(1).assign(label="cat")
    added = votes.iloc[[7] * added_rows].assign(bo=None)  # Its first vote is like no other row's.
    shifted = pd.concat([votes.iloc[9:], votes.iloc[:9], added], ignore_index=True)
    with pytest.raises(InputError, match="in another order"):
        run_audit(shifted, verified=verified, **options)


def test_a_line_with_the_blank_fingerprint_goes_by_its_id(votes):
    """Release 0.3.0 gave that one to both rare rows."""
    blank = Fingerprints(load_dataset(votes, annotator_columns=ANNOTATORS)).blank
    verified = pd.DataFrame({"id": [8], "label": ["dog"], "fingerprint": [blank]})
    result = run_audit(votes, annotator_columns=ANNOTATORS, verified=verified, progress=False)
    p_wrong = result.labels.set_index("id")["p_wrong"]
    assert p_wrong.index[p_wrong == 1].tolist() == [8]


def test_a_folder_takes_more_votes_and_rows_but_no_rows_that_have_moved(votes, tmp_path):
    options = {"annotator_columns": ANNOTATORS, "out": tmp_path, "progress": False}
    votes = pd.concat([votes] * 5, ignore_index=True)
    run_audit(votes, verified=pd.DataFrame({"id": [100], "label": ["dog"]}), **options)

    with pytest.raises(InputError, match="other data"):
        run_audit(pd.concat([votes[1:], votes[:1]], ignore_index=True), **options)

    grown = pd.concat([votes, votes[:21]], ignore_index=True)
    grown.loc[7, "ann"] = "dog"
    labels = run_audit(grown, **options).labels
    assert labels.query("verified == 1")["id"].tolist() == [100]


@pytest.mark.parametrize("columns", [ANNOTATORS, ["bo"]], ids=["votes", "labels"])
def test_a_folder_refuses_decided_rows_that_have_moved(votes, tmp_path, columns):
    def audit(table, **options):
        if len(columns) > 1:
            options["annotator_columns"] = columns
        else:
            options |= {"label_column": "bo", "probabilities": np.full((len(table), 2), 0.5)}
        return run_audit(table[columns], out=tmp_path, progress=False, **options)

    audit(votes, verified=pd.DataFrame({"id": range(30, 40), "label": "cat"}))
    deleted_and_appended = pd.concat([votes.drop(32), votes[:2]], ignore_index=True)
    with pytest.raises(InputError, match="other data"):
        audit(deleted_and_appended)
