"""The review in `report.html`, by real clicks and keys, and both pages' layout."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

from noisyjax import Dataset, InputError, run_audit
from tests.conftest import ROOT
from tests.synthetic import make_blobs, save_photo

NAMES = ["<img src=x onerror=alert(1)>", '=SUM("a, b")', "it's <!--<script>"]
PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}


def audit(data, truth, out, **options):
    """With probabilities that name the true class, so that nothing trains."""
    p = np.eye(3)[truth] * 0.91 + 0.03
    return run_audit(data, probabilities=p, out=out, progress=False, **options)


class Photos:
    """Sixty photos, nine of them in the wrong folder. `seeds` says which photo each id is."""

    def __init__(self, root, first=0, name=str):
        self.root, self.seeds = root, {}
        shutil.rmtree(root / "photos", ignore_errors=True)
        for number in range(60):
            id_ = f"{NAMES[(number + (number < 9)) % 3]}/{name(number)}.png"
            self.seeds[id_] = first + number
            save_photo(root / "photos" / id_, number % 3, first + number)

    def truth(self, id_):
        return NAMES[self.seeds[id_] % 3]

    def audit(self, out="out", **options):
        truth = [self.seeds[id_] % 3 for id_ in sorted(self.seeds)]
        return audit(self.root / "photos", truth, self.root / out, **options)


@pytest.fixture
def photos(tmp_path):
    return Photos(tmp_path)


@pytest.fixture
def review(open_page):
    def open_(*arguments, **options):
        page = open_page(*arguments, **options)
        page.locator("#review-card").scroll_into_view_if_needed()
        return page

    return open_


def given(id_):
    return id_.partition("/")[0]


def press(page, *keys):
    """Returns the id of the row that was showing."""
    shown = page.text_content("#review-id")
    for key in keys:
        page.keyboard.press(key)
        page.wait_for_selector("#review[aria-busy=false]")
    return shown


def go_to(page, *ids):
    """Moves on, deciding nothing, until one of these rows is showing. Returns its id."""
    while press(page) not in map(str, ids):
        assert press(page, "ArrowRight")
    return press(page)


def export(page, path):
    with page.expect_download() as download:
        page.click("#review-export")
    download.value.save_as(path)
    return pd.read_csv(path, dtype=str).set_index("id").rename(index=lambda x: x.lstrip("'"))


def labels(exported):
    return exported["label"].dropna().str.lstrip("'").to_dict()


def count(page):
    return int(page.inner_text("#review-count").split()[0])


def test_photos_are_reviewed_by_keyboard_and_fed_back(review, photos, tmp_path):
    queue = photos.audit().next_rows(10)["id"].tolist()
    assert pd.read_csv(tmp_path / "out/next_rows.csv")["id"].str.lstrip("'")[:10].tolist() == queue
    page = review(tmp_path / "out")
    assert given(press(page)) in page.inner_text("#review-row")
    widths = page.eval_on_selector_all("#review-view img", "all => all.map(i => i.naturalWidth)")
    assert widths == [48] * (1 + 4 + 4)  # The photo, and typical ones of two classes.

    offered = page.inner_text("#review-accept-words").removeprefix("Change to ")
    accepted, kept, skipped, classless = (press(page, key) for key in "aksn")
    undone = press(page, "a", "u")
    assert press(page, "r") == undone
    page.keyboard.type("no such class\n")
    page.keyboard.type("IT'S\n")
    waiting = press(page)
    page.reload()
    assert (press(page), page.inner_text("#review-count")) == (waiting, "5 checked")

    assert [accepted, kept, skipped, classless, undone, waiting] == queue[:6]
    page.select_option("#review-filter", label=NAMES[1])
    assert NAMES[1] in page.inner_text("#review-row") + page.inner_text("#review-accept")
    page.select_option("#review-filter", label="All rows")
    more = [press(page, "k") for _ in range(5)]
    assert more == queue[5:10]

    exported = export(page, tmp_path / "verified.csv")
    assert not (tmp_path / "verified.csv").read_text("utf-8").count('"=')
    (tmp_path / "photos" / accepted).with_suffix(".CR2").write_text("raw")
    (tmp_path / "photos" / NAMES[0] / "scan.jp2").write_text("other")
    told, new = [], tmp_path / "new"
    result = photos.audit(
        verified=tmp_path / "verified.csv",
        corrected_folder=new,
        before_correcting=lambda result: told.append((result.summary["changes"], new.exists())),
    )
    rows = result.labels.query("verified == 1").set_index("id")["suggested_label"].fillna("")
    expected = {
        accepted: offered,
        kept: given(kept),
        undone: NAMES[2],
        classless: "",
    }
    assert rows.to_dict() == expected | {id_: given(id_) for id_ in more}
    assert set(exported["sample"]) == {"queue", "skipped"}

    moves = pd.read_csv(new / "moves.csv").map(lambda x: x.lstrip("'")).set_index("from")
    own = sum(label != given(id_) for id_, label in rows.items())
    assert told == [({"yours": own, "model": len(moves) - own - 1}, False)]
    assert moves.loc[classless].tolist() == [
        f"_none_of_these/{classless.split('/')[1]}",
        "you chose it",
    ]
    assert (new / skipped).exists() and (new / NAMES[0] / "scan.jp2").read_text() == "other"
    assert (new / moves.loc[accepted, "to"]).with_suffix(".CR2").read_text() == "raw"
    assert len([path for path in new.rglob("*") if path.is_file()]) == 60 + 2 + 1

    # The next page exports the earlier decisions too, even in a browser that has lost them.
    page = review(tmp_path / "out")
    fresh = press(page, "k")
    again = export(page, tmp_path / "again.csv")
    assert fresh not in rows.index and again.loc[exported.index].equals(exported)
    assert len(again) == len(exported) + 1


def test_decisions_follow_the_photos_and_not_their_names(review, photos, tmp_path):
    photos.audit()
    page = review(tmp_path / "out")
    made = {photos.seeds[press(page, "a")] for _ in range(3)}
    made |= {photos.seeds[press(page, "k")] for _ in range(3)}
    before = {photos.seeds[k]: v for k, v in labels(export(page, tmp_path / "v.csv")).items()}
    assert set(before) == made

    renamed = Photos(tmp_path, name=lambda number: f"x{99 - number}")
    renamed.audit("renamed", seed=1)
    after = export(review(tmp_path / "renamed", page), tmp_path / "w.csv")
    assert {renamed.seeds[k]: v for k, v in labels(after).items()} == before
    assert after["label"].notna().all() and (after["sample"] == "queue").all()
    rows = renamed.audit("renamed", seed=1, verified=tmp_path / "v.csv").labels.query(
        "verified == 1"
    )
    assert {renamed.seeds[id_] for id_ in rows["id"]} == made

    replaced = Photos(tmp_path, first=300)
    replaced.audit("replaced")
    page = review(tmp_path / "replaced", page)
    assert count(page) == 0 and page.is_disabled("#review-export")
    with pytest.raises(InputError, match="made for other photos"):
        replaced.audit("replaced", verified=tmp_path / "v.csv")


def test_two_tabs_keep_each_others_decisions(review, photos, tmp_path):
    photos.audit()
    one = review(tmp_path / "out")
    two = review(tmp_path / "out", one)
    first = press(one, "k")
    one.wait_for_timeout(100)  # Until the other tab has heard of it.
    press(two, "ArrowRight", "ArrowRight")
    third = press(two, "k")
    second = press(one, "k", "u")  # Undo takes back this tab's own.
    assert press(one) == second
    one.wait_for_selector("text=2 checked")
    assert labels(export(one, tmp_path / "v.csv")) == {
        first: given(first),
        third: given(third),
    }


def test_any_decision_can_be_changed_after_an_export(review, photos, tmp_path):
    photos.audit()
    page = review(tmp_path / "out")
    changed, removed, edited = (press(page, "a") for _ in range(3))
    export(page, tmp_path / "v.csv")
    page.click("#review-decided")
    page.get_by_label(f"Change {changed}").click()
    page.locator("#review-classes").get_by_text(given(changed)).click()
    table = pd.read_csv(tmp_path / "v.csv")
    table.loc[table["id"].str.lstrip("'") == edited, "label"] = "(none of these)"
    photos.audit(verified=table)

    page.reload()
    page.get_by_label(f"Remove {removed}").click()
    expected = {changed: given(changed), edited: "(none of these)"}
    assert labels(export(page, tmp_path / "w.csv")) == expected
    assert photos.audit(verified=tmp_path / "w.csv").summary["verified_rows"] == 2
    page.click("#review-clear")
    page.click("#review-clear-no")
    assert count(page) == 2
    page.click("#review-clear")
    page.click("#review-clear-yes")
    page.reload()
    assert count(page) == 0
    page.click("#review-undo-list")
    assert labels(export(page, tmp_path / "x.csv")) == expected


def test_no_row_is_decided_unseen(review, photos, tmp_path):
    photos.audit()
    page = review(tmp_path / "out")
    page.dblclick("#review-accept")
    assert count(page) == 1
    page.keyboard.down("k")
    page.keyboard.down("k")  # Held down.
    page.keyboard.up("k")
    assert count(page) == 2
    page.get_by_text("Configuration").scroll_into_view_if_needed()
    shown = press(page, "a")
    assert (count(page), press(page, "a"), count(page)) == (2, shown, 3)
    page.get_by_text("Configuration").scroll_into_view_if_needed()
    press(page, "r", *"snakes")
    assert count(page) == 3 and page.input_value("#review-class") == "snakes"


def test_a_phone_shows_the_picture_and_all_buttons_at_once(review, photos, tmp_path):
    photos.audit()
    page = review(tmp_path / "out", **PHONE)
    first = press(page)
    page.tap("#review-next")
    boxes = [x.bounding_box() for x in page.locator(".subject img, .choices button").all()]
    assert all(box["y"] >= 0 and box["y"] + box["height"] <= 664 for box in boxes)
    assert len(boxes) == 9 and boxes[0]["height"] > 200
    page.tap("#review-previous")
    page.tap("#review-other")
    page.wait_for_timeout(400)  # A quicker second tap is a double tap.
    page.locator("#review-classes").get_by_text(NAMES[2]).tap()
    page.wait_for_timeout(400)
    assert labels(export(page, tmp_path / "v.csv")) == {first: NAMES[2]}


def test_decisions_stay_with_their_question(review, photos, tmp_path):
    paths = sorted(photos.seeds)
    answers = {"is_red": np.arange(60) % 2, "is_big": np.arange(60) // 2 % 2}

    def audit_for(column, **options):
        frame = pd.DataFrame({"path": [f"photos/{x}" for x in paths], "label": answers[column]})
        frame.to_csv(tmp_path / f"{column}.csv", index=False)
        p = np.eye(2)[answers[column]] * 0.8 + 0.1
        run_audit(tmp_path / f"{column}.csv", probabilities=p, out=tmp_path / column, **options)
        return tmp_path / column

    first = review(audit_for("is_red"))
    press(first, "k", "k", "k")
    export(first, tmp_path / "red.csv")
    second = review(audit_for("is_big"), first)
    assert count(second) == 0 and second.is_disabled("#review-export")
    assert "3 decisions" in second.inner_text("#review-offer")
    assert "is_red.csv" in second.inner_text("#review-offer")
    second.click("#review-discard")
    second.reload()
    assert second.is_hidden("#review-offer")
    second.locator("#review-card").scroll_into_view_if_needed()
    press(second, "k")
    for button in ("decided", "clear", "clear-yes"):
        second.click(f"#review-{button}")
    first.reload()
    assert (count(second), count(first)) == (0, 3)
    with pytest.raises(InputError, match=r"made for .* label of is_red\.csv"):
        audit_for("is_big", verified=tmp_path / "red.csv")


def test_the_last_releases_decisions_are_offered(review, photos, tmp_path):
    photos.audit()
    page = review(tmp_path / "out")
    row = json.loads(page.text_content("#review-data"))["queue"][0]
    stored = {
        "noisyjax-class-lists": ["0123456789abcdef"],
        f"noisyjax-review-2:{row['key']}:0123456789abcdef": {
            "choice": NAMES[2],
            "past": [],
            "exported": False,
            "at": 1,
        },
    }
    for name, value in stored.items():
        page.evaluate("([k, v]) => localStorage.setItem(k, v)", [name, json.dumps(value)])
    page.reload()
    assert page.is_disabled("#review-export")
    page.click("#review-carry")
    assert labels(export(page, tmp_path / "w.csv")) == {row["id"]: NAMES[2]}


def test_a_tables_rows_show_their_own_cells(review, tmp_path):
    x, truth = make_blobs(60)
    frame = pd.DataFrame({"<i>size": x[:, 0].round(3), "note": "</script><b>x", "label": truth})
    frame.loc[41, "label"] = (truth[41] + 1) % 3
    frame.to_csv(tmp_path / "t.csv", index=False)
    audit(tmp_path / "t.csv", truth, tmp_path / "out")
    page = review(tmp_path / "out")
    go_to(page, "41")
    lines = [line.split("\t")[:2] for line in page.locator("#review-view tr").all_inner_texts()]
    assert sorted(lines[1:]) == [["<i>size", str(frame["<i>size"][41])], ["note", "</script><b>x"]]
    press(page, "a", "s")
    label, sample, fingerprint, *_ = export(page, tmp_path / "v.csv").loc["41"]
    assert (label, sample) == (str(truth[41]), "queue")
    sample = pd.read_csv(tmp_path / "out/to_verify.csv", index_col=0)
    assert fingerprint == sample["fingerprint"][41]
    result = audit(tmp_path / "t.csv", truth, tmp_path / "out", verified=tmp_path / "v.csv")
    assert (result.summary["fixed"], result.labels["skipped"].sum()) == (1, 1)

    audit(frame[::-1], truth[::-1], tmp_path / "reversed")
    assert labels(export(review(tmp_path / "reversed", page), tmp_path / "w.csv"))["18"] == label


def test_the_main_path_in_firefox(photos, firefox, downloads, tmp_path):
    from selenium import webdriver
    from selenium.webdriver.support.wait import WebDriverWait

    photos.audit()
    firefox.get((tmp_path / "out/report.html").as_uri())
    firefox.execute_script("document.getElementById('review-card').scrollIntoView()")
    accepted = firefox.find_element("id", "review-id").text
    offered = firefox.find_element("id", "review-accept-words").text.removeprefix("Change to ")
    firefox.find_element("id", "review-accept").click()
    typed = firefox.find_element("id", "review-id").text
    webdriver.ActionChains(firefox).send_keys("r", "it", webdriver.Keys.ENTER).perform()
    firefox.refresh()
    firefox.find_element("id", "review-export").click()
    path = downloads / "verified-photos-label.csv"
    WebDriverWait(firefox, 20).until(lambda _: path.exists() and path.stat().st_size)
    rows = photos.audit(verified=path).labels.query("verified == 1").set_index("id")
    assert rows["suggested_label"].to_dict() == {accepted: offered, typed: NAMES[2]}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """An audit of photos, one of text with votes, and a sweep of many long-named methods."""
    from noisyjax import Ambiguity, Grid, Training, run_sweep
    from noisyjax.methods import Gce

    root = tmp_path_factory.mktemp("pages")
    Photos(root).audit("photos_out")
    truth = np.arange(60) % 3
    frame = pd.DataFrame({"text": [f"<b>ticket</b> {i} " + "w" * 90 for i in range(60)]})
    frame = frame.assign(ann=truth, bo=truth, cy=np.where(np.arange(60) < 9, 0, truth))
    audit(frame, truth, root / "votes", annotator_columns=["ann", "bo", "cy"])

    x, y = make_blobs(200)
    data = Dataset.from_arrays(x, [f"a class with a long name, {k}, and a long ending" for k in y])
    grid = Grid(methods=[Gce(0.1 + i / 17) for i in range(15)], noise_levels=[0, 0.9], seeds=[0, 1])
    with pytest.MonkeyPatch.context() as patch:
        from noisyjax.sweep.report import sweep_files

        plots = sweep_files._plots
        patch.setattr(sweep_files, "_plots", lambda *given: [next(plots(*given))])
        options = {"ambiguity": Ambiguity(), "out": root / "sweep", "progress": False}
        run_sweep(data, grid, Training(steps=40, evaluations=1), **options)
    return root


def test_text_and_votes_are_shown_as_text(review, pages):
    page = review(pages / "votes")
    while int(press(page)) not in (1, 2, 4, 5, 7, 8):  # Those on which cy differs.
        page.click("#review-next")
    shown = page.inner_text("#review-view")
    assert (
        f"<b>ticket</b> {press(page)} " in shown and "(2): ann, bo" in shown and "(1): cy" in shown
    )


@pytest.mark.parametrize("name", ["photos_out", "votes", "sweep"])
def test_the_pages_are_accessible_in_both_themes_and_fit_a_phone(open_page, pages, name):
    axe = ROOT / os.environ.get("NOISYJAX_AXE", "node_modules/axe-core/axe.min.js")
    if not axe.exists():
        pytest.skip("needs axe-core: run npm install, or set NOISYJAX_AXE")
    page, backgrounds = open_page(pages / name, **PHONE), set()
    page.evaluate(axe.read_text("utf-8") + ";0")
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        faults = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        assert [
            (x["id"], x["nodes"][0]["html"])
            for x in faults
            if x["impact"] in ("serious", "critical")
        ] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        if name != "sweep" and theme == "light":
            page.tap("#review-next")
            page.tap("#review-keep")
            page.tap("#review-decided")
    assert len(backgrounds) == 2


def test_the_sweeps_page_leads_with_its_result(open_page, pages):
    page = open_page(pages / "sweep", **PHONE)
    assert "tie for best, with 100.0%" in page.inner_text("#conclusion")
    box = page.get_by_role("cell", name="between 0 and 0.9").first.bounding_box()
    assert box["x"] + box["width"] <= 390
    assert "--config=report.html" in page.inner_text("#command")
    assert "injected" not in page.locator("[data-run]:visible").inner_text()
    page.select_option("#gallery-run", index=2)
    assert "injected label" in page.locator("[data-run]:visible").inner_text()
