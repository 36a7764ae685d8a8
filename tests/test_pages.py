"""Both reports as a reader meets them, in Chromium and Firefox, on a desktop and on a phone."""

import base64
import dataclasses
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from noisyjax import Ambiguity, Dataset, Grid, Method, Training, load_results, run_audit, run_sweep
from noisyjax.sweep.report import sweep_files
from tests.conftest import set_firefox_width
from tests.experiments.test_command import command
from tests.synthetic import make_blobs

CLASSES = np.array(["請求書", "配送の遅れ", "返品"])


@dataclasses.dataclass(frozen=True)
class Scaled(Method):
    """Cross-entropy times <b>a factor</b>."""

    factor: float = 1.0

    def loss(self, logits, labels):
        return self.factor * super().loss(logits, labels) * abs(self.factor)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("reports")
    x, y = make_blobs(200)
    x = np.hstack([x, np.random.default_rng(0).normal(size=(200, 40))])
    methods = ["posterior_q", *map(Scaled, (0.5, 1, 2, 4, 1e30))]
    grid = Grid(
        methods=methods, noise=["uniform", "pair"], noise_levels=[0, 0.1, 0.2, 0.3, 0.4], seeds=[0]
    )
    with pytest.MonkeyPatch.context() as patch:
        plots = sweep_files._plots  # Drawing is slow.
        patch.setattr(sweep_files, "_plots", lambda *a: [x for x in plots(*a) if x[0] == "paths"])
        options = {"ambiguity": Ambiguity(), "out": root / "sweep", "progress": False}
        run_sweep(
            Dataset.from_arrays(x, CLASSES[y]), grid, Training(steps=60, evaluations=6), **options
        )

    frame = (
        pd.DataFrame(x[:, 8:23].round(2))
        .add_prefix("measurement_")
        .assign(colour=np.array(["r", "g", "b"])[y])
    )
    wrong = np.where(np.arange(200) < 9, (y + 1) % 3, y)
    frame = frame.assign(annotator_one=wrong, annotator_two=wrong, label=wrong)
    options = {"annotator_columns": ["annotator_one", "annotator_two"], "label_column": "label"}
    run_audit(frame, probabilities=0.91 * np.eye(3)[y] + 0.03, out=root / "audit", **options)
    return root


class Reader:
    """The few actions that these tests need, in either browser."""

    def __init__(self, request, folder):
        self.name, self.width = request.param
        size = {"width": self.width, "height": 800}
        if self.name == "chromium":
            self.page = request.getfixturevalue("open_page")(folder, viewport=size)
        else:
            self.page = request.getfixturevalue("firefox")
            set_firefox_width(self.page, self.width)
            self.page.get((folder / "report.html").as_uri())

    def ask(self, expression):
        finders = "x => document.querySelector(x), x => [...document.querySelectorAll(x)]"
        code = f"(($, all) => {expression})({finders})"
        if self.name == "chromium":
            return self.page.evaluate(code)
        return self.page.execute_script(f"return {code}")

    def text(self, selector):
        return self.ask(f"$('{selector}').innerText")

    def click(self, selector):
        """In its middle."""
        self.ask(f"$('{selector}').scrollIntoView({{block: 'center'}})")
        if self.name == "chromium":
            return self.page.click(selector)
        return self.page.find_element("css selector", selector).click()

    def choose(self, selector, words):
        option = f"all('{selector} option').find(x => x.text.includes('{words}'))"
        self.ask(
            f"({option}.selected = true) && $('{selector}').dispatchEvent(new Event('change'))"
        )

    def look(self, selector):
        """Nothing overflows the window. A picture goes to any folder NOISYJAX_SCREENSHOTS."""
        self.ask(f"$('{selector}').scrollIntoView()")
        assert (
            self.ask("document.documentElement.scrollWidth") <= self.ask("innerWidth") == self.width
        )
        folder = os.environ.get("NOISYJAX_SCREENSHOTS")
        if folder:
            path = Path(folder, f"{self.name}-{self.width}-{selector.strip('#.').split()[0]}.png")
            self.page.screenshot(
                path=path
            ) if self.name == "chromium" else self.page.save_screenshot(path)


@pytest.fixture(params=[(b, w) for b in ("chromium", "firefox") for w in (1280, 360)], ids=str)
def read(request, folder):
    return lambda name: Reader(request, folder / name)


def test_the_sweeps_page(read, folder):
    page = read("sweep")
    result = load_results(folder / "sweep")
    page.look("#conclusion")
    assert "Cross-entropy times <b>a factor</b>." in page.text("#methods")
    assert "Estimates the noise" in page.text("#methods") and "methods: Scaled" in page.text(
        "#needs"
    )
    page.look(".listing")
    assert page.ask("all('.listing td').every(x => x.getBoundingClientRect().right <= innerWidth)")
    is_on_screen = "x.getBoundingClientRect().right <= innerWidth"
    assert page.ask(
        f"all('[data-name^=memorises], [data-name^=accuracy]').every(x => {is_on_screen})"
    )

    page.ask("$('#all-levels th:last-child').style.minWidth = '25rem'")  # As with more columns.
    page.look("#all-levels")
    assert page.ask("all('#all-levels .scroll').every(x => x.scrollWidth <= x.clientWidth + 1)")

    page.choose("#chart-setting", "uniform noise")
    for figure, setting in (
        ("over training", "uniform noise, level 0"),
        ("against", "uniform noise"),
    ):
        page.choose("#chart-figure", figure)
        assert page.ask("$('#chart-setting').value") == setting

    page.choose("#chart-figure", "Memorisation")
    page.choose("#chart-setting", "uniform noise, level 0.4")
    page.click("#chart-shows-1")
    page.click("#chart")
    page.look("#explorer")
    [run] = (x for x in result.runs[:10] if (x.spec.noise, x.spec.noise_level) == ("uniform", 0.4))
    step = int(page.text("#chart-place").removeprefix("Step "))
    value = run.curve["accuracy_on_wrong_labels"][step // 10 - 1]
    assert step in (30, 40) and page.text("#chart-value-0") == f"{100 * value:.2f}%"
    assert page.ask("all('#chart polyline').length") == 4  # One is hidden, and one has diverged.
    assert page.ask("$('#chart').getBoundingClientRect().width") > min(page.width - 50, 900)
    page.choose("#matrix-setting", "uniform noise, level 0.4")
    page.choose("#matrix-method", "realised")
    page.look("#matrices")
    assert page.ask("all('#matrix tr')[2].cells[0].innerText") == result.config["classes"][1]
    assert (
        page.ask("all('#matrix tr')[2].cells[1].innerText") == f"{100 * run.realised_q[1, 0]:.1f}"
    )
    assert "memorises from step" in page.ask("$('main').textContent")

    figure = base64.b64decode(page.ask("$('.paths').src").partition(",")[2]).decode()
    assert all(words in figure for words in (*CLASSES, "seed 0", "C, the network"))
    page.look(".figure")
    page.click(".figure input")
    assert page.ask("$('.paths').width") > 1500
    page.choose("#gallery-run", "1e+30")
    shown = page.ask("all('[data-run]').find(x => !x.hidden).innerText")
    assert shown.startswith("This run diverged at step 0") and "0 rows" not in shown


def test_the_audits_page(read):
    page = read("audit")
    lines = "all('#review-view tr:has(td)')"
    page.click("#review-queue")
    page.look("#review-card")
    assert page.ask(f"{lines}[0].cells[0].innerText") == "colour"  # It tells the classes apart.
    foot = "$('#review-view').getBoundingClientRect().bottom"
    seen = page.ask(f"{lines}.filter(x => x.getBoundingClientRect().bottom <= {foot}).length")
    assert seen == 16 if page.width > 360 else seen >= 8
    top = page.ask(
        "($('#review-view .scroll').scrollTop = 60, $('#review-view .scroll').scrollTop)"
    )
    page.click("#review-skip")
    assert page.ask("$('#review-view .scroll').scrollTop") == top
    assert page.ask(f"{lines}[0].cells[0].innerText") == "colour"

    page.look(".words.listing")
    one_line = "all('.listing td:not(.text)').every(x => x.parentNode.offsetHeight < 100)"
    assert page.ask(one_line) and page.ask(
        "all('.listing td.text').every(x => x.offsetWidth > 250)"
    )
    assert (
        page.ask("all('.listing td').find(x => x.innerText.includes('annotator_one')).offsetHeight")
        < 35
    )


def test_a_lone_report_repeats_its_sweep(tmp_path, monkeypatch, open_page):
    np.savez(tmp_path / "d.npz", **dict(zip("xy", make_blobs(200), strict=True)))
    words = "--methods=gce --param=q=0.4 --noise=pair --noise_levels=0.3 --seeds=4 --imbalance=2"
    command(*f"{words} --steps=9 --noplots --dataset={tmp_path}/d.npz --out={tmp_path}/a".split())
    first = load_results(tmp_path / "a").table()
    empty = tmp_path / "empty"
    empty.mkdir()
    shutil.move(tmp_path / "a/report.html", empty)
    shutil.rmtree(tmp_path / "a")
    monkeypatch.chdir(empty)
    command(*shlex.split(open_page(empty).inner_text("#command"))[2:], "--noplots")
    pd.testing.assert_frame_equal(load_results(next(empty.glob("results/*"))).table(), first)
