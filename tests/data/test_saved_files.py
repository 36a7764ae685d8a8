"""Files as spreadsheets and other programs save them are read right, and copied faithfully."""

import collections
import datetime
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from PIL import Image

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.data.formats import delimited
from noisyjax.data.formats.copies import write_relabelled
from tests.synthetic import make_pictures

SIZES = [1.5 * n**2 for n in range(12)]


def corrected_copy(path, row, label, **loading):
    verified = pd.DataFrame({"id": [row], "label": label, "sample": "chosen"})
    options = {"out": path.parent / "out", "save_corrected": True, "verified": verified}
    result = run_audit(path, probabilities=np.full((12, 2), 0.5), **options, **loading)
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


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("title", [["Pets"], ["Pets, seen in March", None]])
def test_a_title_above_a_single_column_is_skipped(tmp_path, suffix, title):
    labels = ["cat", "dog"] * 6
    column = pd.Series([*title, "Label", *labels])
    path = tmp_path / f"t.{suffix}"
    write = column.to_csv if suffix == "csv" else column.to_excel
    write(path, header=False, index=False)
    data = load_dataset(path)
    assert data.names(data.y).tolist() == labels


@pytest.mark.parametrize("values", ["ny" * 6, "uvwxyzuvw"])
def test_a_value_that_is_also_a_labels_usual_name_is_no_header(tmp_path, values):
    (tmp_path / "t.csv").write_text("\n".join(["answer", *values]))
    with pytest.raises(InputError, match="answer"):
        load_dataset(tmp_path / "t.csv")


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
    copy, expected = corrected_copy(path, 2, "a"), pd.read_excel(path, engine="openpyxl")
    expected.loc[2, "label"] = "a"
    pd.testing.assert_frame_equal(pd.read_excel(copy, engine="openpyxl"), expected)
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


@pytest.mark.parametrize("classes", [["€5", "other"], ["≤5", ">5"], ["✓", "✗"], ["¼", "½"]])
def test_utf_8_is_never_taken_for_a_code_page(tmp_path, classes):
    pd.DataFrame({"size": SIZES, "label": classes * 6}).to_csv(tmp_path / "t.csv", index=False)
    assert labels(tmp_path / "t.csv") == classes * 6


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
@pytest.mark.parametrize("encoding", ["cp1250", "utf-16-le"])
def test_a_named_encoding_overrules_the_guess(tmp_path, name, encoding):
    def content(cells):
        frame = pd.DataFrame({"size": SIZES, "label": cells})
        json_lines = frame.to_json(orient="records", lines=True, force_ascii=False)
        return (frame.to_csv(index=False) if name == "t.csv" else json_lines).encode(encoding)

    cells = ["Łódź", "Plzeň"] * 6
    (path := tmp_path / name).write_bytes(content(cells))
    assert labels(path, encoding=encoding) == cells
    copy = corrected_copy(path, 0, "Plzeň", encoding=encoding)
    assert copy.read_bytes() == content(["Plzeň", *cells[1:]])


def test_an_encoding_that_cannot_apply_is_refused(tmp_path):
    (tmp_path / "t.csv").write_bytes("size,label\n1,crème\n2,thé\n".encode("cp1252"))
    workbook(tmp_path / "t.xlsx", "ab" * 6)
    for source, encoding, message in [
        (tmp_path / "t.csv", "utf-8", "is not in the encoding utf-8"),
        (tmp_path / "t.csv", "western", "Unknown encoding 'western'"),
        (tmp_path / "t.xlsx", "cp1252", "no CSV or JSON Lines file"),
        ("mnist_sample", "cp1252", "no CSV or JSON Lines file"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(source, encoding=encoding)


@pytest.mark.parametrize("rest", ["", "\n", "\n\n,\n"])
def test_a_header_alone_has_no_rows(tmp_path, rest):
    (tmp_path / "t.csv").write_text("size,label" + rest)
    with pytest.raises(InputError, match="has no rows"):
        load_dataset(tmp_path / "t.csv")


def edit_members(path, edits):
    """Rewrites a workbook. Each edit takes a member's text, which is empty if it is new."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    for name, edit in edits.items():
        members[name] = edit(members.get(name, ""))
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def workbook_of_formulas(path, first, others):
    """Stores the labels aaabbbbbbbbb in B2:B13 as Excel does: with formulas, values and a chain."""

    def as_formula(cell):
        formula = first if cell[1] == "2" else others
        return f'<c r="B{cell[1]}" t="str">{formula}<v>{"a" if int(cell[1]) < 5 else "b"}</v></c>'

    workbook(path, [0] * 12)
    schemas = "http://schemas.openxmlformats.org"
    cells = "".join(f'<c r="B{row}" i="1"/>' for row in range(2, 14))
    chain = f'<calcChain xmlns="{schemas}/spreadsheetml/2006/main">{cells}</calcChain>'
    link = f'Type="{schemas}/officeDocument/2006/relationships/calcChain" Target="calcChain.xml"'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.calcChain+xml"
    edits = {
        "xl/worksheets/sheet1.xml": lambda xml: re.sub(
            r'<c r="B(\d+)" t="n"><v>0</v></c>', as_formula, xml
        ),
        "xl/calcChain.xml": lambda _: chain,
        "xl/_rels/workbook.xml.rels": lambda xml: xml.replace(
            "</Relationships>", f'<Relationship Id="chain" {link}/></Relationships>'
        ),
        "[Content_Types].xml": lambda xml: xml.replace(
            "</Types>", f'<Override PartName="/xl/calcChain.xml" ContentType="{kind}"/></Types>'
        ),
    }
    edit_members(path, edits)
    return path


SHARED = (
    '<f t="shared" ref="B2:B13" si="0">IF(A2&lt;$A$5,"a","b")</f>',
    '<f t="shared" si="0"/>',
)


@pytest.mark.parametrize("row", [0, 2])  # The first cell alone holds the formula's text.
def test_the_other_cells_of_a_shared_formula_keep_it(tmp_path, row):
    path = workbook_of_formulas(tmp_path / "t.xlsx", *SHARED)
    copy = corrected_copy(path, row, "b")
    formulas = [f'=IF(A{number}<$A$5,"a","b")' for number in range(2, 14)]
    values = list("aaabbbbbbbbb")
    for expected, data_only in ((formulas, False), (values, True)):
        expected[row] = "b"
        cells = openpyxl.load_workbook(copy, data_only=data_only).active["B"][1:]
        assert [cell.value for cell in cells] == expected


def test_the_calculation_chain_goes_when_a_cell_loses_its_formula(tmp_path):
    def mentions_of_chain(path):
        with zipfile.ZipFile(path) as archive:
            return {name for name in archive.namelist() if b"calcChain" in archive.read(name)}

    path = workbook_of_formulas(tmp_path / "t.xlsx", *SHARED)
    assert len(mentions_of_chain(path)) == 3
    copy = corrected_copy(path, 2, "b")
    assert not mentions_of_chain(copy) and openpyxl.load_workbook(copy).calculation.fullCalcOnLoad
    # Where a plain label changes, the chain still holds.
    plain_cell = '<c r="B4" t="inlineStr"><is><t>a</t></is></c>'
    sheet = "xl/worksheets/sheet1.xml"
    edit_members(path, {sheet: lambda xml: re.sub('<c r="B4".*?</c>', plain_cell, xml)})
    write_relabelled(path, tmp_path / "plain.xlsx", "label", {2: 5})
    assert mentions_of_chain(tmp_path / "plain.xlsx") == mentions_of_chain(path)


def test_a_part_of_an_array_formula_is_not_changed(tmp_path):
    formula = '<f t="array" ref="B2:B13">IF(A2:A13&lt;9,"a","b")</f>'
    with pytest.raises(InputError, match="B2:B13 come from one array formula"):
        corrected_copy(workbook_of_formulas(tmp_path / "t.xlsx", formula, ""), 2, "b")


def test_a_stray_cell_in_a_sheets_far_corner_is_named(tmp_path):
    book = workbook(path := tmp_path / "t.xlsx", "ab" * 6)
    book.active["XFD1048576"] = "stray"
    book.save(path)
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns"):
        load_dataset(path)


def test_sparks_old_timestamps_keep_their_type_and_their_values(tmp_path):
    # Nanoseconds since 1970 reach neither of the last two, which stand for "always" in databases.
    times = [datetime.datetime(2024, 1, day, 12, 30, 0, 5) for day in range(1, 11)]
    times += [datetime.datetime(1500, 1, 1), datetime.datetime(9999, 12, 31)]
    table = pa.table({"size": SIZES, "until": times, "label": list("ab" * 6)})
    path = tmp_path / "t.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    copy = corrected_copy(path, 0, "b")
    assert pq.read_metadata(copy).schema.column(1).physical_type == "INT96"
    expected = table.to_pydict() | {"label": list("bb" + "ab" * 5)}
    assert pq.read_table(copy, coerce_int96_timestamp_unit="us").to_pydict() == expected


def test_the_values_of_partitions_are_read_as_they_were_written(tmp_path):
    cells = ["007", "a b/c=d", None] * 4
    table = pa.table({"size": SIZES, "label": cells})
    pq.write_to_dataset(table, tmp_path / "parts", partition_cols=["label"])
    assert collections.Counter(labels(tmp_path / "parts")) == collections.Counter(cells)


@pytest.mark.parametrize("other_encoding", ["cp1250", "utf-8"])
def test_a_named_encoding_reaches_the_files_beside_the_data(tmp_path, other_encoding):
    cities = ["Łódź", "Świdnica"]
    table = pd.DataFrame({"id": range(12), "size": SIZES, "label": cities * 6})
    table.to_csv(tmp_path / "t.csv", index=False, encoding="cp1250")
    others = {
        "verified": pd.DataFrame({"id": [0], "label": ["Świdnica"], "sample": ["chosen"]}),
        "probabilities": pd.DataFrame([[0.9, 0.1], [0.1, 0.9]] * 6, columns=cities),
        "votes": table[["id", "label"]].assign(annotator="Michał"),
    }
    paths = {name: tmp_path / f"{name}.csv" for name in others}
    for name, frame in others.items():
        frame.to_csv(paths[name], index=False, encoding=other_encoding)
    result = run_audit(tmp_path / "t.csv", encoding="cp1250", **paths)
    assert result.labels.set_index("id").loc["0", "suggested_label"] == "Świdnica"
    assert result.annotators["annotator"].tolist() == ["Michał"]
    of_votes_alone = run_audit(votes=paths["votes"], encoding="cp1250")
    assert sorted(set(of_votes_alone.labels["suggested_label"])) == cities
