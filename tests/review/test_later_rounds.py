"""A checked row speaks of the labels that the data had when it was drawn."""

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, run_audit
from tests.synthetic import make_blobs

pytestmark = pytest.mark.usefixtures("no_forest")
X, TRUTH = make_blobs(700)
GIVEN = np.where(np.arange(700) % 4 == 0, (TRUTH + 1) % 3, TRUTH)
TABLE = pd.DataFrame({"id": [f"r{n}" for n in range(700)], "x": X[:, 0], "label": GIVEN})


def audit(frame, **options):
    """With a model that has learned the errors, so that only checks can show them."""
    return run_audit(frame, probabilities=np.eye(3)[frame["label"]] * 0.7 + 0.1, **options)


def answered(rows):
    return rows.assign(label=TRUTH[rows["id"].str[1:].astype(int)])


@pytest.fixture(scope="module")
def first_week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    checked = answered(audit(TABLE[:600]).to_verify[:100])
    result = audit(TABLE[:600], verified=checked, out=folder)
    assert result.summary["random_verified_rows"] == 100
    return checked, TABLE[:600].assign(label=result.corrected()["label"]), folder


@pytest.mark.parametrize("change", ["corrected", "grown", "both"])
@pytest.mark.parametrize("form", ["ours", "bare", "stored"])
def test_old_decisions_apply_but_are_no_sample_of_new_data(first_week, change, form):
    checked, corrected, folder = first_week
    grown = pd.concat([corrected, TABLE[600:]])
    frame = {"corrected": corrected, "grown": TABLE, "both": grown}[change]
    forms = {"ours": checked, "bare": checked[["id", "label"]], "stored": folder / "verified.json"}
    result = audit(frame, verified=forms[form])
    assert (result.corrected()["label"][checked.index] == TRUTH[checked.index]).all()
    assert result.summary["verified_rows"] == 100
    assert result.summary["noise_rate_interval"][1] == 1
    assert any("to_verify.csv" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize("columns", [["label"], ["id", "label"]])
def test_old_decisions_apply_to_data_that_holds_only_labels(columns):
    sample = audit(TABLE[columns]).to_verify[:100]
    checked = sample.assign(label=TRUTH[sample.index])
    assert audit(TABLE[columns], verified=checked).summary["random_verified_rows"] == 100
    half_corrected = TABLE[columns].assign(label=np.where(TABLE.index >= 500, TRUTH, GIVEN))
    summary = audit(half_corrected, verified=checked).summary
    assert (summary["verified_rows"], summary["random_verified_rows"]) == (100, 0)
    with pytest.raises(InputError, match="other labels"):
        audit(TABLE[columns].assign(label=GIVEN[::-1]), verified=checked)


def test_corrected_data_gets_a_fresh_sample(first_week):
    checked, corrected, _ = first_week
    fresh = answered(audit(corrected).to_verify[:100])
    assert fresh["id"].isin(checked["id"]).sum() < 35
    summary = audit(corrected, verified=[checked, fresh]).summary
    low, high = summary["noise_rate_interval"]
    assert summary["random_verified_rows"] == 100
    assert 0 < low < np.mean(corrected["label"] != TRUTH[:600]) < high < 0.35


@pytest.mark.parametrize("stored", [False, True])
def test_a_sample_still_holds_for_the_same_rows_in_another_order(first_week, stored):
    checked, _, folder = first_week
    verified = folder / "verified.json" if stored else checked
    assert audit(TABLE[:600][::-1], verified=verified).summary["random_verified_rows"] == 100


def test_a_clean_sample_counts_if_it_is_the_audits_own():
    clean = TABLE.assign(label=TRUTH)
    checked = answered(audit(clean).to_verify[:100])[["id", "label"]]
    low, high = audit(clean, verified=checked).summary["noise_rate_interval"]
    assert (low, high) == (0, 23 / 700)  # (1 - 100/700)^24 is just under 0.025.


def test_an_export_serves_data_in_which_most_labels_were_corrected():
    checked = answered(audit(TABLE.assign(label=TRUTH[::-1])).to_verify)
    assert audit(TABLE.assign(label=TRUTH), verified=checked).summary["verified_rows"] == 500


def export(day, **labels):
    kinds = ["withdrawn" if label is None else "chosen" for label in labels.values()]
    columns = {"id": [*labels], "label": pd.array([*labels.values()]), "sample": kinds}
    return pd.DataFrame(columns).assign(decided_at=f"2025-03-0{day}T12:00:00.000Z")


def decisions(result):
    return result.labels.query("verified == 1").set_index("id")["suggested_label"].to_dict()


@pytest.mark.parametrize("given_as", ["two audits", "two files", "one file"])
def test_an_older_export_undoes_no_newer_decision(tmp_path, given_as):
    older, newer = export(1, r1=0, r2=None, r3=0, r4=1), export(2, r1=2, r2=2, r3=None)
    if given_as == "two audits":
        audit(TABLE, verified=newer, out=tmp_path)
    rounds = {"two audits": older, "two files": [newer, older]}
    result = audit(TABLE, verified=rounds.get(given_as, pd.concat([newer, older])), out=tmp_path)
    assert decisions(result) == {"r1": 2, "r2": 2, "r4": 1}
    assert given_as == "one file" or "r1, r2, r3. The newer" in result.summary["warnings"][-1]


def test_a_file_with_no_times_counts_from_when_it_is_given_and_says_what_it_replaces(tmp_path):
    audit(TABLE, verified=export(1, r1=0, r2=0), out=tmp_path)
    by_hand = export(1, r1=1, r2=None).drop(columns="decided_at")
    result = audit(TABLE, verified=by_hand, out=tmp_path)
    assert "on the ids r1, r2" in result.summary["warnings"][-1]
    assert decisions(audit(TABLE, verified=export(1, r1=0, r2=0), out=tmp_path)) == {"r1": 1}


def test_a_file_that_is_filled_in_further_undoes_nothing(tmp_path):
    def give(**labels):
        export(1, **labels).drop(columns="decided_at").to_csv(tmp_path / "mine.csv", index=False)
        return decisions(audit(TABLE, verified=tmp_path / "mine.csv", out=tmp_path / "out"))

    give(r1=0, r2=0)
    later = export(1, r1=1).assign(decided_at=pd.Timestamp.now("UTC").isoformat())
    audit(TABLE, verified=later, out=tmp_path / "out")
    assert give(r1=0, r2=2, r3=0) == {"r1": 1, "r2": 2, "r3": 0}


def test_an_edit_to_an_export_outlasts_the_export(tmp_path):
    for labels in (export(1, r1=0), export(1, r1=2), export(1, r1=0)):
        result = audit(TABLE, verified=labels, out=tmp_path)
    assert decisions(result) == {"r1": 2}


def test_decisions_on_equal_rows_with_no_ids_outlast_corrections_and_new_rows():
    frame = pd.DataFrame({"x": X[:, 0].round(2), "label": GIVEN})
    sample = audit(frame[:600]).to_verify[:200]
    checked = sample.assign(label=TRUTH[sample.index])
    assert frame["x"].duplicated(keep=False)[sample.index].sum() > 50
    grown = frame.assign(label=np.where(frame.index.isin(sample.index[:100]), TRUTH, GIVEN))
    rows = audit(grown, verified=checked).labels.query("verified == 1")
    assert rows["suggested_label"].to_dict() == checked["label"].to_dict()


def test_an_old_export_says_which_of_todays_labels_it_overturns(first_week):
    checked, corrected, _ = first_week
    row = checked.index[0]
    edited = corrected.assign(label=corrected["label"].mask(corrected.index == row, TRUTH[row] - 1))
    warnings = audit(edited.assign(label=edited["label"] % 3), verified=checked).summary["warnings"]
    assert any(f"overturns 1 of today's labels, on the ids r{row}." in x for x in warnings)
