"""Jobs that are stopped, killed, damaged, doubled or spread over processes."""

import functools
import os
import random
import signal
import socket
import threading
import time
import types

import jax
import numpy as np
import pandas as pd
import pytest

from noisyjax import (
    Grid,
    InputError,
    Method,
    Prepared,
    Training,
    load_results,
    run_audit,
    run_sweep,
)
from noisyjax.audit.predicting.fold_fits import HalvingEstimator
from noisyjax.fitting.checkpoints import Checkpoints, Stopped
from noisyjax.sweep import execution
from noisyjax.training.engine import sizing, waves
from noisyjax.training.engine.scheduler import Engine
from tests.processes import Process
from tests.synthetic import make_blobs

GRID = Grid(methods=["counted_q"], noise_levels=[0.3], seeds=[0, 1, 2])
LONG = Training(steps=600, evaluations=2)
STARTS = [0, 128, 256, 300, 428, 556]  # Of its chunks.
FLAGS = [
    "--methods=counted_q",
    "--noise_levels=0.3",
    "--evaluations=2",
    "--noprogress",
    "--noplots",
]
pytestmark = pytest.mark.usefixtures("no_plots")


def assert_same_runs(found, expected):
    assert [run.run_id for run in found.runs] == [run.run_id for run in expected.runs]
    for ours, theirs in zip(found.runs, expected.runs, strict=True):
        if jax.default_backend() == "cpu":
            np.testing.assert_equal((ours.curve, ours.q), (theirs.curve, theirs.q))
        else:  # An accelerator's sums have no fixed order.
            close = functools.partial(np.testing.assert_allclose, rtol=1e-5)
            jax.tree.map(close, (ours.curve, ours.q), (theirs.curve, theirs.q))


@pytest.fixture(scope="module")
def undisturbed(blobs):
    return run_sweep(blobs, GRID, LONG, wave_width=1, progress=False)


@pytest.fixture
def chunks(monkeypatch):
    """Lists the first step of each chunk, and sends SIGTERM before those numbered in `stops`.

    The waves train in turn, so that their chunks have an order.
    """
    monkeypatch.setattr(sizing, "count_threads", lambda: 1)

    class Chunks(list):
        stops = ()

    seen, save_if_due = Chunks(), Checkpoints.save_if_due

    def watched(self, wave, names):
        if len(seen) in seen.stops:
            signal.raise_signal(signal.SIGTERM)
        seen.append(wave.step)
        save_if_due(self, wave, names)

    monkeypatch.setattr(Checkpoints, "save_if_due", watched)
    return seen


def sweep(data, out, **options):
    return run_sweep(data, GRID, LONG, out=out, wave_width=1, progress=False, **options)


def test_a_stopped_sweep_goes_on_inside_its_runs(blobs, undisturbed, tmp_path, chunks):
    chunks.stops = (4, 8)
    for step, finished in ((["428"], 0), (["128"], 1)):
        with pytest.raises(Stopped):
            sweep(blobs, tmp_path)
        assert [path.stem for path in tmp_path.glob("checkpoints/*/*")] == step
        assert len(list(tmp_path.glob("runs/*"))) == finished
    assert_same_runs(sweep(blobs, tmp_path), undisturbed)
    assert chunks == [*STARTS[:5], *STARTS[4:], *STARTS[:2], *STARTS[1:], *STARTS]
    assert not (tmp_path / "checkpoints").exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="is about a CPU's threads")
def test_a_signal_saves_the_wave_of_every_thread(blobs, undisturbed, tmp_path, monkeypatch):
    save_if_due = Checkpoints.save_if_due
    both_have_come = threading.Barrier(2)

    def stop_at_the_second_chunk(self, wave, names):
        if wave.step == 128:
            both_have_come.wait(timeout=60)
            self._received_signal = signal.SIGTERM
        save_if_due(self, wave, names)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save_if_due", stop_at_the_second_chunk)
        with pytest.raises(Stopped):
            sweep(blobs, tmp_path)
    assert [path.stem for path in tmp_path.glob("checkpoints/*/*")] == ["128", "128"]
    assert_same_runs(sweep(blobs, tmp_path), undisturbed)


@pytest.mark.parametrize(("before", "after", "again"), [(1, 2, [556, 0]), (2, 1, [556, 556])])
def test_a_sweep_goes_on_at_another_width(
    blobs, undisturbed, tmp_path, chunks, before, after, again
):
    """As many runs are saved as the first width holds."""
    resume = functools.partial(run_sweep, blobs, GRID, LONG, out=tmp_path, progress=False)
    chunks.stops = (5,)
    with pytest.raises(Stopped):
        resume(wave_width=before)
    for ours, theirs in zip(resume(wave_width=after).runs, undisturbed.runs, strict=True):
        np.testing.assert_allclose(ours.curve["train_loss"], theirs.curve["train_loss"], 1e-3)
    assert chunks[6:8] == again and not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize("method", ["volminnet", "dividemix"])
def test_trained_parameters_and_work_between_epochs_resume(blobs, tmp_path, chunks, method):
    grid = Grid(methods=[method], noise_levels=[0.3], seeds=[0])
    whole = run_sweep(blobs, grid, Training(steps=80, evaluations=3), progress=False)
    again = functools.partial(
        run_sweep, blobs, grid, Training(steps=80, evaluations=3), out=tmp_path
    )
    chunks.stops = (2,)
    with pytest.raises(Stopped):
        again()
    assert_same_runs(again(), whole)
    assert chunks[3] == chunks[2] > 0


def test_a_checkpoint_keeps_the_way_to_convolve(blobs, tmp_path, chunks, monkeypatch):
    chunks.stops = (1,)
    monkeypatch.setattr(waves, "choose_convolutions", lambda *_: "patches")
    with pytest.raises(Stopped):
        sweep(blobs, tmp_path)

    told = []

    def choose(plan, mesh, size, resumed_with):
        told.append(resumed_with)
        return "patches"

    monkeypatch.setattr(waves, "choose_convolutions", choose)
    sweep(blobs, tmp_path)
    assert told == ["patches", None, None]


def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    blobs, undisturbed, tmp_path, chunks, caplog
):
    chunks.stops = (2,)
    with pytest.raises(Stopped):
        sweep(blobs, tmp_path, checkpoint_seconds=0)
    for latest in tmp_path.glob("checkpoints/*/256.npz"):
        latest.write_bytes(latest.read_bytes()[:-100])
    assert_same_runs(sweep(blobs, tmp_path), undisturbed)
    assert chunks[3] == 128 and "is damaged" in caplog.text


def test_a_passing_read_error_costs_no_checkpoint(blobs, tmp_path, chunks, monkeypatch):
    chunks.stops = (1,)
    with pytest.raises(Stopped):
        sweep(blobs, tmp_path)

    def unreachable(*_, **__):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(np, "load", unreachable)
        with pytest.raises(InputError, match=r"Input/output error\. It is kept"):
            sweep(blobs, tmp_path)
    sweep(blobs, tmp_path)
    assert chunks[:3] == [0, 128, 128]


def test_a_full_disk_gets_a_message_and_keeps_earlier_work(blobs, tmp_path, chunks, monkeypatch):
    chunks.stops = (1,)
    with pytest.raises(Stopped):
        sweep(blobs, tmp_path)

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(InputError, match=r"No space left.*Earlier work is kept"):
        sweep(blobs, tmp_path, checkpoint_seconds=0)
    assert [path.name for path in tmp_path.glob("checkpoints/*/*")] == ["128.npz"]


def test_a_stopped_audit_goes_on(tmp_path, chunks):
    x, y = make_blobs(200)
    options = {"folds": 2, "wave_width": 1, "progress": False}  # Six waves of two chunks.
    chunks.stops = (3,)
    with pytest.raises(Stopped):
        run_audit(x, y, out=tmp_path, **options)
    resumed = run_audit(x, y, out=tmp_path, **options)
    assert len(chunks) == 13
    pd.testing.assert_frame_equal(
        resumed.labels, run_audit(x, y, **options).labels, check_exact=True
    )


def test_an_audit_that_is_stopped_in_its_forest_keeps_every_fold(tmp_path, monkeypatch):
    x, y = make_blobs(200)
    predict = HalvingEstimator._predict_all_rows

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return predict(*arguments)

    monkeypatch.setattr(HalvingEstimator, "_predict_all_rows", interrupted)
    with pytest.raises(Stopped):
        run_audit(x, y, out=tmp_path, folds=2, wave_width=1, progress=False)
    assert len(list(tmp_path.glob("*/fold*-member*.npz"))) == 10  # Five members in two folds.


@pytest.mark.parametrize(
    "error",
    [
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"),
        jax.errors.JaxRuntimeError("INTERNAL: Error dispatching: Out of memory allocating 9 bytes"),
        ValueError("RESOURCE_EXHAUSTED: Failed to allocate"),
    ],
)
def test_a_wave_that_overflows_is_halved(blobs, monkeypatch, error):
    start, tried = Engine.start, []

    def small_memory(self, plan, runs, size, *more):
        tried.append(size // self.mesh.size)
        if tried[-1] > 1:
            raise error
        return start(self, plan, runs, size, *more)

    monkeypatch.setattr(Engine, "start", small_memory)
    runs = run_sweep(blobs, GRID, LONG, wave_width=4, progress=False).runs
    assert tried[:3] == [4, 2, 1]
    assert [(run.status, run.environment["wave_width"]) for run in runs] == [("ok", 1)] * 3


@pytest.fixture
def launch(tmp_path):
    """Starts the command on the blobs, in a process of its own."""
    arrays = (*make_blobs(3000), *make_blobs(300, seed=1))
    np.savez(tmp_path / "b.npz", **dict(zip(["x", "y", "x_test", "y_test"], arrays, strict=True)))
    started = []

    def start(*words, devices=2, module="experiments.sweep"):
        words = (f"--dataset={tmp_path / 'b.npz'}", *FLAGS, *words)
        settings = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        started.append(Process(module, *words, **settings))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def wait_for(condition, process):
    while not condition():
        assert process.returncode is None, process.stderr
        time.sleep(0.01)


on_cpu = pytest.mark.skipif(
    jax.default_backend() != "cpu" or "NOISYJAX_TF32" in os.environ,
    reason="compares with a CPU process",
)


@on_cpu
def test_a_killed_sweep_ends_like_one_left_alone(blobs, tmp_path, launch):
    out, moments = tmp_path / "out", random.Random(0)
    words = ("--steps=600", "--checkpoint_seconds=0", f"--out={out}")
    for turn in range(3):
        before, process = set(out.glob("checkpoints/*/*")), launch(*words)
        wait_for(lambda before=before: set(out.glob("checkpoints/*/*")) - before, process)
        time.sleep(moments.uniform(0, 0.3))
        if turn == 0:
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(InputError, match="Another job is using"):
                sweep(blobs, out)
        process.kill()
    launch(*words).wait()
    launch("--steps=600", f"--out={tmp_path / 'alone'}").wait()
    assert_same_runs(load_results(out), load_results(tmp_path / "alone"))


def cluster(launch, *words, **options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    words = (*words, f"--coordinator={address}", "--num_processes=2")
    return [launch(*words, f"--process_id={number}", **options) for number in range(2)]


def test_one_device_eight_devices_and_two_processes_agree(tmp_path, launch):
    words = ("--steps=20", "--seeds=0,1,2,3,4,5,6,7")
    jobs = [launch(*words, f"--out={tmp_path / str(n)}", devices=n) for n in (1, 8)]
    jobs += cluster(launch, *words, "--checkpoint_seconds=0", f"--out={tmp_path / 'two'}")
    errors = [job.wait(240).stderr for job in jobs]
    assert [job.returncode for job in jobs] == [0] * 4, errors
    assert ["Report:" in job.stdout for job in jobs] == [True, True, True, False]
    one, *others = (load_results(tmp_path / name).runs for name in ("1", "8", "two"))
    for runs in others:
        for ours, theirs in zip(runs, one, strict=True):
            np.testing.assert_allclose(ours.curve["train_loss"], theirs.curve["train_loss"], 1e-4)


class Unprepared(Method):
    def prepare(self, samples, fit_plain):
        return [Prepared(status="no estimate")] * len(samples)


def test_no_process_waits_for_the_predictions_of_a_failed_run(blobs, tmp_path, monkeypatch):
    """The run trains again to get its model. Having failed, it gets no predictions."""
    grid = Grid(methods=[Unprepared()], noise_levels=[0.3], seeds=[0])
    run_sweep(blobs, grid, LONG, out=tmp_path, progress=False)

    answers = []
    monkeypatch.setattr(execution, "jax", types.SimpleNamespace(process_count=lambda: 2))
    monkeypatch.setattr(execution, "wait_until", lambda done: answers.append(done()))
    stores = {"save_models": True, "save_predictions": True}
    run_sweep(blobs, grid, LONG, out=tmp_path, progress=False, **stores)
    assert answers == [True]


def test_a_process_that_dies_ends_the_job_with_a_message(tmp_path, launch, monkeypatch):
    """It dies before it has compiled anything, so the leader waits for its runs in vain."""
    (tmp_path / "impatient.py").write_text(
        "import runpy, noisyjax.cli.sweep as sweep; sweep._HEARTBEAT_SECONDS //= 4; "
        "runpy.run_module('experiments.sweep', run_name='__main__')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    leader, other = cluster(launch, "--steps=20", f"--out={tmp_path / 'out'}", module="impatient")
    wait_for((tmp_path / "out/config.json").exists, leader)
    other.kill()
    leader.wait(120)
    assert leader.returncode != 0 and "heartbeat" in leader.stderr
