"""Workbooks, JSON Lines and gzipped files; dates and ids."""

import gzip
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.data.formats.frames import read_table


@pytest.fixture
def frame():
    rows = np.arange(24)
    days = pd.Timestamp("2024-01-05") + pd.to_timedelta(11 * rows, "D")
    columns = {"size": rows % 7 + 0.125, "colour": np.resize(["red", "NA", None], 24)}
    return pd.DataFrame(columns | {"day": days, "label": np.resize(["=a", "b"], 24)})


def save(frame, path):
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=False, startrow=2, startcol=1)
        book = openpyxl.load_workbook(path)
        book.active["A1"] = "A title"
        book.create_sheet("empty")
        for cell in book.active["E"]:
            cell.data_type = "s"
        book.save(path)
    elif ".jsonl" in path.suffixes:
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("name", ["t.xlsx", "t.jsonl", "t.jsonl.gz", "t.csv.gz"])
def test_a_format_reads_as_csv_does_and_takes_corrections(frame, tmp_path, name):
    plain, data = (load_dataset(save(frame, tmp_path / x)) for x in ("t.csv", name))
    np.testing.assert_equal([data.x, data.y, data.classes], [plain.x, plain.y, plain.classes])
    verified = pd.DataFrame({"id": [1, 2], "label": ["=a", "(none of these)"], "sample": "chosen"})
    options = {"verified": verified, "corrections": "verified", "save_corrected": True}
    run_audit(data, probabilities=np.full((24, 2), 0.5), out=tmp_path / "out", **options)
    after = load_dataset(tmp_path / "out/corrected" / name)
    np.testing.assert_equal([after.x, after.y], [plain.x, [0, 0, -1, *plain.y[3:]]])
    assert pd.read_csv(tmp_path / "out/changes.csv")["id"].tolist() == [1, 2]


def test_several_sheets_need_a_choice(frame, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        frame.replace("=a", "a").to_excel(book, sheet_name="May", index=False)
        frame.replace("=a", "a")[:10].to_excel(book, sheet_name="June", index=False)
    assert len(load_dataset(path, sheet="june").y) == 10
    for sheet, message in [(None, "several sheets: 'May', 'June'"), ("July", "no sheet 'July'")]:
        with pytest.raises(InputError, match=message):
            load_dataset(path, sheet=sheet)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", b'{"label": 1}\n\n{"label": \n', "Line 3 of .* is not JSON"),
        ("t.jsonl", json.dumps([{"label": 1}]).encode(), "must be one object"),
        ("t.xlsx", b"a,label\n", "as an Excel workbook"),
        (
            "t.csv.gz",
            gzip.compress(b"a,label\n" + b"1,x\n2,y\n" * 99, mtime=0)[:-12],
            "Cannot read",
        ),
    ],
    ids=range(4),
)
def test_a_damaged_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path / name)


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%d-%b-%Y", "%Y/%m/%d"]
)
def test_a_date_gives_the_same_features_however_it_is_spelled(frame, form):
    x = load_dataset(frame[["day", "label"]]).x
    assert (np.diff(x[:, 0]) > 0).all()
    # 1 January 1970 and 5 January 2024 were a Thursday and a Friday.
    assert x[0, 2] == pytest.approx(np.sin(2 * np.pi / 7), abs=1e-5)
    spelled = frame[["label"]].assign(day=frame["day"].dt.strftime(form))
    np.testing.assert_allclose(load_dataset(spelled).x, x, atol=1e-6)


def test_dates_that_read_both_ways_are_not_guessed(frame):
    data = load_dataset(frame.assign(day=[f"{1 + i % 12}/{1 + i % 5}/2024" for i in range(24)]))
    assert (
        data.columns[2].in_words()["use"] == "unused"
        and "day cannot be told" in data.columns[2].warning
    )


def test_a_column_named_like_an_id_names_the_rows(frame):
    table = frame.assign(shopId=np.arange(24) % 3, customerID=[f"c-{i}" for i in range(24)])
    data = load_dataset(table, ignore_columns="colour")
    assert data.ids[:2].tolist() == ["c-0", "c-1"]
    assert [c.name for c in data.columns if c.width] == ["size", "day", "shopId"]


def test_an_arrow_table_is_read_as_its_frame_is(frame):
    expected, found = load_dataset(frame), load_dataset(pyarrow.table(frame))
    np.testing.assert_equal((found.x, found.y), (expected.x, expected.y))


def test_semicolons_in_one_text_make_no_header(tmp_path):
    path = tmp_path / "texts.csv"
    path.write_text("body,topic\nno rain,sun\nquot;so; wet; cold,rain\nclear,sun\nwarm,sun\n")
    assert read_table(path, ["path"], None, None).columns.tolist() == ["body", "topic"]
