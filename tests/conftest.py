import atexit
import functools
import gc
import os
import shutil
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
from _pytest import runner
from jax._src.interpreters import mlir

import noisyjax
from tests.stack import with_room
from tests.synthetic import make_blobs

# Tiny programs spend their time compiling. Commands that tests start inherit this too.
QUICK = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it has dropped.
    QUICK += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    QUICK += " --xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE"
    # Making an MLIR context takes a fifth of the time to lower a program. Later releases reuse it.
    mlir.make_ir_context = functools.cache(mlir.make_ir_context)
os.environ["XLA_FLAGS"] = f"{QUICK} {os.environ.get('XLA_FLAGS', '')}"
os.environ["OMP_NUM_THREADS"] = "1"  # Each core has its own test process, and idle threads spin.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # The same for scikit-learn's forests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The processes share any GPU.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)  # Pytest's stacks are deep.
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_compilation_cache", False)
gc.set_threshold(100_000)  # Tracing makes many objects, and little garbage.
runner.runtestprotocol = with_room(runner.runtestprotocol)
threading.Thread.run = with_room(threading.Thread.run)
if os.environ.get("NOISYJAX_TF32"):
    from tests import tf32

    tf32.imitate()

ROOT = Path(__file__).parent.parent
TINY_ENCODER = ROOT / "tests/encoders/dinov2"
# The files that take longest, or wait most. They start first, so that all workers end together.
FIRST_FILES = [
    "test_resume.py",
    "test_docs.py",
    "test_review.py",
    "test_editors.py",
    "test_pages.py",
    "test_command.py",
    "test_methods.py",
    "test_accelerators.py",
    "test_finetuning.py",
    "test_audit.py",
    "test_trainer.py",
    "test_own_models.py",
    "test_hooks.py",
    "test_rewrite.py",
]


def pytest_collection_modifyitems(items):
    def turn(item):
        name = item.path.name
        return FIRST_FILES.index(name) if name in FIRST_FILES else len(FIRST_FILES)

    items.sort(key=turn)
    gc.freeze()  # The collector need not look through the imported modules again.


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" in os.environ:
        atexit.register(os._exit, 0)  # Its results are sent, and freeing its programs takes long.


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    """The commands that tests start share a cache, which is not the user's."""
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def exact():
    """For a test that holds a formula to more digits than a GPU's products have by default."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="session")
def blobs():
    return noisyjax.Dataset.from_arrays(*make_blobs(3000), *make_blobs(300, seed=1))


@pytest.fixture(scope="session")
def lopsided_q():
    """Neither symmetric nor doubly stochastic, so a transpose or a wrong axis shows."""
    return np.array([[0.7, 0.1, 0.0], [0.3, 0.8, 0.35], [0.0, 0.1, 0.65]], np.float32)


@pytest.fixture(scope="session")
def mnist_folder():
    folder = Path(os.environ.get("NOISYJAX_MNIST", ROOT.parent / "shared/data/mnist"))
    if not folder.is_dir():
        pytest.skip("needs MNIST's IDX files: set NOISYJAX_MNIST to their folder")
    return folder


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than these tests' training."""
    monkeypatch.setattr("noisyjax.sweep.report.sweep_files._plots", lambda *_: [])


@pytest.fixture
def no_forest(monkeypatch):
    """Probabilities that fit every label are called in-sample, with no forest grown to check it."""
    monkeypatch.setattr("noisyjax.audit.predicting.plan.quick_forest_error", lambda _: 1.0)


def find_program(variable, *names):
    """Its path, from the variable or from PATH. Without it the test is skipped."""
    if not (path := os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"needs {names[0]}: put it on PATH, or set {variable}")
    return path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    # The headless shell comes first, since it opens a page in a third of the time.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = find_program("NOISYJAX_CHROMIUM", *names)
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """The folder into which Firefox saves files."""
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def running_firefox(downloads):
    """One Firefox for all tests, since it takes seconds to start."""
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = find_program("NOISYJAX_FIREFOX", "firefox-esr", "firefox")
    options.add_argument("--headless")
    options.enable_bidi = True  # A window cannot be as narrow as a phone, but its viewport can.
    preferences = {
        "browser.download.folderList": 2,  # It stands for the folder on the next line.
        "browser.download.dir": str(downloads),
        # These start processes that no test needs.
        "browser.newtab.preload": False,
        "dom.ipc.processPrelaunch.enabled": False,
        "extensions.webextensions.remote": False,
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    service = webdriver.FirefoxService(find_program("NOISYJAX_GECKODRIVER", "geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        yield driver


@pytest.fixture
def firefox(running_firefox):
    """Firefox, with a desktop's viewport. The test's page is closed after it."""
    set_firefox_width(running_firefox, 1280)
    yield running_firefox
    running_firefox.get("about:blank")


def set_firefox_width(firefox, width):
    viewport = {"width": width, "height": 800}
    firefox.browsing_context.set_viewport(firefox.current_window_handle, viewport=viewport)


@pytest.fixture
def open_page(browser):
    """Opens a folder's report in a new browser, or `beside` a page. No page may fail or fetch."""
    contexts, faults = [], []

    def open_(folder, beside=None, **options):
        contexts.append(beside.context if beside else browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(10_000)
        page.on("request", lambda r: r.url.endswith("report.html") or faults.append(r.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(repr(fault)))
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not faults
