"""The review of tags and of numbers, by real clicks and keys."""

import re

import numpy as np
import pandas as pd
import pytest

from noisyjax import load_dataset, run_audit
from tests.review.test_review import PHONE, export, go_to, press
from tests.synthetic import make_prices, make_tags


def test_tags_are_ticked_and_fed_back(open_page, tmp_path):
    x, truth, given = make_tags()
    names = np.array(["=1+1", "<b>bug", "ui"])
    frame = pd.DataFrame(x).assign(label=[names[row].tolist() for row in given])
    options = {"probabilities": pd.DataFrame(0.998 * truth + 0.001, columns=names), "out": tmp_path}
    run_audit(frame, **options)
    page = open_page(tmp_path, **PHONE)
    page.locator("#review-card").scroll_into_view_if_needed()
    row = int(go_to(page, *np.flatnonzero((given != truth).sum(1) == 1)))
    [tag] = np.flatnonzero(given[row] != truth[row])
    change = f"{'add' if truth[row, tag] else 'remove'} {names[tag]}"
    assert page.inner_text("#review-accept-words").lower() == change
    assert change in page.locator("h2:text('Top suspects') ~ div table").first.inner_text()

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
    run_audit(x, given, probabilities=expected, out=tmp_path)
    page = opened(open_page, tmp_path)

    kept, void, typed = (int(press(page, key)) for key in "knr")
    for text, hint in (("ask\n", "such as 1250.5"), ("19,105\n", "19105 for the whole")):
        page.fill("#review-value", "")
        page.keyboard.type(text)
        assert hint in page.inner_text("#review-hint")
    page.fill("#review-value", "-12,5")
    page.click("#review-save")

    export(page, tmp_path / "v.csv")
    result = run_audit(x, given, probabilities=expected, out=tmp_path, verified=tmp_path / "v.csv")
    labels = result.corrected("verified")["label"][[kept, void, typed]]
    np.testing.assert_equal(labels.to_numpy(), [given[kept], np.nan, -12.5])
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
    row = int(go_to(page, *range(0, 60, 4)))
    press(page, "r")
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


def test_only_a_row_with_no_number_is_offered_the_prediction(open_page, tmp_path):
    x, expected, truth, given = make_prices()
    given[30] = np.nan
    run_audit(x, 1000 * given, probabilities=1000 * expected, out=tmp_path)
    page = opened(open_page, tmp_path)
    go_to(page, 0)  # Its decimal point has slipped.
    assert float(page.inner_text("#review-accept-words").split()[-1]) == pytest.approx(
        1000 * truth[0]
    )
    right_row = int(go_to(page, *range(31, len(given))))  # It is offered such a change too.
    factor = float(page.inner_text("#review-accept-words").split()[-1]) / (1000 * given[right_row])
    assert abs(np.log10(factor)) == pytest.approx(1) and "predict" not in page.inner_text(
        "#review-card"
    )
    page.select_option("#review-filter", label="(no label)")
    assert press(page) == "30" and "Use the prediction" in page.inner_text("#review-accept")
    assert not re.search(r"\de\+\d", page.inner_text("main"))


def test_a_phone_keeps_the_text_and_save_in_view_while_tags_are_ticked(open_page, tmp_path):
    names = np.array([f"a tag with a long name, number {number}" for number in range(40)])
    ticks = np.eye(40, dtype=bool)[np.arange(120) % 40]
    frame = pd.DataFrame({"text": [f"note {row} " + "of some length " * 60 for row in range(120)]})
    frame["label"] = [names[row].tolist() for row in ticks]
    probabilities = pd.DataFrame(0.9 * np.roll(ticks, 1, axis=1) + 0.05, columns=names)
    run_audit(frame, probabilities=probabilities, task="tags", out=tmp_path)
    page = open_page(tmp_path, **PHONE | {"viewport": {"width": 360, "height": 640}})
    page.select_option("#review-filter", label=names[5])
    page.locator("#review-card").scroll_into_view_if_needed()
    shown = {int(press(page, "ArrowRight")) % 40 for _ in range(4)}
    assert shown == {4, 5}  # The rows that have the tag, and those for which it is suggested.

    row = press(page, "r")
    page.get_by_role("checkbox", name=names[-1]).check()
    assert f"note {row} " in page.inner_text("#review-reminder")
    for part in ("#review-reminder", "#review-save"):
        box = page.locator(part).bounding_box()
        assert 0 <= box["y"] < box["y"] + box["height"] <= 640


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


def test_the_queue_in_the_page_makes_the_other_suggestions_sure(open_page, tmp_path):
    truth = np.arange(1500) % 3
    labels = (truth + (np.arange(1500) % 5 == 0)) % 3
    options = {"labels": labels, "probabilities": np.eye(3)[truth] * 0.85 + 0.05}
    run_audit(**options, out=tmp_path)
    page = opened(open_page, tmp_path)
    mended = 0
    while mended < 50:
        is_wrong = int(press(page)) % 5 == 0
        press(page, "a" if is_wrong else "k")
        mended += is_wrong
    export(page, tmp_path / "v.csv")
    result = run_audit(**options, verified=tmp_path / "v.csv")
    assert result.summary["changes"] == {"yours": 50, "model": 250}
    assert result.corrected()["label"].tolist() == truth.tolist()


def test_the_page_of_corrected_data_exports_no_old_row_as_queued(open_page, tmp_path):
    truth = np.arange(90) % 3
    frame = pd.DataFrame({"x": np.sqrt(range(90)), "label": (truth + (np.arange(90) < 3)) % 3})
    options = {"probabilities": np.eye(3)[truth] * 0.85 + 0.05}
    run_audit(frame, out=tmp_path / "a", **options)
    page = opened(open_page, tmp_path / "a")
    press(page, *"kkkkk")
    assert {*export(page, tmp_path / "v.csv")["sample"]} == {"queue"}

    run_audit(frame.assign(label=truth), out=tmp_path / "b", **options)
    page = open_page(tmp_path / "b", page)
    page.click("#review-carry")
    assert export(page, tmp_path / "w.csv")["sample"].tolist() == ["chosen"] * 5
