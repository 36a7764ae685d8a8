"""A folder takes the corrected data with rows added, and reports on those by themselves."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from noisyjax import InputError, run_audit
from noisyjax.cli.audit import COMMAND
from tests.synthetic import make_blobs

pytestmark = pytest.mark.usefixtures("no_forest")
X, TRUTH = make_blobs(900)
PLACES = np.arange(900)
# A twentieth of the first 600 labels is wrong, and a fifth of the rest.
IS_WRONG = np.where(PLACES < 600, PLACES % 20 == 0, PLACES % 5 == 0)
TABLE = pd.DataFrame(X[:, :4].round(5), columns=[*"abcd"]).assign(label=(TRUTH + IS_WRONG) % 3)


def audit(frame, out, **options):
    """The frame's index says which rows of `TABLE` it has."""
    probabilities = np.eye(3)[TRUTH[frame.index]] * 0.85 + 0.05
    return run_audit(frame, probabilities=probabilities, out=out, **options)


def first_week(table, out):
    rows = audit(table[:600], out).next_rows(80)
    result = audit(table[:600], out, verified=rows.assign(label=TRUTH[rows.index]))
    assert result.summary["fixed"] == 30
    return table[:600].assign(label=result.corrected()["label"]), rows.index


@pytest.mark.parametrize("table", [TABLE, TABLE.assign(id=[f"r{n}" for n in PLACES])])
def test_decisions_carry_over_and_the_new_rows_get_figures_of_their_own(table, tmp_path):
    corrected, checked = first_week(table, tmp_path)
    grown = pd.concat([table[600:], corrected])  # The new rows come first, and shift the others.
    result = audit(grown, tmp_path)
    labels = result.labels.set_index("index")
    assert set(labels.query("verified == 1").index) == set(checked)
    assert set(labels.query("new == 1").index) == set(range(600, 900))
    new_rows = result.summary["new_rows"]
    assert (new_rows["rows"], new_rows["flagged"], new_rows["fixed"]) == (300, 60, 0)
    assert new_rows["noise_rate"] == pytest.approx(0.2, abs=0.03)
    assert result.summary["noise_rate_interval"] == [0, 1]
    assert json.loads((tmp_path / "earlier-1/summary.json").read_text())["fixed"] == 30

    rows = result.next_rows(120, only_new=True)
    answers = rows.assign(label=TRUTH[grown.index[rows.index]])
    new_rows = audit(grown, tmp_path, verified=answers).summary["new_rows"]
    assert (rows.index < 300).all() and (new_rows["rows"], new_rows["fixed"]) == (300, 60)
    assert new_rows["remaining_interval"][0] == 0 and new_rows["remaining_interval"][1] < 40
    assert not (tmp_path / "earlier-2").exists()


def test_a_decision_gives_way_to_a_later_edit_and_goes_with_its_row(tmp_path):
    corrected, checked = first_week(TABLE, tmp_path)
    mended = checked[IS_WRONG[checked]]
    corrected.loc[mended[0], "label"] = (TRUTH[mended[0]] + 2) % 3
    corrected.loc[mended[1], "label"] = TABLE["label"][mended[1]]  # The correction was not taken.
    result = audit(corrected.drop(mended[2:]), tmp_path)
    assert result.summary["verified_rows"] == 80 - 29
    assert any("29 earlier decisions no longer apply" in w for w in result.summary["warnings"])
    expected = [(TRUTH[mended[0]] + 2) % 3, TRUTH[mended[1]]]
    assert result.corrected()["label"][mended[:2]].tolist() == expected
    assert len(json.loads((tmp_path / "earlier-1/verified.json").read_text())["rows"]) == 80


@pytest.mark.parametrize(
    "other",
    [TABLE[400:], TABLE[:600].assign(label=TRUTH[::-1][:600])],
    ids=["mostly other rows", "another question"],
)
def test_other_data_is_still_refused(other, tmp_path):
    first_week(TABLE, tmp_path)
    before = (tmp_path / "verified.json").read_bytes()
    with pytest.raises(InputError, match="other data"):
        audit(other, tmp_path)
    assert (tmp_path / "verified.json").read_bytes() == before


def test_a_stopped_audit_of_the_next_version_loses_nothing(tmp_path, monkeypatch):
    corrected, _ = first_week(TABLE, tmp_path)
    grown = pd.concat([corrected, TABLE[600:]])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("noisyjax.audit.audit.predict_out_of_sample", lambda *_: 1 / 0)
        audit(grown, tmp_path)
    back = audit(TABLE[:600], tmp_path).summary
    assert (back["fixed"], back["undetermined"], back["new_rows"]) == (30, False, None)
    assert audit(grown, tmp_path).summary["new_rows"]["rows"] == 300


def test_the_models_train_again_and_the_audited_copy_is_never_replaced(tmp_path):
    TABLE[:600].to_csv(tmp_path / "t.csv", index=False)
    options = {"model": GaussianNB(), "out": tmp_path / "out", "save_corrected": True}
    copy = run_audit(tmp_path / "t.csv", corrections="all", **options).files["corrected/t.csv"]
    before = copy.read_bytes()
    change = pd.DataFrame({"id": [1], "label": [(TRUTH[1] + 1) % 3], "sample": "chosen"})
    result = run_audit(copy, verified=change, **options)
    assert copy.read_bytes() == before and result.files["corrected/t.csv"].name == "t-2.csv"
    TABLE[600:].to_csv(copy, mode="a", header=False, index=False)
    labels = run_audit(copy, **options).labels
    assert set(labels.query("new == 1").index) == set(range(600, 900))
    assert labels.index[0] == 1 and IS_WRONG[labels.query("new == 1").index[:30]].all()


def test_fail_above_judges_the_new_rows_if_there_are_any(tmp_path, capsys):
    def run(rows, limit):
        TABLE[:rows].to_csv(tmp_path / "t.csv", index=False)
        np.save(tmp_path / "p.npy", np.eye(3)[TRUTH[:rows]] * 0.85 + 0.05)
        flags = [f"--dataset={tmp_path}/t.csv", f"--probabilities={tmp_path}/p.npy"]
        COMMAND.run([*flags, f"--out={tmp_path}/out", f"--fail_above={limit}"])

    run(600, 0.15)
    assert "of all rows have a wrong label, which is within" in capsys.readouterr().out
    for limit, code in ((0.15, 4), (0.15, 4), (5, 1)):  # A tenth of all 900 labels is wrong.
        with pytest.raises(SystemExit) as stop:
            run(900, limit)
        assert stop.value.code == code
    assert "of the new rows have a wrong label, which is above" in capsys.readouterr().err
    run(900, 0.25)
    with pytest.raises(SystemExit):  # Dropping a few of them leaves the others new.
        run(890, 0.15)


def test_a_bare_row_that_fitted_no_class_may_get_another_label(tmp_path):
    table = TABLE[["label"]][:800].copy()
    audit(table, tmp_path, verified=pd.DataFrame({"id": [17], "label": ["(none of these)"]}))
    table.loc[17, "label"] = 3  # A new class.
    result = run_audit(table, probabilities=np.eye(4)[TRUTH[:800]] * 0.8 + 0.05, out=tmp_path)
    assert result.labels.sort_index()["given_label"][17] == 3


@pytest.mark.parametrize("columns", [["label"], ["a", "label"]], ids=["bare", "with features"])
def test_a_folder_takes_its_own_suggestions_however_many(columns, tmp_path):
    table = TABLE[columns].assign(label=(TRUTH + (PLACES % 5 < 2) * (1 + PLACES % 2)) % 3)
    corrected = table.assign(label=audit(table, tmp_path).corrected("all")["label"])
    assert (corrected["label"] == TRUTH).all()
    assert audit(corrected, tmp_path).summary["flagged"] == 0


def test_a_bare_label_that_nobody_chose_is_refused_with_the_reason(tmp_path):
    table = TABLE[["label"]].copy()
    audit(table, tmp_path)
    table.loc[1, "label"] = (TRUTH[1] + 1) % 3
    with pytest.raises(InputError, match="known by their places"):
        audit(table, tmp_path)


def test_a_table_of_identical_rows_may_be_corrected_and_appended_to(tmp_path):
    table = pd.DataFrame({"deck": TRUTH, "adult": PLACES % 2, "label": TABLE["label"]})
    corrected, checked = first_week(table, tmp_path)
    export = audit(table[:600], None).next_rows(20).assign(label=0)
    grown = pd.concat([corrected, table[600:]])
    grown.loc[np.setdiff1d(PLACES, checked)[:5], "label"] = 0  # By hand, outside the review.

    with pytest.raises(InputError, match="identical and have no id"):
        audit(grown, tmp_path, verified=export)
    with pytest.raises(InputError, match="other data"):
        audit(grown.assign(label=TRUTH[::-1]), tmp_path)
    labels = audit(grown, tmp_path).labels
    assert set(labels.query("verified == 1").index) == set(checked)
    assert set(labels.query("new == 1").index) == set(range(600, 900))


def test_rows_with_nothing_but_a_label_may_only_be_appended_to(tmp_path):
    table = TABLE[["label"]].iloc[np.argsort(TRUTH, kind="stable")]
    rows = audit(table[:800], tmp_path).next_rows(40)
    answers = rows.assign(label=TRUTH[table.index[rows.index]])
    corrected = audit(table[:800], tmp_path, verified=answers).corrected()[["label"]]
    grown = pd.concat([corrected, table[800:]])
    with pytest.raises(InputError, match="other data"):
        audit(grown.drop(grown.index[700]), tmp_path)
    summary = audit(grown, tmp_path).summary
    assert (summary["verified_rows"], summary["new_rows"]["rows"]) == (40, 100)
