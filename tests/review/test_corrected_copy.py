"""Verified rows stay with their content, and a corrected copy differs only in its labels."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from noisyjax import InputError, run_audit
from tests.synthetic import idx_bytes, make_blobs


def corrected(source, fixes, **options):
    """Audits four rows of two classes, and returns the copy in which `fixes` are made."""
    verified = pd.DataFrame({"id": list(fixes), "label": list(fixes.values()), "sample": "chosen"})
    options |= {"verified": verified, "corrections": "verified", "save_corrected": True}
    out = source.parent / "out"
    run_audit(source, probabilities=np.full((4, 2), 0.5), out=out, **options)
    return out / "corrected" / source.name


@pytest.mark.parametrize(
    "text",
    [
        ',phone,amount,label\n0,+44 20,"-1,234.50",<+|->\n1, x ,-5%,-\n2,=A1,3,+\n3,y,4.5,<|+>\n',
        '\ufeffTitle\r\n\r\nlabel;x\r\n"<+|->";1,5\r\n;\r\n"-";"a\r\n""b"\r\n\r\n"+";3\r\n<|"+">;4',
        'x\tlabel\tz\r1\t <+|-> \t5\r2\t-\t12" pizza\rx\tlabel\tz\r3\t+\t\r4\t<|+>\t\r',
    ],
    ids=["guards", "spreadsheet", "tabs"],
)
def test_a_csv_copy_differs_only_in_its_labels(tmp_path, text):
    """In the text, <old|new> marks a label that changes."""
    before, after = (
        pd.Series([text]).str.replace(r"<(.*?)\|(.*?)>", side, regex=True)[0].encode()
        for side in (r"\1", r"\2")
    )
    (tmp_path / "t.csv").write_bytes(before)
    assert corrected(tmp_path / "t.csv", {0: "-", 3: "+"}).read_bytes() == after


def test_a_parquet_copy_keeps_its_types_and_metadata(tmp_path):
    def table(labels):
        columns = {"n": [2**60 + 1, None, 3, 4], "label": pa.array(labels, pa.int8())}
        return pa.table(columns).replace_schema_metadata({"who": "me"})

    pa.parquet.write_table(table([5, 7, 5, None]), tmp_path / "t.parquet", compression="zstd")
    copy = corrected(tmp_path / "t.parquet", {0: 7, 3: 5})
    assert pa.parquet.read_table(copy).equals(table([7, 7, 5, 5]), check_metadata=True)
    assert pa.parquet.read_metadata(copy).row_group(0).column(0).compression == "ZSTD"


def test_copies_of_arrays_keep_their_encoding(tmp_path):
    x, y = np.arange(16, dtype=np.uint8).reshape(4, 2, 2), np.array([0, 1, 0, 1], np.uint8)
    for name in ("npz", "npy/set", "idx/set"):
        (tmp_path / name).mkdir(parents=True)
    np.savez_compressed(tmp_path / "npz/a.npz", x=x, y=np.eye(2, dtype=bool)[y], note="mine")
    with np.load(corrected(tmp_path / "npz/a.npz", {0: 1})) as copy:
        assert copy["y"].dtype == bool and copy["y"].argmax(1).tolist() == [1, 1, 0, 1]
        assert (copy["x"] == x).all() and copy["note"] == "mine"

    np.save(tmp_path / "npy/set/x.npy", x)
    np.save(tmp_path / "npy/set/y.npy", y)
    assert np.load(corrected(tmp_path / "npy/set", {0: 1}) / "y.npy").tolist() == [1, 1, 0, 1]

    (tmp_path / "idx/set/train-images-idx3-ubyte").write_bytes(idx_bytes(x))
    (tmp_path / "idx/set/train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(y)))
    labels = corrected(tmp_path / "idx/set", {0: 1}) / "train-labels-idx1-ubyte.gz"
    assert gzip.decompress(labels.read_bytes()) == idx_bytes(np.array([1, 1, 0, 1], np.uint8))


@pytest.mark.parametrize("dtype", ["uint8", "UInt8", "Sparse[uint8]"])
def test_a_column_of_bytes_widens_for_a_corrected_number(dtype):
    ages = np.arange(20, 60)
    verified = pd.DataFrame({"id": [0], "label": [300], "sample": "chosen"})
    options = {"task": "number", "probabilities": ages + np.cos(ages), "verified": verified}
    result = run_audit(labels=pd.Series(ages).astype(dtype), **options)
    assert result.corrected()["label"].tolist() == [300, *ages[1:]]


@pytest.mark.parametrize(
    ("dtype", "age", "wider"),
    [
        ("int8", 300, "int64"),
        ("UInt8", -1, "Int64"),
        ("UInt8", 2.5, "Float64"),
        ("int8[pyarrow]", 2.5, "double[pyarrow]"),
    ],
)
def test_a_parquet_column_of_bytes_widens_and_stays_readable(tmp_path, dtype, age, wider):
    ages = np.arange(20, 60)
    table = pd.DataFrame({"x": np.sin(ages), "label": pd.Series(ages).astype(dtype)})
    table.to_parquet(tmp_path / "t.parquet")
    verified = pd.DataFrame({"id": [0], "label": [age], "sample": "chosen"})
    options = {"task": "number", "probabilities": ages + np.cos(ages), "verified": verified}
    run_audit(tmp_path / "t.parquet", out=tmp_path / "out", save_corrected=True, **options)
    copy = pd.read_parquet(tmp_path / "out/corrected/t.parquet")
    assert copy["label"].tolist() == [age, *ages[1:]]
    assert copy["label"].dtype == wider


def test_a_file_of_one_column_keeps_the_row_that_loses_its_label(tmp_path):
    labels = np.arange(40) % 2
    pd.DataFrame({"label": labels}).to_csv(tmp_path / "t.csv", index=False)
    verified = pd.DataFrame({"id": [3], "label": ["(none of these)"], "sample": "chosen"})
    options = {"probabilities": 0.1 + 0.8 * np.eye(2)[labels], "verified": verified}
    run_audit(tmp_path / "t.csv", out=tmp_path / "out", save_corrected=True, **options)
    copy = pd.read_csv(tmp_path / "out/corrected/t.csv")
    np.testing.assert_equal(copy["label"].tolist(), [*labels[:3], np.nan, *labels[4:]])

    # The copy's rows keep their numbers, so a second correction goes to the right one.
    options["verified"] = pd.DataFrame({"id": [3, 4], "label": [1, 1], "sample": "chosen"})
    source = tmp_path / "out/corrected/t.csv"
    run_audit(source, out=tmp_path / "again", save_corrected=True, **options)
    copy = pd.read_csv(tmp_path / "again/corrected/t.csv")
    assert copy["label"].tolist() == [*labels[:3], 1, 1, *labels[5:]]


def test_integers_with_a_missing_label_widen_to_floats():
    ages = np.arange(20, 60)
    verified = pd.DataFrame({"id": [0], "label": [2.5], "sample": "chosen"})
    options = {"task": "number", "probabilities": ages + np.cos(ages), "verified": verified}
    result = run_audit(labels=pd.Series([*ages[:-1], None], dtype="Int8"), **options)
    expected = pd.array([2.5, *ages[1:-1], None], "Float64")
    pd.testing.assert_extension_array_equal(result.corrected()["label"].array, expected)


def test_all_parts_of_a_parquet_folder_widen_alike(tmp_path):
    ages = np.arange(20, 60)
    table = pd.DataFrame({"x": np.sin(ages), "label": ages.astype(np.int8)})
    source = tmp_path / "parts"
    source.mkdir()
    table[:20].to_parquet(source / "a.parquet", index=False)
    table[20:].to_parquet(source / "b.parquet", index=False)
    schema = pyarrow.parquet.read_schema(source / "a.parquet")
    pyarrow.parquet.write_metadata(schema, source / "_common_metadata")
    verified = pd.DataFrame({"id": [39], "label": [300], "sample": "chosen"})
    options = {"task": "number", "probabilities": ages + np.cos(ages), "verified": verified}
    run_audit(source, out=tmp_path / "out", save_corrected=True, **options)
    assert pd.read_parquet(tmp_path / "out/corrected/parts")["label"].tolist() == [*ages[:39], 300]
    assert not (tmp_path / "out/corrected/parts/_common_metadata").exists()  # It would say int8.


def test_a_fraction_among_integers_too_large_for_floats_is_refused(tmp_path):
    labels = 2**60 + 1 + 2**50 * np.arange(40)
    pd.DataFrame({"x": np.arange(40) % 7, "label": labels}).to_parquet(tmp_path / "t.parquet")
    verified = pd.DataFrame({"id": [0], "label": [2.5], "sample": "chosen"})
    options = {"task": "number", "probabilities": labels * 1.001, "verified": verified}
    with pytest.raises(InputError, match="very large integers"):
        run_audit(tmp_path / "t.parquet", out=tmp_path / "out", save_corrected=True, **options)


def test_an_idx_copy_takes_any_number_that_a_byte_can_hold(tmp_path):
    ages = np.arange(20, 60, dtype=np.uint8)
    source = tmp_path / "faces"
    source.mkdir()
    images = np.arange(160, dtype=np.uint8).reshape(40, 2, 2)
    (source / "train-images-idx3-ubyte").write_bytes(idx_bytes(images))
    (source / "train-labels-idx1-ubyte").write_bytes(idx_bytes(ages))

    def labels_with_first_age(age):
        out = tmp_path / f"out_{age}"
        verified = pd.DataFrame({"id": [0], "label": [age], "sample": "chosen"})
        options = {"task": "number", "verified": verified, "save_corrected": True}
        run_audit(source, probabilities=ages + np.cos(ages), out=out, **options)
        return (out / "corrected/faces/train-labels-idx1-ubyte").read_bytes()

    assert labels_with_first_age(99) == idx_bytes(np.array([99, *ages[1:]], np.uint8))
    with pytest.raises(InputError, match="cannot take the corrected label 300"):
        labels_with_first_age(300)


@pytest.fixture(scope="module")
def table():
    """A table without ids, good probabilities for it, and its true labels."""
    x, truth = make_blobs(300)
    y = np.where(np.arange(300) % 12 == 0, (truth + 1) % 3, truth)
    p = 0.85 * np.eye(3)[truth] + np.random.default_rng(0).dirichlet([9] * 3, 300) * 0.15
    return pd.DataFrame(x).assign(label=y), p, truth


def audit(table, rows, **options):
    frame, p, _ = table
    return run_audit(frame.iloc[rows], probabilities=p[rows], **options)


ALL = np.arange(300)
CHANGES = {"first gone": ALL[1:], "middle gone": np.delete(ALL, 120), "sorted": ALL[::-1]}


@pytest.mark.parametrize("change", CHANGES)
def test_verified_rows_follow_their_content_or_are_refused(table, change):
    truth, rows = table[2], CHANGES[change]
    sample = audit(table, ALL).to_verify.head(80)
    sample = sample.assign(label=truth[sample["id"]])
    found = audit(table, rows, verified=sample).labels.sort_index()
    checked = found["verified"].to_numpy() == 1
    assert set(rows[checked]) == set(sample["id"]) & set(rows)
    assert found["suggested_label"][checked].tolist() == truth[rows[checked]].tolist()

    bare = sample.drop(columns="fingerprint").query("id < 299")
    assert audit(table, ALL, verified=bare).summary["verified_rows"] == len(bare)
    with pytest.raises(InputError, match="made for another version"):
        audit(table, rows, verified=bare)


def test_verified_rows_of_other_content_are_refused(table):
    sample = audit(table, ALL[:150]).to_verify.assign(label=0)
    with pytest.raises(InputError, match="made for another table"):
        audit(table, ALL[150:], verified=sample)


def test_verified_rows_may_show_that_two_classes_were_swapped(table):
    verified = pd.DataFrame({"id": ALL[:90], "label": np.array([1, 0, 2])[table[2][:90]]})
    assert audit(table, ALL, verified=verified).summary["noise_rate"] > 0.6


@pytest.mark.parametrize(("count", "note"), [(1, "cannot be judged"), (2, "doubts every row")])
def test_a_tiny_class_is_never_relabelled_away(table, count, note):
    frame, p, _ = table
    frame = frame.assign(label=frame["label"].mask(frame.index.isin([1, 2][:count]), 3))
    result = run_audit(frame, probabilities=np.pad(p, [(0, 0), (0, 1)]))
    assert (result.corrected()["label"] == 3).sum() == count
    assert sum(note in warning for warning in result.summary["warnings"]) == 1


def test_probabilities_may_end_in_a_separator_but_lack_no_cell(tmp_path):
    frame = pd.DataFrame({"id": ["p", "q"], "label": ["a", "b"]})
    (tmp_path / "p.csv").write_text("id,a,b,\np,0.9,0.1,\nq,0.2,0.8,\n")
    assert run_audit(frame, probabilities=tmp_path / "p.csv").summary["model_agreement"] == 1
    (tmp_path / "p.csv").write_text("id,a,b\np,0.9,0.1\nq,,0.8\n")
    with pytest.raises(InputError, match=r"empty cell in row 2 .*id q.* column 'a'"):
        run_audit(frame, probabilities=tmp_path / "p.csv")


def test_a_decision_never_passes_to_an_identical_row():
    frame = pd.DataFrame({"kind": list("aabbaabb"), "label": list("xxyyxxyy")})
    options = {"probabilities": np.full((8, 2), 0.5)}
    verified = run_audit(frame, **options).to_verify.loc[[0]].assign(label="y", sample="chosen")
    adopted = frame.assign(
        label=run_audit(frame, verified=verified, **options).corrected("verified")["label"]
    )
    assert "".join(adopted["label"]) == "yxyyxxyy"
    with pytest.raises(InputError, match="identical and have no id"):
        run_audit(adopted, verified=verified, **options)


def test_row_numbers_still_serve_beside_a_column_that_is_taken_for_the_ids():
    frame = pd.DataFrame({"PassengerId": range(1, 41), "x": range(40), "label": [0, 1] * 20})
    for first, rows in ((5, range(5, 15)), (6, range(5, 15))):  # Row numbers, and then ids.
        verified = pd.DataFrame({"id": range(first, first + 10), "label": [1, 0] * 5})
        result = run_audit(frame, probabilities=np.full((40, 2), 0.5), verified=verified)
        assert sorted(result.labels.query("verified == 1").index) == list(rows)
