"""The path that a GPU or a TPU takes, forced on whatever device is here."""

import dataclasses
import re
import threading
import types
from unittest.mock import Mock

import flax.linen as nn
import jax
import numpy as np
import pytest

from noisyjax import Dataset, Grid, Method, Run, Training, compiling, fit, label_counts, run_sweep
from noisyjax.fitting import loop
from noisyjax.methods import METHODS
from noisyjax.methods.correction.learned_q import project_columns
from noisyjax.models.network import in_precision, with_convolutions
from noisyjax.models.networks.architectures import ARCHITECTURES
from noisyjax.models.wrapping import as_network
from noisyjax.training.engine import chunks, convolutions, sizing, waves
from noisyjax.training.engine import programs as batching
from noisyjax.training.engine.evaluation import Evaluation
from noisyjax.training.engine.programs import batched_training
from noisyjax.training.engine.scheduler import Engine
from noisyjax.training.footprint import with_footprint
from noisyjax.training.plan import BatchIndices
from tests.one_step import first_state, one_run
from tests.synthetic import make_blobs, make_pictures


def gpus(count=1, free_bytes=2**36, platform="gpu"):
    """A stand-in for a mesh."""
    stats = {"bytes_limit": free_bytes, "bytes_in_use": 0}
    card = types.SimpleNamespace(platform=platform, memory_stats=lambda: stats)
    return types.SimpleNamespace(size=count, devices=np.array([card] * count))


def small_cnn():
    """A new module, so that no program traced for the other path is reused."""
    return ARCHITECTURES["small_cnn"].build(3)


def losses(precision, way="auto"):
    grid = Grid(methods=["counted_q"], noise_levels=[0.2], seeds=[0, 1])
    training = Training(
        steps=10, batch_size=16, evaluations=2, precision=precision, convolutions=way
    )
    data = Dataset.from_arrays(*make_pictures())
    runs = run_sweep(data, grid, training, model=small_cnn(), wave_width=2, progress=False).runs
    return np.array([run.curve["train_loss"] for run in runs])


@pytest.mark.usefixtures("exact")
def test_the_accelerators_layers_and_bfloat16_train_alike(monkeypatch):
    expected = losses("float32")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(losses("float32", "patches"), expected, rtol=1e-3)
    np.testing.assert_allclose(losses("bfloat16", "xla"), expected, rtol=0.03)


def training_step(precision, way="xla", method="counted_q", model=None):
    """The wave's training program, and arguments for it."""
    options = {"model": model or small_cnn(), "steps": 10, "batch_size": 16, "precision": precision}
    plan, inputs, lane = one_run(method, *make_pictures(), trusted=30, **options)
    lanes, positions = (
        jax.tree.map(lambda leaf: np.stack([leaf] * 4), lane),
        np.zeros((4, 10, 16), np.int32),
    )
    state = jax.eval_shape(jax.vmap(lambda lane: first_state(plan, inputs, lane)), lanes)
    plan = dataclasses.replace(plan, network=with_convolutions(plan.network, way))
    train = batched_training(plan, sizing._mesh_of(jax.devices()[:2]), 2, True)
    indices = BatchIndices(positions, positions, BatchIndices(positions, positions))
    return train, (inputs, 0, np.full(4, 10), lanes, state, indices)


@pytest.mark.parametrize(
    ("precision", "way"),
    [("float32", "xla"), ("bfloat16", "xla"), ("float32", "patches"), ("bfloat16", "winograd")],
)
def test_the_step_lowers_for_accelerators(monkeypatch, precision, way):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    train, arguments = training_step(precision, way)
    text = jax.export.export(train, platforms=["cuda", "tpu"])(*arguments).mlir_module()
    assert ("stablehlo.convolution" in text) == (way == "xla") and "callback" not in text
    assert ("bf16" in text) == (precision == "bfloat16")


@pytest.mark.parametrize("method", METHODS)
def test_on_a_gpu_every_loop_has_a_known_length_and_none_calls_the_host(method):
    train, arguments = training_step("float32", method=method, model="mlp")
    text = jax.export.export(train, platforms=["cuda"])(*arguments).mlir_module()
    # From JAX 0.11 on, a cumulative sum is written as a loop, which XLA's compiler removes.
    text = re.sub(r"func\.func private @chlo\.scan\.impl.*?\n  \}", "", text, flags=re.S)
    conditions = re.findall(r"\bcond \{\n(.*?)\} do", text, re.S)
    assert len(conditions) == text.count("stablehlo.while") > 0 and "callback" not in text
    for condition in conditions:
        [bound] = re.findall(r"compare +LT, %iterArg\w*, (%\w+)", condition)
        assert f"{bound} = stablehlo.constant" in text
        assert {*re.findall(r"stablehlo\.(\w+)", condition)} <= {"constant", "compare", "return"}


@pytest.mark.parametrize(
    ("long_run_steps", "first_chunks", "lengths"),
    [
        (271, [range(67), range(67, 134)], {67, 1}),
        (272, [range(128), range(128, 136)], {128, 8, 7, 1}),
    ],
)
def test_an_accelerator_runs_ahead_of_its_checks_and_trains_alike(
    monkeypatch, blobs, long_run_steps, first_chunks, lengths
):
    """Stops are 136 and 135 steps apart. The second run diverges, and is replayed step by step."""

    def train():
        runs = [Run("plain"), Run("plain", learning_rate=1e30)]
        return fit(blobs, runs, Training(steps=271, evaluations=2), wave_width=1, progress=False)

    expected, events, send, get = train(), [], waves.Wave._train, jax.device_get
    for module in (waves, sizing):
        monkeypatch.setattr(module, "is_cpu", lambda _: False)
    monkeypatch.setattr(compiling, "_LONG_RUN_STEPS", long_run_steps)
    monkeypatch.setattr(waves.Wave, "_train", lambda *x: events.append(x[1]) or send(*x))
    monkeypatch.setattr(jax, "device_get", lambda x: events.append(type(x)) or get(x))
    good, bad = train()
    np.testing.assert_allclose(good.curve["train_loss"], expected[0].curve["train_loss"], 1e-4)
    assert bad.status == expected[1].status != "ok"
    assert events[:3] == [*first_chunks, chunks.Report]
    assert {len(x) for x in events if isinstance(x, range)} == lengths


def test_an_accelerators_counts_and_projection_are_the_cpus(monkeypatch):
    random = np.random.default_rng(0)
    labels, beliefs, matrix = (
        random.integers(4, size=9),
        random.random((9, 4)),
        random.random((4, 4)),
    )
    expected = label_counts(labels, beliefs), project_columns(matrix)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    np.testing.assert_allclose(
        (label_counts(labels, beliefs), project_columns(matrix)), expected, atol=1e-6
    )


def test_a_network_in_bfloat16_returns_float32(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    network, x = as_network("small_cnn", (8, 8, 3), 3), make_pictures()[0] / np.float32(255)
    variables = jax.jit(network.init)(jax.random.key(0), x)
    full, half = (
        jax.jit(in_precision(network, precision).apply)(variables, x, jax.random.key(0))[0]
        for precision in ("float32", "bfloat16")
    )
    assert half.dtype == np.float32 and 0 < abs(half - full).max() < 0.02


def test_the_step_holds_no_collective_operation():
    train, arguments = training_step("float32")
    text = train.lower(*arguments).compile().as_text()
    assert "while" in text
    for collective in ("all-reduce", "all-gather", "all-to-all", "collective-", "reduce-scatter"):
        assert collective not in text


@pytest.mark.parametrize(
    ("seeds", "alike"),
    [("00001111", 4), ("00112233", 2), ("00011122", 1), ("00000011", 2), ("00000000", 4)],
)
def test_blocks_of_lanes_with_one_seed_are_found(seeds, alike):
    lanes = [types.SimpleNamespace(seed=seed, rows=[1, 2]) for seed in seeds]
    mesh = gpus(2)
    assert batching.lanes_per_block(lanes, mesh) == alike
    lanes[1].rows = [2, 1]
    assert batching.lanes_per_block(lanes, mesh) == 1


def test_runs_that_share_their_batches_train_as_they_would_apart(monkeypatch, blobs):
    def curves():
        grid = Grid(methods=["plain"], noise_levels=[0.1, 0.4], seeds=[0, 1, 2, 3])
        training = Training(steps=20, evaluations=2, jitter=0.5)
        runs = run_sweep(blobs, grid, training, wave_width=4, progress=False).runs
        return [run.curve["train_loss"] for run in runs]

    apart, asked = curves(), []
    monkeypatch.setattr(batching, "is_cpu", lambda _: False)

    def noting_the_block_size(*arguments, **keywords):
        asked.append(keywords["block_size"])
        return batched_training(*arguments, **keywords)

    monkeypatch.setattr(waves, "batched_training", noting_the_block_size)
    np.testing.assert_allclose(curves(), apart, rtol=1e-4)
    assert set(asked) == {2} and len(np.unique(apart)) == 16


class TwoConvolutions(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, (3, 3))(x)
        return nn.remat(nn.Conv)(3, (5, 1), strides=2)(x).mean((1, 2))


def plan_of(model, batch_size=16):
    plan, _, _ = one_run("plain", *make_pictures(), model=model, steps=10, batch_size=batch_size)
    return plan


def test_a_run_with_large_convolutions_has_a_gpu_to_itself(monkeypatch):
    plan = plan_of(TwoConvolutions())
    # Each of 16 images has 8 x 8 patches of 3 x 3 x 3 values, and then 4 x 4 of 5 x 1 x 4.
    patch_values = 16 * (64 * 27 + 16 * 20)
    monkeypatch.setattr(convolutions, "_MOST_PATCH_VALUES", patch_values)
    assert sizing.choose_width(gpus(), plan, runs=12) == 12
    monkeypatch.setattr(convolutions, "_MOST_PATCH_VALUES", patch_values - 1)
    assert sizing.choose_width(gpus(), plan, runs=12) == 1
    assert sizing.choose_width(gpus(platform="tpu"), plan, runs=12) == 12


@pytest.mark.parametrize(
    ("model", "mesh", "wave_size", "resumed_with", "expected"),
    [
        ("small_cnn", gpus(), 2, None, "patches"),
        (TwoConvolutions(), gpus(2), 4, None, "patches"),
        ("small_cnn", gpus(2), 2, None, "xla"),
        ("mlp", gpus(), 2, None, "xla"),
        ("small_cnn", gpus(platform="tpu"), 2, None, "xla"),
        ("small_cnn", gpus(), 1, "patches", "patches"),
    ],
)
def test_runs_that_share_a_gpu_multiply_patches(model, mesh, wave_size, resumed_with, expected):
    plan = plan_of(model)
    assert convolutions.choose_convolutions(plan, mesh, wave_size, resumed_with) == expected


@pytest.mark.parametrize(
    ("steps", "free_bytes", "threads"),
    [
        ([9], 10**6, 1),
        ([1, 2, 3], 10**6, 3),
        (range(1, 9), 10**6, 4),
        ([1, 2, 3], 8000, 2),
        ([1, 10_000], 10**6, 1),
    ],
)
def test_an_accelerator_has_a_thread_for_each_short_group_that_fits(
    monkeypatch, steps, free_bytes, threads
):
    """A wave of ten runs counts as 2,000 bytes, and the waves may take half of the memory."""
    mesh = gpus(free_bytes=free_bytes, platform="tpu")
    monkeypatch.setattr(sizing, "run_bytes", lambda plan: 100)
    monkeypatch.setattr(sizing, "count_threads", lambda: 16)
    runs_by_plan = {Mock(sizes=Mock(steps=count)): range(10) for count in steps}
    assert sizing._count_accelerator_threads(mesh, runs_by_plan, width=None) == threads
    assert sizing._count_accelerator_threads(mesh, runs_by_plan, width=1) == 1


@pytest.mark.parametrize("threads", [1, 2])
def test_an_accelerators_groups_train_in_threads_unless_one_is_allowed(monkeypatch, blobs, threads):
    def train():
        runs = [Run(method, seed) for method in ("plain", "gce") for seed in (0, 1)]
        return fit(blobs, runs, Training(steps=20, evaluations=2), wave_width=2, progress=False)

    expected, start, used = train(), Engine.start, set()
    all_have_come = threading.Barrier(threads)

    def start_together(*arguments):
        used.add(threading.current_thread())
        all_have_come.wait(timeout=60)
        return start(*arguments)

    for module in (waves, sizing):
        monkeypatch.setattr(module, "is_cpu", lambda _: False)
    monkeypatch.setattr(sizing, "count_threads", lambda: threads)
    monkeypatch.setattr(Engine, "start", start_together)
    for ours, theirs in zip(train(), expected, strict=True):
        np.testing.assert_allclose(ours.curve["train_loss"], theirs.curve["train_loss"], 1e-4)
    assert (used == {threading.main_thread()}) == (threads == 1)


def test_one_rehearsal_compiles_all_of_a_groups_scoring_and_changes_no_result(monkeypatch):
    def train():
        grid = Grid(methods=["posterior_q"], noise_levels=[0.2], seeds=range(4))
        training = Training(steps=4, batch_size=16, evaluations=2, validation=0.2)
        data = Dataset.from_arrays(*make_blobs(207), *make_blobs(53))
        return run_sweep(data, grid, training, wave_width=2, progress=False).runs

    send, rehearse = waves.Wave._train, Evaluation.rehearse
    has_rehearsed = threading.Event()
    rehearsals, compiled_before, compiled_after = [], set(), set()

    def rehearse_and_say_so(evaluation):
        rehearsals.append(rehearse(evaluation))
        has_rehearsed.set()

    def wait_and_send(*arguments):
        assert has_rehearsed.wait(timeout=60)
        return send(*arguments)

    def note(event, *_, fun_name="", **__):
        if event.endswith("backend_compile_duration"):
            (compiled_after if has_rehearsed.is_set() else compiled_before).add(fun_name)

    with monkeypatch.context() as patch:
        patch.setattr(sizing, "count_threads", lambda: 1)  # The two waves train in turn.
        patch.setattr(loop, "may_rehearse_scoring", lambda *_: True)
        patch.setattr(Evaluation, "rehearse", rehearse_and_say_so)
        patch.setattr(waves.Wave, "_train", wait_and_send)
        jax.monitoring.register_event_duration_secs_listener(note)
        try:
            runs = train()
        finally:
            jax.monitoring.unregister_event_duration_listener(note)
    scoring = ("predict", "classify", "classify_with_probabilities", "softmax", "refit")
    assert len(rehearsals) == 1 and {"jit(predict)", "jit(refit)"} <= compiled_before
    assert "jit(train)" in compiled_after
    assert not compiled_after & {f"jit({name})" for name in scoring}
    for ours, theirs in zip(runs, train(), strict=True):
        np.testing.assert_equal((ours.curve, ours.q), (theirs.curve, theirs.q))


def test_a_users_refit_is_not_rehearsed(monkeypatch, blobs):
    spreads = []

    @dataclasses.dataclass(frozen=True)
    class Watching(Method):
        def transition_matrix(self, state, params):
            return jax.numpy.eye(3)

        def refit(self, q, probabilities, labels, trusted):
            jax.debug.callback(spreads.append, probabilities.std(0).max())
            return q

    monkeypatch.setattr(loop, "may_rehearse_scoring", lambda *_: True)
    fit(blobs, [Watching()], Training(steps=2, evaluations=1), progress=False)
    jax.effects_barrier()
    assert len(spreads) == 1 and spreads[0] > 0.01


@pytest.mark.parametrize(
    ("mesh", "steps", "wave_size", "threads", "is_allowed"),
    [
        (gpus(), 100, 2, 2, True),
        (gpus(platform="cpu"), 100, 2, 2, False),
        (gpus(), 10_000, 2, 2, False),
        (gpus(count=2), 100, 2, 2, False),
        (gpus(), 100, 2, 1, False),
    ],
)
def test_scoring_is_rehearsed_only_where_a_second_thread_does_no_harm(
    monkeypatch, mesh, steps, wave_size, threads, is_allowed
):
    monkeypatch.setattr(sizing, "count_threads", lambda: threads)
    plan = types.SimpleNamespace(sizes=types.SimpleNamespace(steps=steps))
    assert sizing.may_rehearse_scoring(mesh, plan, wave_size) == is_allowed


@pytest.mark.parametrize(("steps", "has_options"), [(9_999, True), (10_000, False)])
def test_only_a_long_run_waits_for_the_search_for_kernels(monkeypatch, steps, has_options):
    """It also shows that this release of XLA knows the options."""
    jit, asked = jax.jit, []
    monkeypatch.setattr(jax, "jit", lambda f, **options: asked.append(options) or jit(f, **options))
    with_search = compiling.repays_search(gpus(), steps)
    assert compiling.jit_for(gpus(), lambda x: x + 1, with_search=with_search)(1) == 2
    assert bool(asked[0]) == has_options


def test_a_gpu_searches_for_no_kernel_of_a_waves_first_weights(monkeypatch):
    plan, inputs, lane = one_run("plain", *make_pictures(), model=small_cnn())
    jit, asked = jax.jit, []
    monkeypatch.setattr(jax, "jit", lambda f, **options: asked.append(options) or jit(f, **options))
    monkeypatch.setattr(compiling, "is_gpu", lambda _: True)
    program = batching.batched_weights(plan.network, None, sizing._mesh_of(jax.devices()[:1]), None)
    assert not asked  # JAX must not start as a module that decorates a function is imported.
    program(inputs, lane.seed[None])
    assert asked[0]["compiler_options"]["xla_gpu_enable_triton_gemm"] is False


def test_a_cpu_compiles_for_its_widest_vectors(monkeypatch):
    jit, asked = jax.jit, []
    monkeypatch.setattr(jax, "jit", lambda f, **options: asked.append(options) or jit(f, **options))
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:1], "runs")
    assert compiling.jit_for(mesh, lambda x: x + 1)(1) == 2
    assert asked[0] == {"compiler_options": {"xla_cpu_prefer_vector_width": 512}}


@pytest.mark.parametrize(
    ("model", "method"),
    [*(("mlp", method) for method in METHODS), ("small_cnn", "plain"), ("small_cnn", "dividemix")],
)
def test_the_memory_estimate_is_within_a_third_of_xlas(model, method):
    options = {"trusted": 30 * (method == "reweight"), "model": model, "steps": 10}
    x, y = make_pictures(300, side=28)
    plan, inputs, lane = one_run(method, x[..., :1], y, **options)
    estimate, rows = sizing.run_bytes(with_footprint(plan, lane)), np.zeros((2, 128), np.int32)
    plan = dataclasses.replace(plan, network=with_convolutions(plan.network, "auto"))
    state = jax.eval_shape(lambda lane: first_state(plan, inputs, lane), lane)
    indices = BatchIndices(rows, rows, BatchIndices(rows, rows))
    program = jax.jit(chunks.train, static_argnames=("plan", "fixed_length"))
    found = program.lower(plan, inputs, (0, 2), lane, state, indices, fixed_length=True).compile()
    sizes = found.memory_analysis()
    needed = 2 * sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    if jax.default_backend() == "cpu":
        assert estimate == pytest.approx(needed, 1 / 3)
    else:  # There it errs on the high side, but leaves out cuBLAS's work space of 32 MiB a wave.
        assert estimate > 2 / 3 * (needed - 2**25)
