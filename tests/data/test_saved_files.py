"""Files as spreadsheets and other programs save them are read right, and copied faithfully."""

import datetime
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from PIL import Image

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.data.formats import delimited
from tests.synthetic import make_pictures

SIZES = [1.5 * n**2 for n in range(12)]


def corrected_copy(path, row, label):
    verified = pd.DataFrame({"id": [row], "label": label, "sample": "chosen"})
    options = {"out": path.parent / "out", "save_corrected": True, "verified": verified}
    result = run_audit(path, probabilities=np.full((12, 2), 0.5), **options)
    return result.files[f"corrected/{path.name}"]


def labels(path, **options):
    data = load_dataset(path, **options)
    return [data.classes[k] if k >= 0 else None for k in data.y]


def workbook(path, cells, **columns):
    book = openpyxl.Workbook()
    for row in [["size", "label", *columns], *zip(SIZES, cells, *columns.values(), strict=True)]:
        book.active.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1252", ["crème", "20 °C"]),
        ("cp1251", ["кошка", "собака"]),
        ("utf-16", ["猫", "é"]),
        ("utf-8-sig", ["猫", "é"]),
    ],
)
def test_a_copy_has_the_encoding_of_its_original(tmp_path, encoding, classes):
    def content(cells):
        lines = (f"{size}\t{cell}\r\n" for size, cell in zip(SIZES, cells, strict=True))
        return "".join(["size\tlabel\r\n", *lines]).encode(encoding)

    (path := tmp_path / "t.txt").write_bytes(content(classes * 6))
    assert labels(path) == classes * 6
    assert corrected_copy(path, 0, classes[1]).read_bytes() == content(
        classes[1:] * 2 + classes * 5
    )


def test_a_workbooks_copy_keeps_its_chart_picture_and_formula_values(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "logo.png")
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet, chart = book.add_worksheet(), book.add_chart({"type": "line"})
        sheet.write_row(0, 0, ["size", "label", "twice"])
        for row, size in enumerate(SIZES, 1):
            sheet.write_row(row, 0, [size, "ab"[row % 2]])
            sheet.write_formula(row, 2, f"=2*A{row + 1}", None, 2 * size)
        chart.add_series({"values": "=Sheet1!$A$2:$A$13"})
        sheet.insert_chart("F2", chart)
        sheet.insert_image("F20", tmp_path / "logo.png")
    copy, expected = corrected_copy(path, 2, "a"), pd.read_excel(path)
    expected.loc[2, "label"] = "a"
    pd.testing.assert_frame_equal(pd.read_excel(copy), expected)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy) as new:
        changed = [name for name in old.namelist() if old.read(name) != new.read(name)]
    assert changed == ["xl/worksheets/sheet1.xml"]


def test_a_merged_label_belongs_to_each_of_its_rows_and_can_be_changed_in_one(tmp_path):
    book = workbook(path := tmp_path / "t.xlsx", ["a", *[None] * 5, "b", *[None] * 5])
    for cells in ("B2:B7", "B8:B13"):
        book.active.merge_cells(cells)
    book.save(path)
    assert labels(path) == [*"aaaaaabbbbbb"]
    assert labels(corrected_copy(path, 2, "b")) == [*"aabaaabbbbbb"]


def test_errors_escapes_and_hidden_sheets_make_no_classes(tmp_path):
    book = workbook(path := tmp_path / "t.xlsx", ["a", "b_x000D_\n", "#N/A", "b", "#REF!", "a"] * 2)
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.save(path)
    assert labels(path) == ["a", "b", None, "b", None, "a"] * 2


def test_formulas_that_were_never_computed_are_named(tmp_path):
    workbook(path := tmp_path / "t.xlsx", [f'=IF(A{n}>9,"a","b")' for n in range(2, 14)])
    with pytest.raises(InputError, match=r"never saved.*B2"):
        load_dataset(path)


def test_a_date_that_lost_its_format_is_still_that_date(tmp_path):
    days = [datetime.datetime(2024, 1, 1) + datetime.timedelta(9 * n) for n in range(12)]
    workbook(tmp_path / "a.xlsx", "ab" * 6, seen=days)
    workbook(tmp_path / "b.xlsx", "ab" * 6, seen=[45292, 45301, *days[2:]])
    np.testing.assert_array_equal(*(load_dataset(tmp_path / f"{x}.xlsx").x for x in "ab"))


def test_only_a_column_that_is_used_as_a_number_can_be_ambiguous(tmp_path):
    rows = (f'"{n + 1},{100 + n}",{n % 5},{"ab"[n % 2]}\n' for n in range(12))
    (path := tmp_path / "t.csv").write_text("".join(["amount,size,label\n", *rows]))
    with pytest.raises(InputError, match="decimals or thousands"):
        load_dataset(path)
    for role in ("ignore_columns", "id_column", "text_column"):
        assert labels(path, **{role: "amount"}, encoder="none") == [*"ab" * 6]


@pytest.mark.parametrize("row", [5, 900])
def test_a_long_cell_is_read_or_refused_wherever_it_stands(tmp_path, monkeypatch, row):
    frame = pd.DataFrame({"size": np.arange(1000) % 7, "note": "x", "label": [*"ab"] * 500})
    frame.loc[row, "note"] = "x" * 140_000
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert len(labels(tmp_path / "t.csv")) == 1000
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 2**16)
    with pytest.raises(InputError, match="has a row past the limit"):
        load_dataset(tmp_path / "t.csv")


def test_index_levels_structs_durations_and_times_are_features(tmp_path):
    n = np.arange(40)
    frame = pd.DataFrame(
        {
            "user": [{"age": float(k**2)} for k in n],
            "wait": pd.to_timedelta(n**2, "s"),
            "at": [datetime.time(k % 24, k) for k in n],
            "label": n % 2,
        },
        pd.MultiIndex.from_arrays([n % 3 * 0.5, n % 5 * 0.5], names=["site", "round"]),
    )
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet"):
        used = [column.name for column in load_dataset(source).columns if column.width]
        assert used == ["site", "round", "user.age", "wait", "at"]


def test_zoned_times_keep_their_local_hour():
    times = pd.Series(pd.date_range("2024-01-01", periods=40, freq="7h"))
    local, zoned = (
        load_dataset(pd.DataFrame({"at": x, "label": [0, 1] * 20})).x
        for x in (times, times.dt.tz_localize("Asia/Tokyo"))
    )
    np.testing.assert_array_equal(local, zoned)


def test_a_partitioned_folder_is_one_table_and_a_new_label_moves_its_row(tmp_path):
    frame = pd.DataFrame({"id": [f"r{n}" for n in range(12)], "size": SIZES, "label": [*"ab"] * 6})
    frame.to_parquet(tmp_path / "parts", partition_cols=["label"])
    copy = pd.read_parquet(corrected_copy(tmp_path / "parts", "r0", "b")).sort_values("size")
    assert "".join(copy["label"]) == "bb" + "ab" * 5 and copy["size"].tolist() == SIZES


def test_images_in_parquet_are_images(tmp_path):
    def png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    x, y = make_pictures(12)
    pd.DataFrame({"image": [*map(png, x)], "label": y}).to_parquet(tmp_path / "t.parquet")
    data = load_dataset(tmp_path / "t.parquet", encoder="none", image_size=8, progress=False)
    np.testing.assert_array_equal(data.x[:], x)
