"""An audit's folder loses no decision and no edit, and takes none that was made for other data."""

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, run_audit
from noisyjax.audit.export import report
from tests.synthetic import make_blobs

pytestmark = pytest.mark.usefixtures("no_forest")


def month(seed, rows=200):
    x, y = make_blobs(rows, 2, seed)
    frame = pd.DataFrame(x[:, :2].round(4), columns=["a", "b"]).assign(label=y)
    return frame.assign(
        id=[f"r{n}" for n in range(rows)], email=[f"{n}@x.test" for n in range(rows)]
    )


def audit(frame, out=None, **options):
    y = (pd.read_csv(frame) if not isinstance(frame, pd.DataFrame) else frame)["label"]
    return run_audit(frame, probabilities=np.eye(2)[y] * 0.6 + 0.2, out=out, **options)


def decided(**labels):
    kinds = [x if isinstance(x, str) else "chosen" for x in labels.values()]
    cells = ["" if isinstance(x, str) else str(x) for x in labels.values()]
    return pd.DataFrame({"id": [*labels], "label": cells, "sample": kinds})


def verified(result):
    return result.labels.query("verified == 1").set_index("id")["suggested_label"].to_dict()


def test_rounds_add_up_and_the_later_word_counts(tmp_path):
    frame = month(0)
    audit(frame, tmp_path, verified=decided(r1=0, r2=1, r3=1, r4=0))
    rounds = [decided(r2=0, r3="skipped", r5=0), decided(r4="withdrawn", r5=1, r6="skipped")]
    expected = {"r1": 0, "r2": 0, "r3": 1, "r5": 1}
    assert verified(audit(frame, tmp_path, verified=rounds)) == expected
    with pytest.raises(InputError, match="no class"):
        audit(frame, tmp_path, verified=[decided(r7=0), decided(r8=9)])
    again = audit(frame, tmp_path, corrections="verified")
    assert verified(again) == expected and again.labels.query("skipped == 1")["id"].tolist() == [
        "r6"
    ]


@pytest.mark.parametrize(
    "name", ["labels.csv", "corrected.csv", "corrected/t.csv", "changes.csv", "report.html"]
)
def test_an_edited_file_stays_and_the_new_one_gets_another_name(tmp_path, name):
    frame, out = month(0), tmp_path / "out"
    frame.to_csv(tmp_path / "t.csv", index=False)
    audit(tmp_path / "t.csv", out, save_corrected=True)
    (out / name).write_text("my notes")
    for row in (1, 2):
        change = decided(**{f"r{row}": 1 - frame["label"][row]})
        result = audit(tmp_path / "t.csv", out, save_corrected=True, verified=change)
        assert (out / name).read_text() == "my notes"
        assert result.files[name] == out / name.replace(".", "-2.")
        assert str(result.files[name]) in result.summary["warnings"][-1]
    assert (pd.read_csv(result.files["corrected/t.csv"])["label"] != frame["label"]).sum() == 2


def test_notes_in_the_spot_checks_outlast_the_need_for_them(tmp_path):
    random = np.random.default_rng(0)
    p = 0.1 + 0.8 * random.beta(0.5, 0.5, 600)
    options = {"labels": 1 * (random.random(600) < p), "probabilities": np.column_stack([1 - p, p])}
    for folder, notes in ((tmp_path / "a", ""), (tmp_path / "b", "ask about these")):
        sample = run_audit(**options, out=folder).labels[["id"]].assign(sample="chosen")
        with (folder / "to_settle.csv").open("a") as file:
            file.write(notes)
        run_audit(
            **options, out=folder, verified=sample.assign(label=options["labels"][sample.index])
        )
        assert (folder / "to_settle.csv").exists() == bool(notes)


@pytest.mark.parametrize("failing", ["writing", "moving"])
def test_an_audit_that_fails_leaves_the_last_one_whole(tmp_path, monkeypatch, failing):
    def contents():
        return {x.name: x.read_bytes() for x in tmp_path.glob("[lsr]*")}

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    audit(month(0), tmp_path)
    before, rename, calls = contents(), type(tmp_path).rename, iter(range(99))
    (tmp_path / "labels.csv.123.partial").write_text("left by a killed job")
    if failing == "writing":
        monkeypatch.setattr(report, "write_page", full)
    else:
        monkeypatch.setattr(
            type(tmp_path), "rename", lambda *x: full(*x) if next(calls) == 5 else rename(*x)
        )
    with pytest.raises(InputError, match="No space left"):
        audit(month(0), tmp_path, verified=decided(r1=0, r2=1))
    assert contents() == before and not list(tmp_path.rglob("*.partial"))
    monkeypatch.undo()
    result = audit(month(0), tmp_path)
    assert len(verified(result)) == 2 and result.files["labels.csv"].name == "labels.csv"


def test_an_ignored_column_is_in_no_report(tmp_path):
    audit(month(0), tmp_path, ignore_columns="email")
    assert "@x.test" not in (tmp_path / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def export():
    sample = audit(month(0)).to_verify.head(30)
    return sample.assign(label=month(0)["label"][sample.index])


@pytest.mark.parametrize(
    "other",
    [
        month(1),
        month(1).assign(label=month(0)["label"]),
        month(0).assign(label=month(1)["label"]),
    ],
    ids=["same ids", "same ids and labels", "same rows"],
)
def test_an_export_is_refused_for_other_rows_or_another_question(export, other):
    with pytest.raises(InputError, match="made for another table"):
        audit(other, verified=export)
    assert len(verified(audit(other, verified=export[["id", "label"]]))) == 30


@pytest.mark.parametrize(
    "same",
    [
        month(0)[::-1],
        month(0).assign(c=1.5),
        month(0).assign(label=lambda x: x["label"].mask(x.index % 20 == 0, 1 - x["label"])),
        pd.concat([month(0), month(1, 900)[200:]]),
    ],
    ids=["sorted", "new column", "corrected", "grown"],
)
def test_an_export_serves_later_versions_of_its_data(export, same):
    assert len(verified(audit(same, verified=export))) == 30


def test_an_export_is_refused_for_another_batch_of_votes():
    def votes(seed):
        labels = np.random.default_rng(seed).integers(2, size=60).repeat(3)
        return pd.DataFrame(
            {"id": np.arange(180) // 3, "annotator": [*"abc"] * 60, "label": labels}
        )

    export = run_audit(votes=votes(0)).to_verify.assign(label=0)
    assert run_audit(votes=votes(0), verified=export).summary["verified_rows"] == 60
    with pytest.raises(InputError, match=r"made for .* the votes"):
        run_audit(votes=votes(1), verified=export)
