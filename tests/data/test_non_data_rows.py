"""Rows that are no examples, labels that are one class, and rows that must not merge."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from noisyjax import Dataset, InputError, load_dataset, memory
from noisyjax.data.unlabelled import read_unlabelled

HEADER = "name,weight,height,label"
ROWS = [f"n{i % 3},{1 + i * 0.37:.2f},{(i * 7) % 11 + 2},{'ab'[i % 2]}" for i in range(30)]
SUMS = "{:.2f},{}".format(*pd.read_csv(io.StringIO("\n".join(ROWS)), header=None)[[1, 2]].sum())


def load(folder, lines, name="t.csv"):
    (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    return load_dataset(folder / name)


@pytest.mark.parametrize(
    ("place", "line", "what"),
    [
        (30, f",{SUMS},", "totals"),
        (30, f"n0,{SUMS},a", "totals"),
        (30, f",{SUMS},Total", "totals"),
        (30, "Average,6.4,7,", "totals"),
        (0, f"All,{SUMS},", "totals"),
        (15, "Subtotal,50,100,", "totals"),
        (15, ",50,100,a Total", "totals"),
        (15, HEADER, "the header again"),
        (15, "\ufeff" + HEADER.upper(), "the header again"),
        (0, ",kg,cm,", "units"),
        (0, "-,-,-,-", "units"),
        (0, "text,[kg],[cm],class", "units"),
        (30, ",Source: our survey,,", "remark"),
    ],
)
def test_a_row_that_is_no_example_is_left_out_and_named(tmp_path, place, line, what):
    clean = load(tmp_path, [HEADER, *ROWS])
    data = load(tmp_path, [HEADER, *ROWS[:place], line, *ROWS[place:]])
    assert data.classes == ("a", "b") and data.ids.tolist() == list(range(30))
    np.testing.assert_array_equal(data.x, clean.x)
    [note] = data.source.notes
    assert f"row {place + 1} under" in note and what in note


def test_nor_does_it_get_a_prediction(tmp_path):
    load(tmp_path, [HEADER, *ROWS[:9], HEADER, *ROWS[9:], f"Total,{SUMS},"])
    ids, _, skipped = read_unlabelled(tmp_path / "t.csv", load_dataset(tmp_path / "t.csv").columns)
    assert len(ids) == 30 and [what for _, what in skipped] == ["the header again", "totals"]


def test_examples_that_only_resemble_such_rows_stay(tmp_path):
    rows = [row[:-1] + ("average" if row[-1] == "a" else "total") for row in ROWS]
    data = load(tmp_path, [HEADER, "n0,n/a,,", *rows, "n1,900,1,"])
    assert data.classes == ("average", "total") and len(data.y) == 32 and not data.source.notes


@pytest.mark.parametrize(
    ("labels", "classes", "note"),
    [
        ([0, 1, 2, -1], "0 1 2", "taken to mean no label"),
        (["cat", "dog", "-1"], "cat dog", "taken to mean no label"),
        ([-1, 1], "-1 1", ""),
        ([-1, 0, 1], "-1 0 1", ""),
        ([-2, -1, 0, 1, 2], "-2 -1 0 1 2", ""),
        ([-1, 9, 10], "-1 9 10", "-1 counts as a class"),
        (["cat", "cat", "Cat", "cat.", "\uff43at", "dog"], "cat dog", "'Cat' as 'cat'"),
        (["caf\u00e9", "caf\u00e9", "cafe\u0301", "tea"], "caf\u00e9 tea", "one class"),
        (["y", "y", "Y", "n", "n", "N"], "n y", "one class"),
        (list("aAbBcC"), "A B C a b c", "Letter case tells"),
        (list("NAaJjVL"), "A J L N V a j", "Letter case tells"),
        (["250.0", "250.00", "V10"], "250.0 250.00 V10", ""),
        (["1", "1", "1.0", "x"], "1 x", "'1.0' as '1'"),
        (["1.1", "1.10", "x"], "1.1 1.10 x", ""),
    ],
)
def test_which_labels_are_classes(labels, classes, note):
    data = Dataset.from_arrays(np.arange(len(labels)), labels)
    assert data.classes == tuple(classes.split())
    assert [note in found for found in data.source.notes] == [True] * bool(note)
    assert (data.y < 0).sum() == ("no label" in note)


def test_a_test_split_may_spell_its_labels_with_a_full_stop():
    data = Dataset.from_arrays(np.arange(4), [">50K", "<=50K"] * 2, [0, 1], ["<=50K.", ">50K."])
    assert (data.classes, data.y_test.tolist()) == (("<=50K", ">50K"), [0, 1])


def test_trailing_minus_signs_and_full_width_digits_are_numbers(tmp_path):
    plain = load(tmp_path, ["x,label", "-1.5,a", "12,b", "-0.07,a", "3.25,b", "-40,a"])
    odd = ["1.5-,a", "\uff11\uff12,b", "7%-,a", "\uff13\uff0e\uff12\uff15,b", "$40-,a"]
    np.testing.assert_allclose(load(tmp_path, ["x,label", *odd]).x, plain.x, rtol=1e-6)


@pytest.mark.parametrize(
    "lines",
    [
        ['"Great,1.5,3,a', 'a 12" pizza,2.5,4,b'],
        ['"Great,1.5,3,a', 'size 12",2.5,4,b'],
        ['n0,1.5,3,"a', 'n1,2.5,4,b"'],
    ],
)
def test_a_stray_quote_never_merges_two_rows(tmp_path, lines):
    with pytest.raises(InputError, match="line 12, the quote"):
        load(tmp_path, [HEADER, *ROWS[:10], *lines, *ROWS[10:]])


def test_a_class_may_be_called_subtotal_unless_its_rows_are_sums(tmp_path):
    rows = [row[:-1] + ("Subtotal gastrectomy" if row[-1] == "a" else "Wedge") for row in ROWS]
    assert len(load(tmp_path, [HEADER, *rows]).y) == 30
    data = load(tmp_path, [HEADER, *[*ROWS, f",{SUMS},Subtotal"] * 2])
    assert (data.classes, len(data.y)) == (("a", "b"), 60)


def test_a_usual_value_of_its_column_is_no_caption(tmp_path):
    rows = [row.replace("n1", "average") for row in ROWS]
    assert len(load(tmp_path, [HEADER, *rows, "average,2,3,c"]).y) == 31


def test_a_column_may_have_several_lines_in_most_cells(tmp_path):
    rows = [f'{i * i},"Main St, Apt {i}\n75001, Paris",{"ab"[i % 2]}' for i in range(30)]
    assert len(load(tmp_path, ["zip,address,label", *rows]).y) == 30


def test_a_header_may_leave_several_index_columns_unnamed(tmp_path):
    assert len(load(tmp_path, [",,height,label", *ROWS]).y) == 30


def test_a_space_may_stand_before_a_quote(tmp_path):
    assert load(tmp_path, [HEADER, *ROWS, 'n0, 2, 3, "a"']).classes == ("a", "b")


def test_a_quoted_cell_may_hold_lines_and_commas(tmp_path):
    assert len(load(tmp_path, [HEADER, '"Well, yes, no, so\nbye",1,2,a', *ROWS]).y) == 31


def test_parquet_integers_stay_exact_beside_a_null(tmp_path):
    large = [2**60 + 1, 2**60 + 2, None]
    pa.parquet.write_table(pa.table({"n": large, "label": large}), tmp_path / "t.parquet")
    data = load_dataset(tmp_path / "t.parquet")
    assert data.classes == tuple(map(str, large[:2]))
    assert data.source.table.read()["n"].tolist()[:2] == large[:2]


def test_arrow_backed_columns_read_as_numpys():
    columns = {
        "x": pa.array([0.5, None, 2.0, 4.0]),
        "small": pa.array([1, 2, 3, 5], pa.float32()),
        "list": pa.array([[1.0, 2.0], [3.0, 5.0], None, [0.0, 1.0]]),
        "fixed": pa.array([[1, 2], [3, 5], [7, 7], [0, 1]], pa.list_(pa.float32(), 2)),
        "kind": pa.array(["u", "v", "u", "v"]).dictionary_encode(),
        "label": pa.array([0.0, 1.0, None, 1.0]),
    }
    arrow, plain = (
        load_dataset(pa.table(columns).to_pandas(types_mapper=kind))
        for kind in (pd.ArrowDtype, None)
    )
    assert arrow.y.tolist() == [0, 1, -1, 1] and arrow.x.shape == (4, 11)
    np.testing.assert_array_equal(arrow.x, plain.x)


@pytest.mark.parametrize(
    ("line", "folder", "files", "prefix"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current"), ""),
        (
            "4:memory:/job/step",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
            "total_",
        ),
    ],
)
def test_a_control_groups_limit_refuses_a_table_at_once(
    tmp_path, monkeypatch, line, folder, files, prefix
):
    (tmp_path / "cgroup").write_text(line + "\n")
    (group := tmp_path / folder).mkdir(parents=True)
    for name, text in zip(
        (*files, "memory.stat"), ("900", "700", f"{prefix}inactive_file 50"), strict=True
    ):
        (group / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.available_bytes() == 250
    with pytest.raises(InputError, match="GiB are free"):
        load(tmp_path, [HEADER, *ROWS])
