"""`noisyjax review` and its page together: in real browsers, killed, and asked by strangers."""

import contextlib
import http.client
import json
import re
import shlex
import signal
import socket
import time
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest

from noisyjax import InputError, run_audit, run_review
from noisyjax.audit.serving import serve
from noisyjax.audit.serving.app import make_app
from noisyjax.cli.review import COMMAND
from noisyjax.review.page_data import SKIP, WITHDRAWN
from tests.conftest import set_firefox_width
from tests.processes import Process
from tests.review.test_review import Photos, export, press
from tests.synthetic import make_blobs, make_prices

pytestmark = pytest.mark.usefixtures("no_forest")
X, TRUTH = make_blobs(300)
NAMES = np.array(["ash", "<b>elm", "=oak"])
GIVEN = np.where(np.arange(300) % 5 == 0, (TRUTH + 1) % 3, TRUTH)
TABLE = pd.DataFrame(X[:, :3].round(3), columns=[*"abc"]).assign(tree=NAMES[GIVEN])
PROBABILITIES = pd.DataFrame(np.eye(3)[TRUTH] * 0.85 + 0.05, columns=NAMES)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An audit that was given relative paths, as seen from another folder."""
    TABLE.to_csv(tmp_path / "trees.csv", index=False, sep=";")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        run_audit("trees.csv", label_column="tree", probabilities=PROBABILITIES, out="my audit")
    return tmp_path / "my audit"


@contextlib.contextmanager
def serving(folder):
    """Yields the command's process and its link."""
    process = Process("noisyjax", "review", str(folder), "--nobrowser")
    try:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and process.returncode is None:
            time.sleep(0.1)
            with contextlib.suppress(FileNotFoundError):
                if "Ctrl-C" in process.stdout:
                    break
        links = re.findall(r"http://\S+", process.stdout)
        assert links, process.stderr
        yield process, links[0]
    finally:
        process.kill()


def stored_labels(folder):
    stored = json.loads((folder / "verified.json").read_text())
    return {
        row: label for row, label in zip(stored["rows"], stored["labels"], strict=True) if label
    }


def open_tab(context, link):
    page = context.new_page()
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    page.goto(link)
    page.wait_for_selector("#review[aria-busy=false]")
    page.locator("#review-card").scroll_into_view_if_needed()
    return page


def answer(page):
    """Gives the true label of the row that is showing, and returns that row."""
    row = int(press(page))
    press(page, "k" if GIVEN[row] == TRUTH[row] else "a")
    return row


def ask(link, method, path, headers=(), body=None):
    """Returns the status and the text of the answer to one request."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(link).netloc)) as connection:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.read().decode()


def check_refusals(link, folder):
    token = link.partition("token=")[2]
    ours = {"X-Token": token, "Content-Type": "application/json"}
    next_card = json.dumps({"filter": "", "passed": []})
    key = json.loads(ask(link, "POST", "/next", ours, next_card)[1])["card"]["key"]
    before = (folder / "verified.json").read_bytes()
    decision = json.dumps({"choices": {key: "ash"}})
    requests = [
        (403, "GET", "/", {}, None),
        (403, "GET", "/?token=%C3%A9", {}, None),
        (403, "GET", "/?ticket=", {}, None),
        (400, "GET", f"/?token={token}", {"Host": "rebound.example"}, None),
        (403, "POST", "/decide", {"Content-Type": "application/json"}, decision),
        (403, "POST", f"/decide?token={token}", {"Content-Type": "application/json"}, decision),
        (403, "POST", "/decide", ours | {"Origin": "http://127.0.0.1:1"}, decision),
        (403, "POST", "/decide", ours | {"Origin": "null"}, decision),
        (400, "POST", "/decide", ours | {"Host": "rebound.example"}, decision),
        (400, "POST", "/decide", ours, json.dumps({"choices": {key: "ash", "r0": "ash"}})),
        (400, "POST", "/decide", ours, json.dumps({"choices": {key: "birch"}})),
        (400, "POST", "/decide", ours, json.dumps({"choices": {key: ["ash"]}})),
        (400, "POST", "/decide", ours, "[1"),
        (400, "POST", "/next", ours, json.dumps({"filter": "-1", "passed": []})),
        (404, "GET", "/labels.csv", ours, None),
        (404, "GET", "/static/../trees.csv", ours, None),
    ]
    for status, *request in requests:
        answer_status, text = ask(link, *request)
        assert (answer_status, token in text, "elm" in text and status != 400) == (status, 0, 0)
    assert (folder / "verified.json").read_bytes() == before
    with pytest.raises(InputError, match="Another job is using"):
        run_review(folder, save_corrected=True)


def test_a_review_outlasts_a_kill_and_ends_in_a_corrected_copy(browser, firefox, folder):
    screen = {"width": 1280, "height": 800}
    with browser.new_context(viewport=screen) as desktop, serving(folder) as (process, link):
        assert urlsplit(link).hostname == "127.0.0.1"
        one = open_tab(desktop, link)
        decided = []
        for _ in range(30):
            assert not re.search("p_wrong|[Ss]uggest|random", one.inner_text("#review-card"))
            decided.append(answer(one))
            assert decided[-1] in stored_labels(folder)  # Before the next card shows.
        fixed = np.sum((GIVEN != TRUTH)[decided])
        assert 20 < fixed < 30
        one.wait_for_selector(f"#review-progress:text-matches('^{fixed} fixed, about')")

        two = open_tab(desktop, link)
        assert two.inner_text("#review-count") == "30 checked"
        decided.append(answer(two))
        one.bring_to_front()
        one.wait_for_selector("text=31 checked")
        press(one, "u")  # It takes back this tab's own last decision.
        assert int(press(one)) == decided.pop(-2)
        check_refusals(link, folder)

        process.kill()
        shown = press(one, "k")
        assert press(one) == shown and "does not answer" in one.inner_text("#review-problem")
    assert stored_labels(folder) == {row: NAMES[TRUTH[row]] for row in decided}

    phone = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
    with browser.new_context(**phone) as context, serving(folder) as (process, link):
        page = open_tab(context, link)
        assert page.inner_text("#review-count") == "30 checked"
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        decided.append(answer(page))
        page.click("#review-decided")
        page.get_by_label(f"Remove {decided.pop(0)}", exact=True).click()
        page.wait_for_selector("text=30 checked")
        page.click("#review-write")
        page.wait_for_selector("text=changes of your own")
        check_in_firefox(firefox, link, folder, decided)
        process.send_signal(signal.SIGTERM)
        assert process.wait().returncode == 0 and "fixed, about" in process.stdout

    is_mended = np.isin(range(300), decided)
    expected = TABLE.assign(tree=NAMES[np.where(is_mended, TRUTH, GIVEN)])
    assert (folder / "corrected/trees.csv").read_text() == expected.to_csv(index=False, sep=";")
    assert json.loads((folder / "summary.json").read_text())["verified_rows"] == len(decided)


def check_in_firefox(firefox, link, folder, decided):
    """Decides a row at each of two widths, adds those to `decided`, and writes the copy."""
    from selenium.webdriver.support.wait import WebDriverWait

    wait = WebDriverWait(firefox, 20, poll_frequency=0.05)

    def text(name):
        return firefox.find_element("id", f"review-{name}").text

    for width in (1280, 360):
        set_firefox_width(firefox, width)
        firefox.get(link)
        row = int(wait.until(lambda _: text("id")))
        widths = "return [innerWidth, document.documentElement.scrollWidth <= innerWidth]"
        assert firefox.execute_script(widths) == [width, True]
        firefox.execute_script("document.getElementById('review-card').scrollIntoView()")
        button = "keep" if GIVEN[row] == TRUTH[row] else "accept"
        firefox.find_element("id", f"review-{button}").click()
        wait.until(lambda _, row=row: text("id") != str(row))
        assert stored_labels(folder)[row] == NAMES[TRUTH[row]]
        decided.append(row)
    firefox.find_element("id", "review-write").click()
    wait.until(lambda _: "changes of your own" in text("note"))


def test_the_files_own_command_turns_its_export_into_a_copy(open_page, folder, monkeypatch):
    page = open_page(folder)
    page.locator("#review-card").scroll_into_view_if_needed()
    decided = [answer(page) for _ in range(5)]
    (folder.parent / "Downloads").mkdir()
    export(page, folder.parent / "Downloads/verified-trees-tree.csv")
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("HOME", str(folder.parent))
    first, second = page.locator(".command code").all_inner_texts()
    assert shlex.split(first) == ["noisyjax", "review", "my audit"]
    COMMAND.run(shlex.split(second)[2:])
    copy = pd.read_csv(folder / "corrected/trees.csv", sep=";")
    assert (copy["tree"] == NAMES[np.where(np.isin(range(300), decided), TRUTH, GIVEN)]).all()


@pytest.fixture
def with_client(monkeypatch):
    """Runs a review in which `use(post)` stands in for the page. No port is opened."""

    def run(use, *arguments, **options):
        def serve_to_client(session, *_, **__):
            keys = serve.Secrets()
            client = make_app(session, keys).test_client()
            ticket = keys.ticket
            assert client.get(f"/?ticket={ticket}", follow_redirects=True).status_code == 200
            assert client.get(f"/?ticket={ticket}").status_code == 403
            use(lambda path, **body: client.post(path, json=body, headers={"X-Token": keys.token}))

        monkeypatch.setattr(serve, "_serve", serve_to_client)
        return run_review(*arguments, **options)

    return run


def test_numbers_in_memory_are_reviewed_and_a_full_disk_is_told(with_client, tmp_path, monkeypatch):
    x, expected, _, given = make_prices()
    run_audit(x, given, probabilities=expected, out=tmp_path)
    with pytest.raises(InputError, match=r"in memory.*run_review"):
        run_review(tmp_path)
    with pytest.raises(InputError, match="does not have the rows and labels"):
        run_review(tmp_path, x, given + 1)
    cards = []

    def full(*_):
        raise OSError(28, "No space left on device")

    def use(post):
        cards.append(post("/next", filter="", passed=[]).json["card"])
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", full)
            assert "No space left" in post("/decide", choices={cards[0]["key"]: "5"}).text
        assert post("/state", revision=-1).json["state"]["decisions"] == []
        post("/decide", choices={cards[0]["key"]: "1e-7"})

    result = with_client(use, tmp_path, x, given)
    assert result.changes()["label"].to_dict() == {int(cards[0]["id"]): 1e-7}


def test_photos_get_a_corrected_tree_and_the_filter_finds_suggested_classes(with_client, tmp_path):
    photos = Photos(tmp_path)
    result = photos.audit()
    wanted = result.task.names[0]
    mended = []

    def use(post):
        for _ in range(6):  # Three photos are wrongly in that class, and three wrongly elsewhere.
            card = post("/next", filter="0", passed=[]).json["card"]
            assert wanted in (card["given"], card["suggested"]) and card["picture"]
            post("/decide", choices={card["key"]: card["suggested"]})
            mended.append(card["id"])
        assert "corrected-photos, with 6 changes" in post("/corrected").json["message"]

    with_client(use, tmp_path / "out")
    moves = pd.read_csv(tmp_path / "out/corrected-photos/moves.csv")["from"].str.lstrip("'")
    assert sorted(moves) == sorted(mended)
    assert all(id_.partition("/")[0] != photos.truth(id_) for id_ in mended)


def test_no_skip_or_undo_loses_work_and_the_copy_keeps_up(with_client, folder):
    options = {"label_column": "tree", "probabilities": PROBABILITIES}
    sample = run_audit(folder.parent / "trees.csv", **options).to_verify[:100]
    answers = sample.assign(label=NAMES[TRUTH[sample.index]])
    choices = dict(zip(answers["fingerprint"], answers["label"], strict=True))
    mended = []

    def use(post):
        post("/decide", choices=dict.fromkeys(choices, WITHDRAWN))
        post("/undo", choices=choices)
        post("/decide", choices=dict.fromkeys(choices, SKIP))  # From a tab that is behind.
        post("/corrected")
        card = post("/next", filter="0", passed=[]).json["card"]
        post("/decide", choices={card["key"]: card["suggested"]})
        mended.append(int(card["id"]))

    summary = with_client(use, folder, verified=answers).summary
    assert summary["verified_rows"] == 101 and summary["random_verified_rows"] >= 100
    assert mended[0] in pd.read_csv(folder / "changes.csv")["id"].tolist()

    def resume(post):
        card = post("/next", filter="0", passed=[]).json["card"]
        post("/decide", choices={card["key"]: card["suggested"]})
        mended.append(int(card["id"]))

    run_review(folder, save_corrected=True, corrections="all")
    with_client(resume, folder)
    changes = pd.read_csv(folder / "changes.csv", index_col="id")
    assert changes["verified"][mended[1]] == 1 and len(changes) == 60  # It still has all of them.
    written_at = (folder / "changes.csv").stat().st_mtime_ns
    with_client(lambda post: None, folder)
    assert (folder / "changes.csv").stat().st_mtime_ns == written_at


def test_a_spreadsheet_has_what_it_takes_to_judge_its_rows_and_must_keep_their_order(folder):
    sheet = pd.read_csv(folder / "next_rows.csv")
    row = sheet["id"][0]
    assert sheet["example"][0] == " | ".join(f"{name}: {TABLE[name][row]!s}" for name in "abc")
    assert sheet["given_label"].str.lstrip("'").tolist() == NAMES[GIVEN[sheet["id"]]].tolist()
    late_rows = sheet[-120:].assign(label=NAMES[TRUTH[sheet["id"][-120:]]])
    summary = run_review(folder, verified=late_rows, save_corrected=True).summary
    assert summary["undetermined"] and any("own order" in w for w in summary["warnings"])


def test_what_cannot_be_served_is_refused_with_its_cause(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="port"):
        run_review(folder, port=taken.getsockname()[1])
    with pytest.raises(InputError, match="no folder"):
        run_review(folder / "missing")
    moved = (folder.parent / "trees.csv").rename(folder.parent / "moved.csv")
    with pytest.raises(InputError, match="no longer at"):
        run_review(folder)
    assert run_review(folder, moved, save_corrected=True).files["corrected/moved.csv"].exists()
    TABLE[1:].to_csv(moved, index=False)
    with pytest.raises(InputError, match="audit it in that folder again"):
        run_review(folder, moved)
