"""The review of tags and of numbers, by real clicks and keys."""

import numpy as np
import pandas as pd
import pytest

from noisyjax import load_dataset, run_audit
from tests.review.test_review import PHONE, export, press
from tests.synthetic import make_prices, make_tags


def test_tags_are_ticked_and_fed_back(open_page, tmp_path):
    x, truth, given = make_tags()
    names = np.array(["=1+1", "<b>bug", "ui"])
    frame = pd.DataFrame(x).assign(label=[names[row].tolist() for row in given])
    options = {"probabilities": pd.DataFrame(0.998 * truth + 0.001, columns=names), "out": tmp_path}
    run_audit(frame, **options)
    page = open_page(tmp_path, **PHONE)
    page.locator("#review-card").scroll_into_view_if_needed()
    row = int(press(page))
    [tag] = np.flatnonzero(given[row] != truth[row])
    assert f"{'add' if truth[row, tag] else 'remove'} {names[tag]}" in page.inner_text(
        "#review-row"
    )

    accepted, emptied, kept, ticked = (int(press(page, key)) for key in "ankr")
    boxes = [page.get_by_role("checkbox", name=name) for name in names]
    assert [box.is_checked() for box in boxes] == given[ticked].tolist()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for box, state in zip(boxes, (True, False, True), strict=True):
        box.set_checked(state)
    page.fill("#review-value", "U")
    assert [box.is_visible() for box in boxes] == [False, True, True]
    page.fill("#review-value", "")
    page.keyboard.press("Enter")
    page.reload()

    assert "'=1+1;ui" in export(page, tmp_path / "v.csv")["label"].tolist()
    result = run_audit(frame, verified=tmp_path / "v.csv", **options)
    labels = result.corrected("verified")["label"].map(set)
    assert result.summary["verified_rows"] == 4
    assert [labels[row] for row in (accepted, emptied, kept, ticked)] == [
        {*names[truth[accepted]]},
        set(),
        {*names[given[kept]]},
        {"=1+1", "ui"},
    ]


def test_a_number_is_typed_and_fed_back(open_page, tmp_path):
    x, expected, _, given = make_prices()
    first = run_audit(x, given, probabilities=expected, out=tmp_path).labels
    page = open_page(tmp_path)
    page.locator("#review-card").scroll_into_view_if_needed()
    assert f"Expected {first['expected_low'].iloc[0]:.4g} to" in page.inner_text("#review-row")

    accepted, kept, void, typed = (int(press(page, key)) for key in "aknr")
    for text, hint in (("ask\n", "such as 1250.5"), ("19,105\n", "19105 for the whole")):
        page.fill("#review-value", "")
        page.keyboard.type(text)
        assert hint in page.inner_text("#review-hint")
    page.fill("#review-value", "-12,5")
    page.click("#review-save")

    export(page, tmp_path / "v.csv")
    result = run_audit(x, given, probabilities=expected, out=tmp_path, verified=tmp_path / "v.csv")
    labels = result.corrected("verified")["label"][[accepted, kept, void, typed]]
    np.testing.assert_equal(
        labels.to_numpy(), [first["suggested_label"][accepted], given[kept], np.nan, -12.5]
    )
    assert result.labels["p_wrong"][[kept, typed]].tolist() == [0, 1]


def opened(open_page, folder):
    page = open_page(folder)
    page.locator("#review-card").scroll_into_view_if_needed()
    return page


def test_a_typed_tag_is_ticked_and_the_editor_reopens_on_the_correction(open_page, tmp_path):
    names = np.array(["a, b", "bug", "bugfix", "x|y"])
    ticks = np.eye(4, dtype=bool)[np.arange(60) % 4]
    frame = pd.DataFrame({"x": range(60), "label": [names[row].tolist() for row in ticks]})
    options = {"probabilities": pd.DataFrame(0.9 * ticks + 0.05, columns=names), "task": "tags"}
    run_audit(frame, out=tmp_path, **options)
    page = opened(open_page, tmp_path)
    page.select_option("#review-filter", label="a, b")
    row = int(press(page, "r"))
    for typed, hint in (("nothing\n", "No such tag"), ("bu\n", "Several"), ("Bug\n", "a, b, bug.")):
        page.fill("#review-value", "")
        page.keyboard.type(typed)
        assert hint in page.inner_text("#review-hint")
    press(page, "Enter", "ArrowLeft", "r")
    page.keyboard.type("x|")
    page.click("#review-save")

    export(page, tmp_path / "v.csv")
    result = run_audit(frame, verified=tmp_path / "v.csv", **options)
    assert result.corrected()["label"][row] == ["a, b", "bug", "x|y"]


@pytest.mark.parametrize(
    ("write", "typed"),
    [
        (
            lambda x: f"{x:.1f}%",
            {"33%": "33.0%", "33.1": "33.1%", "440,3 %": "440.3%", "-1.234": "-1.234%"},
        ),
        (
            lambda x: f"${100 * x:,.2f}",
            {"19,105": "$19,105.00", "$1,250.5": "$1,250.50", "1.125": "$1.125"},
        ),
        (
            lambda x: f"{20 * x:,.0f} €".replace(",", "."),
            {"19.105": "19.105 €", "882": "882 €", "19,105 €": "19,105 €"},
        ),
        (lambda x: f"{x:.0f}", {"27.9350": "27.935", "1e-7": "0.0000001", "1 250": "1250"}),
        (lambda x: f"{x + 0.001:.3f}", {"27.935": "27.935", "-56.847": "-56.847"}),
    ],
    ids=["per cent", "dollars", "euros", "whole", "three decimals"],
)
def test_numbers_are_shown_typed_and_written_in_their_columns_form(
    open_page, tmp_path, write, typed
):
    x, expected, _, given = make_prices()
    cells = [*map(write, given)]
    pd.DataFrame({"x": x[:, 0], "label": cells}).to_csv(tmp_path / "t.csv", index=False)
    data = load_dataset(tmp_path / "t.csv", task="number")
    scale = np.median(np.array(data.classes, float)[data.y] / given)
    options = {"probabilities": scale * expected, "out": tmp_path / "out"}
    run_audit(data, **options)
    page, wanted = opened(open_page, tmp_path / "out"), [*cells]
    press(page, "k")
    for text, cell in typed.items():
        assert f"Labelled {cells[int(press(page))]}." in page.inner_text("#review-row")
        wanted[int(press(page, "r"))] = cell
        page.keyboard.type(text + "\n")
        press(page, "ArrowLeft", "r", "Enter")  # Saving it again must keep the correction.

    export(page, tmp_path / "v.csv")
    result = run_audit(data, verified=tmp_path / "v.csv", save_corrected=True, **options)
    assert pd.read_csv(result.files["corrected/t.csv"], dtype=str)["label"].tolist() == wanted
    changes = pd.read_csv(result.files["changes.csv"], dtype=str)
    assert sorted(changes["label"].str.lstrip("'")) == sorted(typed.values())
    stored = run_audit(data, verified=tmp_path / "out/verified.json", probabilities=expected)
    assert stored.corrected()["label"].tolist() == wanted


def test_a_prediction_is_not_offered_as_a_repair(open_page, tmp_path):
    x, expected, truth, given = make_prices()
    run_audit(x, given, probabilities=expected, out=tmp_path)
    page, words = opened(open_page, tmp_path), {}
    for _ in range(20):
        text = page.inner_text("#review-row"), page.inner_text("#review-accept-words")
        words[int(press(page, "ArrowRight"))] = text
    shifted, scaled = min(words), max(row for row in words if row < 24)
    assert f"decimal point moved: {truth[shifted]:g}" in words[shifted][0]
    assert "no measurement" in words[scaled][0] and words[scaled][1] == "Use the prediction"


def test_awkward_classes_and_ids_are_read_back_exactly(open_page, tmp_path):
    names = ["NA", "1.0e3", "'=x", 'a "b"; c', "two\nlines", "-", "007", "7", "né\tà", "None"]
    ids = [f"{start}{n}" for n in range(6) for start in ("", "0", "'", "=", "a;", '"', "-")]
    frame = pd.DataFrame({"id": ids, "x": range(42), "label": (names * 5)[:42]})
    options = {"probabilities": np.full((42, 10), 0.1), "task": "classes"}
    run_audit(frame, out=tmp_path, **options)
    page = opened(open_page, tmp_path)
    for _ in ids:
        press(page, "k")
    export(page, tmp_path / "v.csv")
    result = run_audit(frame, verified=tmp_path / "v.csv", **options)
    assert result.summary["verified_rows"] == 42 and result.changes().empty


def test_spot_checks_in_the_page_make_the_other_suggestions_sure(open_page, tmp_path):
    truth = np.arange(1500) % 3
    labels = (truth + (np.arange(1500) % 5 == 0)) % 3
    options = {"labels": labels, "probabilities": np.eye(3)[truth] * 0.85 + 0.05}
    run_audit(**options, out=tmp_path)
    page = opened(open_page, tmp_path)
    page.click("#review-spot")
    press(page, *"a" * 35)
    export(page, tmp_path / "v.csv")
    result = run_audit(**options, verified=tmp_path / "v.csv")
    assert result.summary["changes"] == {"yours": 35, "model": 265}
    assert result.corrected()["label"].tolist() == truth.tolist()


def test_the_page_of_corrected_data_exports_no_old_row_as_random(open_page, tmp_path):
    truth = np.arange(90) % 3
    frame = pd.DataFrame({"x": np.sqrt(range(90)), "label": (truth + (np.arange(90) < 3)) % 3})
    options = {"probabilities": np.eye(3)[truth] * 0.85 + 0.05}
    run_audit(frame, out=tmp_path / "a", **options)
    page = opened(open_page, tmp_path / "a")
    press(page, "m", *"kkkkk")
    assert {*export(page, tmp_path / "v.csv")["sample"]} == {"random"}

    run_audit(frame.assign(label=truth), out=tmp_path / "b", **options)
    page = open_page(tmp_path / "b", page)
    page.click("#review-carry")
    assert export(page, tmp_path / "w.csv")["sample"].tolist() == ["chosen"] * 5
