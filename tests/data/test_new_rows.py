"""A model reads new rows as it read the training rows, however they are spelled now."""

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, Training, fit, load_dataset, load_model
from noisyjax.data.tables.features import encode_columns
from noisyjax.data.tables.roles import Column, Role

N = np.arange(120)
DAYS = pd.Series(pd.date_range("2024-01-01", periods=120, freq="3D"))
TABLE = pd.DataFrame(
    {
        "zone": np.array(["1", "2", "4", "north", "south"])[N % 5],
        "day": DAYS.dt.strftime("%d.%m.%Y"),
        "member": np.array(["yes", "no"])[N // 7 % 2],
        "price": (900 + 11.5 * (N * 7 % 120)).astype(str),
        "label": N % 5 < 2,
    }
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    [run] = fit(load_dataset(TABLE), ["plain"], Training(steps=60), progress=False)
    run.model.save(path := tmp_path_factory.mktemp("model") / "model.npz")
    return load_model(path)


SPELLINGS = {
    "codes as floats": TABLE.assign(
        zone=TABLE["zone"].replace({"1": "1.0", "2": "02", "4": "4,0"})
    ),
    "upper case": TABLE.assign(zone=TABLE["zone"].str.upper()).rename(columns=str.upper),
    "month first": TABLE.assign(day=DAYS.dt.strftime("%m/%d/%Y")),
    "typed dates": TABLE.assign(day=DAYS),
    "truth values": TABLE.assign(member=TABLE["member"] == "yes"),
    "thousands": TABLE.assign(price=TABLE["price"].astype(float).map("{:,.2f}".format)),
    "other order": TABLE[TABLE.columns[::-1]],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_another_spelling_gives_the_same_answers(model, name):
    found = model.predictions(SPELLINGS[name])
    pd.testing.assert_frame_equal(found, model.predictions(TABLE))
    assert found["problem"].isna().all()


def test_a_value_that_training_never_had_is_named(model):
    problems = model.predictions(TABLE.assign(zone=TABLE["zone"].replace("north", "east")))[
        "problem"
    ]
    assert problems.notna().tolist() == (N % 5 == 3).tolist() and "'east'" in problems[3]


def test_a_number_far_from_training_is_named(model):
    # Training's prices run evenly from 900 to 2268.5, with a median of 1584 and a spread of 507.
    prices = ["-9999", "15000", "6000", "150", "0"]  # 6000 is under three times the usual 2200.
    problems = model.predictions(TABLE.head(5).assign(price=prices))["problem"]
    assert problems.notna().tolist() == [True, True, False, False, False]
    assert (
        problems[0] == "'-9999' in column 'price' is far from the numbers that the model trained on"
    )


@pytest.mark.parametrize(
    ("column", "fine", "far_off"),
    [
        (Column("a", Role.NUMBER, 44, 7, usual=[36, 52]), [0, 13, 150], [-999, 4.9, 490]),
        (Column("a", Role.NUMBER, 10, 15, usual=[1, 100]), [0.001, 9000], [11000]),  # Skewed.
        (Column("a", Role.NUMBER, 0, 0.5, usual=[1, 1], binary=True), [0, 1], [9]),
        (Column("a", Role.NUMBER, 2008, 1.5, usual=[2007, 2009]), [2030], [8]),  # Years run on.
    ],
)
def test_how_far_a_number_may_go_depends_on_its_column(column, fine, far_off):
    problems = encode_columns("t", pd.DataFrame({"a": far_off + fine}), [column]).problems
    assert list(problems) == list(range(len(far_off)))


def test_a_mostly_empty_row_is_named_unless_training_may_have_had_one():
    columns = [Column(name, Role.NUMBER, gaps=True) for name in "abc"]
    columns += [Column("d", Role.CATEGORY, categories=["x"]), Column("y", Role.LABEL)]
    rows = [["1", None, "n/a", None], [None, None, None, "x"], ["1", "1", None, None]]
    problems = encode_columns("t", pd.DataFrame(rows, columns=[*"abcd"]), columns).problems
    assert problems == {0: "the row lacks 3 of the 4 cells that the model reads"}


def test_an_empty_text_is_one_of_a_rows_missing_cells():
    columns = [Column("a", Role.NUMBER), Column("b", Role.TEXT)]
    rows = pd.DataFrame({"a": [None, None, "1"], "b": [None, "Some words.", None]})
    problems = encode_columns("t", rows, columns).problems
    assert problems == {0: "the row lacks 2 of the 2 cells that the model reads"}


def test_predictions_have_the_type_of_the_labels(model):
    assert model.predict(TABLE).dtype == bool and (model.predict(TABLE) == TABLE["label"]).all()


def test_the_columns_of_a_frame_of_numbers_go_by_name():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
    [run] = fit((x, x["a"] > x["b"]), ["plain"], Training(steps=60), progress=False)
    np.testing.assert_array_equal(
        run.model.predict_proba(x[["b", "a"]]), run.model.predict_proba(x)
    )
    with pytest.raises(InputError, match="b"):
        run.model.predict(x.rename(columns={"b": "c"}))
