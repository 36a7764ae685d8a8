"""Files of Hugging Face, Arrow and Excel, and their corrected copies."""

import json
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.data.formats.copies import write_relabelled
from noisyjax.data.formats.excel.calculation import with_recalculation
from noisyjax.data.formats.label_changes import NewCell

SPAM = {"names": ["spam", "ham"], "_type": "ClassLabel"}


def write_part(path, labels, feature=SPAM):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    table = pa.table({"x": np.arange(len(labels)) % 7, "label": labels}, metadata=metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
    return path


def test_a_class_label_has_its_names_in_their_order_and_goes_back_as_numbers(tmp_path):
    path = write_part(tmp_path / "mail.parquet", [0, 1, -1] * 10)
    data = load_dataset(path)
    assert data.classes == ("spam", "ham") and data.y.tolist() == [0, 1, -1] * 10
    verified = pd.DataFrame({"id": [0, 2], "label": ["ham", "spam"], "sample": "chosen"})
    options = {"verified": verified, "corrections": "verified", "save_corrected": True}
    run_audit(path, probabilities=np.full((30, 2), 0.5), out=tmp_path / "out", **options)
    copy = pq.read_table(tmp_path / "out/corrected/mail.parquet")
    assert copy["label"].to_pylist() == [1, 1, 0] + [0, 1, -1] * 9


@pytest.mark.parametrize("feature", [[SPAM], {"feature": SPAM, "_type": "Sequence"}])
def test_a_list_of_class_labels_is_named_tags(tmp_path, feature):
    path = write_part(tmp_path / "mail.parquet", [[0], [0, 1], []] * 10, feature)
    data = load_dataset(path)
    assert data.task.tags == ("spam", "ham") and data.names(data.y[:3]).tolist()[1] == "ham;spam"
    write_relabelled(path, tmp_path / "copy.parquet", "label", {0: NewCell(["ham"])})
    assert pq.read_table(tmp_path / "copy.parquet")["label"].to_pylist()[:2] == [[1], [0, 1]]


@pytest.mark.parametrize(
    ("second", "feature", "said"),
    [
        ("sms", SPAM | {"names": ["ham", "spam"]}, "classes differ: mail, sms. Give one"),
        ("sms", {"dtype": "int64", "_type": "Value"}, "may differ: mail, sms"),
        ("mail", SPAM | {"names": ["a", "b"]}, "not parts of one table"),
    ],
)
def test_configurations_are_joined_only_if_their_classes_agree(tmp_path, second, feature, said):
    write_part(tmp_path / "mail/train-00000-of-00002.parquet", [0, 1] * 5)
    other = tmp_path / second / "train-00001-of-00002.parquet"
    write_part(other, [0, 1] * 5, feature)
    with pytest.raises(InputError, match=said):
        load_dataset(tmp_path)
    write_part(other, [0, 1] * 5)
    assert len(load_dataset(tmp_path).y) == 20


@pytest.mark.parametrize(
    ("kind", "cells", "new"),
    [
        (pa.string_view(), ["a", "b"], "c"),
        (pa.binary_view(), [b"a", b"b"], b"c"),
        (pa.list_(pa.string_view()), [["a", "c"], ["b"]], ["a", "b"]),
        (pa.list_view(pa.string()), [["a", "c"], ["b"]], ["a", "b"]),
    ],
    ids=str,
)
def test_a_view_is_read_and_keeps_its_type_in_the_copy(tmp_path, kind, cells, new):
    table = pa.table({"x": [1.5, 2.5, 0.5, 1.5], "label": pa.array(cells * 2, kind)})
    pq.write_table(table, tmp_path / "t.parquet")
    for source in (tmp_path / "t.parquet", table, table.to_batches()[0], table.to_reader()):
        assert load_dataset(source).y.tolist() == [0, 1, 0, 1]
    write_relabelled(
        tmp_path / "t.parquet", tmp_path / "c.parquet", "label", {0: 1, 1: NewCell(new)}
    )
    copy = pq.read_table(tmp_path / "c.parquet")
    assert copy.schema == pq.read_schema(tmp_path / "t.parquet")
    assert copy["label"].to_pylist() == [cells[1], new, *cells]


def test_a_view_moves_to_another_partition_with_its_row(tmp_path):
    for label in "ab":
        (tmp_path / f"t/label={label}").mkdir(parents=True)
        table = pa.table({"word": pa.array([label, label * 2], pa.string_view())})
        pq.write_table(table, tmp_path / f"t/label={label}/0.parquet")
    write_relabelled(tmp_path / "t", tmp_path / "copy", "label", {0: 2})
    assert pq.read_table(tmp_path / "copy/label=a/0.parquet")["word"].to_pylist() == ["aa"]


def test_what_is_no_source_is_refused_by_its_type():
    with pytest.raises(InputError, match="type dict"):
        load_dataset({"label": [0, 1]})


def test_a_workbook_with_a_formula_on_any_sheet_asks_to_be_calculated(tmp_path):
    book = openpyxl.Workbook()
    book.calculation.fullCalcOnLoad = False
    for row in (["x", "label"], [1, "cat"], [2, "dog"]):
        book.active.append(row)
    book.create_sheet("totals")["A1"] = '=COUNTIF(Sheet!B:B,"cat")'
    book.save(tmp_path / "t.xlsx")
    write_relabelled(tmp_path / "t.xlsx", tmp_path / "copy.xlsx", "label", {0: 1}, "Sheet")
    with zipfile.ZipFile(tmp_path / "copy.xlsx") as copy:
        settings = copy.read("xl/workbook.xml").decode()
    assert re.findall(r'fullCalcOnLoad="(\w+)"', settings) == ["1"]


def test_new_settings_of_calculation_stand_where_the_schema_has_them():
    start = "<x:workbook><x:sheets><x:sheet/></x:sheets><x:definedNames/>"
    end = "<x:pivotCaches/></x:workbook>"
    assert with_recalculation(start + end) == start + '<x:calcPr fullCalcOnLoad="1"/>' + end
