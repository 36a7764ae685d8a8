"""Numbers as labels, in the forms that people and spreadsheets give them."""

import json

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, load_dataset, run_audit
from noisyjax.tasks.numbers.form import NumberForm, read_typed


def load(cells, **columns):
    frame = pd.DataFrame({"x": np.arange(len(cells)) % 3, "label": cells, **columns})
    return load_dataset(frame, task="number")


@pytest.mark.parametrize(
    ("cells", "labels", "written"),
    [
        (["$5,100.41", "$7.00", "-$3.50"], ["5100.41", "7", "-3.5"], "-$1,234.50"),
        (["$5,100.41", "$7.00", "($3.50)"], ["5100.41", "7", "-3.5"], "($1,234.50)"),
        (["$5,100", "$7", "$-3"], ["5100", "7", "-3"], "$-1,234.5"),
        (["440.3%", "7.0%", "-0.7%"], ["4.403", "0.07", "-0.007"], "-123450.0%"),
        (["5.440 €", "882 €", "539 €", "101 €"], ["5440", "882", "539", "101"], "-1.234,5 €"),
        (["5.440,10 €", "8,00 €", "3,50- €"], ["5440.1", "8", "-3.5"], "1.234,50- €"),
        (["12 kg", "70.3 kg", "5 KG", "9"], ["12", "70.3", "5", "9"], "-1234.5 kg"),
        (["1 day", "2 days", "30 days"], ["1", "2", "30"], "-1234.5 days"),
        (["12\u202f345,6", "7,5"], ["12345.6", "7.5"], "-1\u202f234,5"),
        (["CHF 12'345.60", "CHF 7.50"], ["12345.6", "7.5"], "-CHF 1'234.50"),
        (["₹1,23,456", "₹5,100", "₹1,20,00,000"], ["123456", "5100", "12000000"], "-₹1,234.5"),
        (["882,- €", "75,- €"], ["882", "75"], "-1234.5 €"),
        (["1.659", "1.702", "2.010"], ["1.659", "1.702", "2.01"], "-1234.500"),
        (["1e-3", "2.5E2", "n/a"], ["0.001", "250", None], "-1234.5"),
    ],
)
def test_a_column_is_read_and_written_in_one_form(cells, labels, written):
    data = load(cells)
    form = data.task.form
    assert data.names(data.y).tolist() == labels
    assert form.write("-1234.5") == written
    assert read_typed("verified", [written], form) == ["-1234.5"]
    assert NumberForm(**json.loads(json.dumps(form._asdict()))) == form


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["5.441 €", "882 €"], "'5.441 €', whose point may mark decimals or thousands"),
        (["5.440 €", "12.882 €"], "point may mark"),
        (["5.440 kg", "882 kg"], "point may mark"),
        (["5,440", "12,882"], "comma may mark"),
        (["5 kg", "6 kg", "13 lb"], "several units, such as '5 kg' and '13 lb'"),
    ],
)
def test_a_column_that_reads_in_two_ways_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        load(cells)


def test_other_columns_may_show_the_decimal_mark():
    data = load(["5,440", "12,882"], width=["1,5", "2,25"])
    assert data.names(data.y).tolist() == ["5.44", "12.882"]
    with pytest.raises(InputError, match="point may mark"):
        load(["5.440", "12.882"], width=["1,5", "2,25"])


def test_measurements_with_a_unit_need_no_task():
    frame = pd.DataFrame({"x": np.arange(60) % 3, "label": [f"{k / 4} kg" for k in range(60)]})
    assert load_dataset(frame).task.name == "number"
    assert load_dataset(frame.assign(label=["1 star", "2 stars"] * 30)).task.name == "classes"


DOLLARS = NumberForm(prefix="$", thousands=",", decimals=2)
EUROS = NumberForm(suffix=" €", decimal=",", thousands=".", whole=True)


@pytest.mark.parametrize(
    ("form", "typed", "labels"),
    [
        (NumberForm(suffix="%", per_cent=True), ["33%", "33.1", "?"], ["0.33", "0.331", None]),
        (DOLLARS, ["19,105", "$7", "", "27.935"], ["19105", "7", None, "27.935"]),
        (EUROS, ["19.105", "19,105 €"], ["19105", "19.105"]),
        (NumberForm(), ["27.935", "33"], ["27.935", "33"]),
        (NumberForm(), ["27,935", "3,5"], ["27.935", "3.5"]),
    ],
)
def test_typed_numbers_are_read_by_the_columns_form(form, typed, labels):
    assert read_typed("verified", typed, form) == labels


def test_numbers_that_a_program_wrote_have_a_decimal_point_in_any_column():
    task = load(["5.440 €", "882 €", "539 €", "101 €"]).task
    assert task.read_typed("verified", ["27.935", "33"], are_plain=True) == ["27.935", "33"]
    assert task.read_typed("verified", ["27.935", "33"], are_plain=False) == ["27935", "33"]


@pytest.mark.parametrize(
    ("form", "typed", "message"),
    [
        (NumberForm(), ["19,105"], "'19,105', whose comma may mark decimals or thousands"),
        (NumberForm(whole=True), ["19.105"], "point may mark"),
        (DOLLARS, ["19,105", "3,5"], "comma may mark"),
        (NumberForm(), ["33%"], "written like '12'"),
        (NumberForm(suffix=" kg"), ["3 lb"], "written like '12 kg'"),
    ],
)
def test_typed_numbers_that_read_in_two_ways_are_refused(form, typed, message):
    with pytest.raises(InputError, match=message):
        read_typed("verified", typed, form)


def test_a_correction_is_written_in_the_columns_form(tmp_path):
    amounts = 1000.0 + 37 * np.arange(40) + np.arange(40) % 3
    frame = pd.DataFrame({"x": np.arange(40) % 3, "label": [f"${x:,.2f}" for x in amounts]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    result = run_audit(
        tmp_path / "t.csv",
        probabilities=amounts + np.arange(40) % 5,
        task="number",
        verified=pd.DataFrame({"id": [0, 1], "label": ["5100.4", "-7"], "sample": "chosen"}),
        corrections="verified",
        save_corrected=True,
        out=tmp_path / "out",
    )
    expected = ["$5,100.40", "-$7.00", *frame["label"][2:]]
    assert result.corrected("verified")["label"].tolist() == expected
    assert pd.read_csv(tmp_path / "out/corrected/t.csv")["label"].tolist() == expected
    assert pd.read_csv(tmp_path / "out/corrected.csv")["label"][0] == "$5,100.40"


def test_whole_amounts_are_read_alike_as_a_feature():
    euros = load([1, 2, 3, 4], price=["5.440 €", "882 €", "539 €", "101 €"])
    np.testing.assert_array_equal(euros.x, load([1, 2, 3, 4], price=[5440, 882, 539, 101]).x)


def test_indian_grouping_is_read_in_features_and_kept_in_corrections():
    data = load(["1,23,456", "5,100", "70"], rent=["₹1,20,000", "₹9,500", "₹15,000"])
    assert data.task.form.write("12345678.5") == "1,23,45,678.5"
    assert data.columns[-1].centre == 15000
