"""The review in `report.html`, in headless Chromium."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from noisyjax import run_audit
from tests.synthetic import make_blobs, save_photo

NAMES = ["<img src=x onerror=alert(1)>", '=SUM("a, b")', "it's <!--<script>"]


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (path := os.environ.get("NOISYJAX_CHROMIUM") or next(found, None)):
        pytest.skip("needs Chromium: put it on PATH, or set NOISYJAX_CHROMIUM")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("request", lambda r: r.url.endswith("report.html") or faults.append(r.url))
    page.on("console", lambda message: faults.append(message.text))
    for event in ("pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    yield page
    page.close()
    assert not faults


def audit(data, truth, out, **options):
    """With probabilities that name the true class, so that nothing trains."""
    p = np.eye(3)[truth] * 0.91 + 0.03
    return run_audit(data, probabilities=p, out=out, progress=False, **options)


def press(page, *keys):
    """Returns the id of the row that was showing."""
    shown = page.inner_text("#review-id")
    for key in keys:
        page.keyboard.press(key)
    return shown


def export(page, path):
    with page.expect_download() as download:
        press(page, "e")
    download.value.save_as(path)
    return pd.read_csv(path, dtype=str).set_index("id")


def test_photos_are_reviewed_by_keyboard_and_fed_back(page, tmp_path):
    truth, given = {}, {}
    for seed in range(60):
        id_ = f"{NAMES[(seed + (seed < 9)) % 3]}/{seed}.png"
        truth[id_], given[id_] = seed % 3, id_.partition("/")[0]
        save_photo(tmp_path / "photos" / id_, seed % 3, seed)
    arguments = tmp_path / "photos", [truth[id_] for id_ in sorted(truth)], tmp_path / "out"
    audit(*arguments)
    page.goto((tmp_path / "out/report.html").as_uri())
    assert given[press(page)] in page.inner_text("#review-row")
    widths = page.eval_on_selector_all("#review-view img", "all => all.map(i => i.naturalWidth)")
    assert widths == [48] * 9

    accepted, kept, _skipped = press(page, "a"), press(page, "k"), press(page, "s")
    undone = press(page, "a", "u")
    assert press(page, "r") == undone
    page.keyboard.type("no such class\n")
    page.keyboard.type("IT'S\n")
    waiting = press(page)
    page.reload()
    assert (press(page), page.inner_text("#review-count")) == (waiting, "3 of 50 decided")

    page.select_option("#review-filter", label=NAMES[1])
    assert given[press(page)] == NAMES[1]
    press(page, "m")
    assert "Suggested" not in page.inner_text("#review") and page.is_disabled("#review-accept")
    assert page.locator("#review-view p").count() == 1
    random = [press(page, "a", "k") for _ in range(5)]
    assert random == [i.lstrip("'") for i in pd.read_csv(tmp_path / "out/to_verify.csv")["id"][:5]]

    exported = export(page, tmp_path / "verified.csv")
    assert not any(cell.startswith("=") for cell in [*exported.index, *exported["label"]])
    result = audit(*arguments, verified=tmp_path / "verified.csv")
    rows = result.labels.query("verified == 1").set_index("id")
    expected = {accepted: NAMES[truth[accepted]], kept: given[kept], undone: NAMES[2]}
    assert rows["suggested_label"].to_dict() == expected | {id_: given[id_] for id_ in random}
    assert result.summary["random_verified_rows"] == 5

    # The next page exports the earlier decisions too, even in a browser that has lost them.
    page.evaluate("localStorage.clear()")
    page.reload()
    fresh = press(page, "k")
    again = export(page, tmp_path / "again.csv")
    assert fresh not in rows.index and again.loc[exported.index].equals(exported)
    assert len(again) == len(exported) + 1


def test_a_tables_rows_show_their_own_cells(page, tmp_path):
    x, truth = make_blobs(90)
    frame = pd.DataFrame({"<i>size": x[:, 0].round(2), "note": "</script><b>x", "label": truth})
    frame.loc[41, "label"] = (truth[41] + 1) % 3
    frame.to_csv(tmp_path / "t.csv", index=False)
    audit(tmp_path / "t.csv", truth, tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri())
    lines = [line.split("\t")[:2] for line in page.locator("#review-view tr").all_inner_texts()]
    assert lines[1:] == [["<i>size", str(frame["<i>size"][41])], ["note", "</script><b>x"]]
    assert press(page, "a", "m", "s", "k") == "41"
    assert "passed over 1" in page.inner_text("#review-note")
    label, sample, fingerprint = export(page, tmp_path / "v.csv").loc["41"]
    assert (label, sample) == (str(truth[41]), "chosen")
    assert (
        fingerprint == pd.read_csv(tmp_path / "out/to_verify.csv", index_col=0)["fingerprint"][41]
    )
    result = audit(tmp_path / "t.csv", truth, tmp_path / "out", verified=tmp_path / "v.csv")
    assert any(
        "1 rows of the random sample were passed over" in w for w in result.summary["warnings"]
    )
