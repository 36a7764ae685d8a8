"""A CPU trains a wave on each core, in threads that the user's callbacks never see."""

import dataclasses
import threading
import time

import jax
import numpy as np
import pytest

from noisyjax import InputError, Method, Prepared, Run, Training, fit
from noisyjax.fitting.job import Job
from noisyjax.fitting.plain_models import PlainModels
from noisyjax.fitting.runs import Draw, RowSource
from noisyjax.fitting.threads import Workers
from noisyjax.methods.base import Rows
from noisyjax.training.engine import sizing
from noisyjax.training.engine.scheduler import Engine

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="is about a CPU's threads")
SHORT = Training(steps=20, evaluations=2)


@pytest.fixture
def starts(monkeypatch):
    """Lists the thread in which each wave starts."""
    threads = []
    start = Engine.start

    def noting_the_thread(*arguments):
        threads.append(threading.current_thread())
        return start(*arguments)

    monkeypatch.setattr(Engine, "start", noting_the_thread)
    return threads


def test_two_methods_train_at_once_and_as_they_would_alone(blobs, monkeypatch):
    methods = ["plain", "counted_q"]
    alone = [fit(blobs, [method], SHORT, progress=False)[0] for method in methods]

    start = Engine.start
    both_have_come = threading.Barrier(2)

    def start_together(*arguments):
        both_have_come.wait(timeout=60)
        return start(*arguments)

    monkeypatch.setattr(Engine, "start", start_together)
    together = fit(blobs, methods, SHORT, progress=False)
    for ours, theirs in zip(together, alone, strict=True):
        np.testing.assert_equal((ours.curve, ours.q), (theirs.curve, theirs.q))


def test_callbacks_come_in_the_callers_thread_and_in_each_runs_order(blobs, starts):
    runs = [Run("plain", seed) for seed in range(3)]
    heard = {run: [] for run in runs}

    def note(run, what):
        assert threading.current_thread() is threading.main_thread()
        heard[run].append(what)

    fit(
        blobs,
        runs,
        SHORT,
        progress=False,
        on_evaluation=lambda run, point: note(run, point["step"]),
        keep=lambda trained: note(trained.run, "end"),
    )
    assert list(heard.values()) == [[10, 20, "end"]] * 3
    assert threading.main_thread() not in starts


def test_a_callbacks_error_ends_the_job_and_its_threads(blobs, starts):
    def fail(run, point):
        raise ZeroDivisionError

    runs = [Run("plain", seed) for seed in range(200)]
    with pytest.raises(ZeroDivisionError):
        fit(blobs, runs, SHORT, progress=False, on_evaluation=fail)
    assert 0 < len(starts) < 50
    assert not any(thread.is_alive() for thread in starts)


def test_a_run_that_has_finished_is_kept_when_a_callback_fails(blobs, monkeypatch):
    has_finished = threading.Event()
    trained = Job.trained

    def noting_the_end(*arguments):
        has_finished.set()
        return trained(*arguments)

    def fail_once_a_run_has_finished(run, point):
        assert has_finished.wait(timeout=60)
        raise ZeroDivisionError

    monkeypatch.setattr(Job, "trained", noting_the_end)
    monkeypatch.setattr(Workers, "keep_pace", lambda _: None)  # It would wait for the callback.
    kept = []
    options = {"on_evaluation": fail_once_a_run_has_finished, "keep": kept.append}
    with pytest.raises(ZeroDivisionError):
        fit(blobs, [Run("plain", seed) for seed in range(2)], SHORT, progress=False, **options)
    assert [run.curve["step"][-1] for run in kept] == [20, 20]


def test_a_lone_run_is_kept_when_the_callback_fails_at_its_last_point(blobs, starts):
    def fail_at_the_end(run, point):
        if point["step"] == 20:
            raise ZeroDivisionError

    kept = []
    with pytest.raises(ZeroDivisionError):
        fit(
            blobs, ["plain"], SHORT, progress=False, on_evaluation=fail_at_the_end, keep=kept.append
        )
    assert starts == [threading.main_thread()]
    assert [run.curve["step"].tolist() for run in kept] == [[10, 20]]


def test_all_finished_work_is_delivered_and_the_first_error_raised(caplog):
    workers = Workers([None, None])
    has_delivered = threading.Event()
    delivered = []

    def fail():
        assert has_delivered.wait(timeout=60)
        raise ZeroDivisionError

    def keep_and_fail(wave):
        delivered.append(wave)
        raise OSError("the disk is full")

    def finish_two_waves(_):
        workers.call_back(fail)
        workers.deliver(keep_and_fail, "first")
        workers.deliver(keep_and_fail, "second")
        has_delivered.set()

    def train_until_cancelled(_):
        while True:
            workers.keep_pace()
            time.sleep(0.001)

    with pytest.raises(ZeroDivisionError):
        workers.run([finish_two_waves, train_until_cancelled])
    assert delivered == ["first", "second"]
    assert "could not be stored: the disk is full" in caplog.text


def test_a_threads_error_reaches_the_caller(blobs, monkeypatch):
    monkeypatch.setattr(Engine, "start", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(blobs, [Run("plain", seed) for seed in range(5)], SHORT, progress=False)


def test_an_option_that_holds_in_one_thread_keeps_the_waves_there(blobs, starts):
    with jax.log_compiles():
        fit(blobs, [Run("plain", 0), Run("plain", 1)], SHORT, progress=False)
    assert starts == [threading.main_thread()] * 2


@pytest.mark.parametrize(
    ("cores", "fitting", "runs", "threads_by_device"),
    [(8, 99, 3, [3]), (8, 2, 30, [2]), (8, 99, 30, [8]), (40, 99, 50, [32, 8])],
)
def test_threads_are_limited_by_cores_memory_and_runs(
    monkeypatch, cores, fitting, runs, threads_by_device
):
    monkeypatch.setattr(sizing, "count_threads", lambda: cores)
    monkeypatch.setattr(sizing, "run_bytes", lambda plan: 100)
    monkeypatch.setattr(sizing, "available_bytes", lambda: 200 * fitting)
    meshes = sizing.choose_devices({"a": range(1), "b": range(runs - 1)}, width=None)
    assert np.bincount([mesh.devices.item().id for mesh in meshes]).tolist() == threads_by_device


def test_one_thread_at_a_time_draws_its_labels(blobs):
    inside = []

    def draw(seed):
        inside.append(seed)
        time.sleep(0.02)
        assert inside.pop() == seed and not inside
        return Draw(Rows(np.arange(len(blobs.y), dtype=np.int32), blobs.y))

    def run(seed):
        source = RowSource(noisy=len(blobs.y), trusted=0, draw=lambda: draw(seed))
        return Run("plain", seed, source=source)

    trained = fit(blobs, [run(seed) for seed in range(4)], SHORT, progress=False)
    assert [run.status for run in trained] == ["ok"] * 4


@dataclasses.dataclass(frozen=True)
class SeedsNumpy(Method):
    """It keeps a number that it draws from NumPy's global state after its helper has trained."""

    def prepare(self, samples, fit_plain):
        prepared = []
        for sample in samples:
            np.random.seed(sample.seed)  # noqa: NPY002
            fit_plain([(sample.seed, sample.noisy)])
            prepared.append(Prepared(np.float32(np.random.rand())))  # noqa: NPY002
        return prepared

    def init(self, run):
        return run.prepared


def test_a_users_prepare_keeps_numpys_seed_while_its_helper_trains(blobs):
    trained = fit(blobs, [Run(SeedsNumpy, seed) for seed in range(3)], SHORT, progress=False)
    expected = [np.random.RandomState(seed).rand() for seed in range(3)]
    np.testing.assert_allclose([run.state for run in trained], expected, rtol=1e-6)


def test_a_plain_model_is_trained_once_unless_that_failed(blobs):
    [model] = fit(blobs, ["plain"], SHORT, progress=False)
    asked = []

    def train(runs, keep):
        asked.append(len(runs))
        if len(asked) == 1:
            raise MemoryError
        for run in runs:
            keep(dataclasses.replace(model, run=run))

    models = PlainModels(blobs.x)
    rows = Rows(np.arange(5), np.zeros(5, int))
    for _ in range(2):  # A refused request leaves nothing for the next one to wait for.
        with pytest.raises(InputError, match="seed"):
            models.predict(train, [(-1, rows)])
    with pytest.raises(MemoryError):
        models.predict(train, [(0, rows)])
    first, _ = models.predict(train, [(0, rows), (0, rows)])
    again, _ = models.predict(train, [(0, rows), (1, rows)])
    assert asked == [1, 1, 1] and again is first
    np.testing.assert_array_equal(first, model.model.predict(blobs.x))
