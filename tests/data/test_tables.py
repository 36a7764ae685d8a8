"""Tables as users save them."""

import numpy as np
import pandas as pd
import pytest

from noisyjax import Grid, InputError, Training, load_dataset, load_model, run_sweep
from noisyjax.storage.spreadsheet import escape_formula, unescape_formula
from tests.synthetic import make_blobs

CLEAN = """id,size,colour,label
a,1.5,red,cat
b,1200.25,blue,NA
c,-3,red,None
d,,blue,cat
e,7,red,
"""


def load(folder, content, name="t.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(folder / name, **options)


def test_a_clean_table(tmp_path):
    data = load(tmp_path, CLEAN)
    assert (data.classes, data.y.tolist()) == (("NA", "None", "cat"), [2, 0, 1, 2, -1])
    assert data.ids.tolist() == list("abcde")
    assert [column.in_words()["use"] for column in data.columns] == [
        "unused",
        "number",
        "category",
        "unused",
    ]
    # The quartiles of -3, 1.5, 7 and 1200.25 are 0.375, 4.25 and 305.3125.
    z = (np.array([1.5, 1200.25, -3, 4.25, 7]) - 4.25) / (304.9375 / 1.349)
    np.testing.assert_allclose(data.x[:, 0], 2 * np.arcsinh(z / 2), rtol=1e-6)
    assert data.x[:, 1:].tolist() == [[0, 2, 0], [0, 0, 2], [0, 2, 0], [2, 0, 2], [0, 2, 0]]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.25", '"1,200.25"').replace("-3", "\u22123"),
        "Survey, 2026\n\n" + CLEAN,
        "Survey,,,\n,,,\n" + CLEAN.replace("\nc", "\n\n,,,\n  \nc") + ",,,\n",
        CLEAN.replace("id,", "ID,").replace("label", "Label").replace("c,-3,red", "c,-3,Red"),
        CLEAN.replace("d,,", "d,n/a,").replace("1.5", "150%").replace(",7,", ",$7,"),
        CLEAN.replace("\n", ",\n"),
    ],
    ids=range(11),
)
def test_other_spellings_give_the_same_data(tmp_path, content):
    clean, data = load(tmp_path, CLEAN), load(tmp_path, content)
    assert (data.classes, data.y.tolist()) == (clean.classes, clean.y.tolist())
    assert data.ids.tolist() == clean.ids.tolist()
    np.testing.assert_array_equal(data.x, clean.x)


def test_parquet_and_frames_agree_with_csv(tmp_path):
    clean = load(tmp_path, CLEAN)
    frame = pd.read_csv(tmp_path / "t.csv", keep_default_na=False, na_values=[""])
    frame.astype({"colour": "category"}).set_index("id").to_parquet(tmp_path / "t.parquet")
    for data in (load_dataset(frame), load_dataset(tmp_path / "t.parquet")):
        assert (data.y.tolist(), data.ids.tolist()) == (clean.y.tolist(), clean.ids.tolist())
        np.testing.assert_array_equal(data.x, clean.x)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["10", "9", "", "-1"], ("-1", "9", "10")),
        (["10.0", "9.0", "nan", "0.5"], ("0.5", "9.0", "10.0")),
        (["007", "010", "007", "9"], ("007", "9", "010")),
    ],
)
def test_numeric_labels_keep_their_spelling_and_sort_by_value(tmp_path, labels, classes):
    data = load(tmp_path, "x,label\n" + "".join(f"{i},{v}\n" for i, v in enumerate(labels)))
    assert data.classes == classes


def test_columns_that_would_mislead_are_left_out_with_a_reason():
    random, rows = np.random.default_rng(0), 40
    frame = pd.DataFrame(
        {
            "row": np.delete(np.arange(rows + 1), 5),
            "kind": ["a"] * 20 + ["b"] * 20,
            "blob": [bytes([255, i]) for i in range(rows)],
            "nothing": pd.array([None] * rows, "Float64"),
            "vector": list(random.random((rows, 2))),
            "user_id": 7 * np.arange(rows),
            "name": [f"n{i}" for i in range(rows)],
            "same": 1,
            "empty": np.nan,
            "day": ["3 Jan 2024", "2024-01-04"] * 20,
            "tiny": 1e-40 * np.arange(rows) ** 2,
            "huge": 1e12 + np.arange(rows) ** 2,
            "dirty": [*random.random(rows - 9).astype(str), *["#DIV/0!"] * 3, *["broken"] * 6],
            "label": np.arange(rows) // 20,
        }
    )
    data = load_dataset(frame)
    assert [c.name for c in data.columns if c.width] == [
        "day",
        "tiny",
        "huge",
        "dirty",
        "vector 0",
        "vector 1",
    ]
    np.testing.assert_allclose(data.x[:, 7], data.x[:, 8], atol=1e-6)  # After those of the day.
    assert "6 of its cells ('broken')" in data.columns[-4].warning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("label", "kind"), "no column label.*id, size, colour, kind"),
        (CLEAN.replace("\nb,", "\na,"), "duplicate ids: 'a'"),
        (CLEAN.replace("\nb,", "\n,"), "no id in row 1"),
        (CLEAN.replace("colour", "size"), "two columns called 'size'"),
        (CLEAN + "f,1\n", "row of 2 cells under a header of 4.*'f,1'"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("x;label\n1,234;a\n950;b\n", "'1,234', whose comma may mark decimals or thousands"),
        ("x,label\n" + "".join(f"1,r{i}\n" for i in range(90)), "like an id"),
        ("x;label\n1.200;a\n950;b\n", "'1.200', whose point may mark decimals or thousands"),
        ("age,smoker,kind\n1,n,a\n2,y,b\n", "no column label.*age, smoker, kind"),
        (CLEAN.replace("NA", '"NA'), "quote before 'NA' is not closed"),
        ("x,label\n", "no rows"),
        ("\n\n", "is empty"),
    ],
    ids=range(13),
)
def test_bad_tables_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content)


def test_a_damaged_parquet_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a Parquet file"):
        load(tmp_path, CLEAN, "t.parquet")


def test_formulas_are_escaped_and_numbers_are_not():
    cells = ["=1", "@a", "+a", "-1-1", "'=a", "-1.5e3", "+2", "'a", "a=b"]
    assert list(map(escape_formula, cells)) == ["'=1", "'@a", "'+a", "'-1-1", "''=a", *cells[5:]]
    assert [unescape_formula(escape_formula(cell)) for cell in cells] == cells


@pytest.mark.usefixtures("no_plots")
def test_a_sweep_trains_on_a_table_and_its_model_reads_frames(tmp_path):
    x, y = make_blobs(300)
    frame = pd.DataFrame(1e6 * x).assign(kind=np.array(["a", "b", "c"])[y])
    frame.loc[0, "kind"] = None
    grid = Grid(methods=["plain"], noise_levels=[0.1], seeds=[0])
    data = load_dataset(frame, label_column="kind")
    result = run_sweep(data, grid, Training(steps=60), out=tmp_path, save_models=True)
    [run] = result.runs
    assert run.test_accuracy > 0.9 and run.realised_noise == pytest.approx(0.1, abs=0.005)
    assert "1 rows of the data frame have no label" in result.config["notes"][0]
    model = load_model(tmp_path / "models" / f"{run.run_id}.npz")
    assert (model.predict(frame.iloc[:, ::-1]) == frame["kind"]).mean() > 0.9
    with pytest.raises(InputError, match="must be a data frame"):
        model.predict(x)


def test_a_sweep_refuses_an_array_with_a_missing_label(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.eye(4), y=[0, np.nan, 1, 1])
    with pytest.raises(InputError, match=r"missing label .* in row 1"):
        run_sweep(tmp_path / "a.npz")
