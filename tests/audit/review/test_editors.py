"""The review of tags and of numbers, by real clicks and keys."""

import numpy as np
import pandas as pd

from noisyjax import run_audit
from tests.audit.review.test_review import PHONE, export, press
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
    for text in ("ask\n", "1,250\n"):
        page.fill("#review-value", "")
        page.keyboard.type(text)
        assert "no thousands mark" in page.inner_text("#review-hint")
    page.fill("#review-value", "-12,5")
    page.click("#review-save")

    export(page, tmp_path / "v.csv")
    result = run_audit(x, given, probabilities=expected, out=tmp_path, verified=tmp_path / "v.csv")
    labels = result.corrected("verified")["label"][[accepted, kept, void, typed]]
    np.testing.assert_equal(
        labels.to_numpy(), [first["suggested_label"][accepted], given[kept], np.nan, -12.5]
    )
    assert result.labels["p_wrong"][[kept, typed]].tolist() == [0, 1]
