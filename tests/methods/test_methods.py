"""The contract that every method keeps, and what is particular to each."""

import ast
import inspect
import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import noisyjax
from noisyjax import Dataset, Grid, Rows, Sample, Training, estimate_q, run_sweep
from noisyjax.methods import METHODS, CoTeaching, CountedQ, Elr, EstimatedQ, Gce, LearnedQ, TopDown
from noisyjax.methods.correction.counted_q import RunningQ
from noisyjax.models.network import predict, variables_of_members
from noisyjax.training import hooks
from noisyjax.training.plan import BatchIndices
from noisyjax.training.step import train_step
from tests.one_step import Linear, batch_of, first_state, one_run
from tests.synthetic import make_blobs

every_method = pytest.mark.parametrize("name", METHODS)
WITH_Q = [
    "posterior_q",
    "counted_q",
    "known_q",
    "learned_q",
    "estimated_q",
    "two_model_q",
    "volminnet",
]
# As many rows as the fixture `sweep` trains on, so that its compiled programs serve again.
AS_IN_SWEEP = {"train_size": [2600], "seeds": [0]}


def small_run(name, classes=3, rows=16, batch_size=8):
    """Half of its rows are trusted."""
    method = LearnedQ(release=0) if name == "learned_q" else name
    options = {"steps": 2, "batch_size": batch_size}
    return one_run(method, *make_blobs(rows), classes, rows // 2, **options)


def first_step(plan, inputs, lane):
    rows = jnp.arange(plan.sizes.batch_size)
    indices = BatchIndices(rows, lane.rows[rows])
    return train_step(plan, inputs, lane, first_state(plan, inputs, lane), jnp.int32(1), indices)


@every_method
def test_it_is_written_with_public_names_only(name):
    tree = ast.parse(inspect.getsource(inspect.getmodule(METHODS[name])))
    ours = [n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and "noisyjax" in n.module]
    assert name == "plain" or {a.name for node in ours for a in node.names} <= {*noisyjax.__all__}


@pytest.fixture(scope="module")
def sweep(blobs, lopsided_q, tmp_path_factory):
    path = tmp_path_factory.mktemp("noise") / "lopsided.csv"
    np.savetxt(path, lopsided_q, delimiter=",")
    axes = {"noise": [path], "noise_levels": [1], "seeds": [0], "clean_size": [400]}
    grids = [
        Grid(methods=[x for x in METHODS if x != "reweight"], clean_use="estimate", **axes),
        Grid(methods=["reweight"], **axes),
    ]
    sweeps = (run_sweep(blobs, grid, keep_models=True, progress=False) for grid in grids)
    return {run.spec.method: run for result in sweeps for run in result.runs}


@every_method
def test_it_learns_the_true_classes_and_finds_q(sweep, blobs, name, lopsided_q):
    run = sweep[name]
    assert run.status == "ok"
    assert run.test_accuracy > 0.95
    # Plain training takes the noise into its probabilities, and smoothing and blending add to it.
    sureness = run.model.predict_proba(blobs.x_test).max(1).mean()
    ranges = {"plain": (0.68, 0.78), "top_down": (0.48, 0.58), "mixup": (0.6, 0.78)}
    low, high = ranges.get(name, (0.8, 1))
    assert low < sureness <= high
    assert (run.q is None) == (run.q_error is None) == (name not in WITH_Q)
    assert (run.q_error_before_refit is None) == (
        name not in ("posterior_q", "counted_q", "learned_q")
    )
    if run.q is not None:
        slow = name == "volminnet"  # Its Q needs thousands of steps.
        np.testing.assert_allclose(run.q, lopsided_q, atol=0.25 if slow else 0.06)
        assert not slow or abs(run.q - lopsided_q).sum() < abs(run.curve["q"][0] - lopsided_q).sum()
        np.testing.assert_allclose(run.curve["q"].sum(1), 1, atol=1e-4)
        assert run.curve["q"].min() >= 0
        assert run.q_error == pytest.approx(abs(run.q - run.realised_q).sum() / 3, abs=1e-6)


def test_known_q_holds_where_plain_learns_the_wrong_class(blobs):
    grid = Grid(methods=["plain", "known_q"], noise=["pair"], noise_levels=[0.7], **AS_IN_SWEEP)
    plain, known = run_sweep(blobs, grid, progress=False).runs
    assert known.test_accuracy > 0.95 > 0.05 > plain.test_accuracy


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (TopDown(0.2), -0.6 * np.log(0.8) - 0.4 * np.log(0.2)),
        (Gce(), (1 - 0.8**0.7) / 0.7),
        (Gce(0.5), (1 - 0.8**0.5) / 0.5),
        (Elr(), -np.log(0.8) + 3 * np.log(1 - 0.3 * (0.8**2 + 0.2**2))),
        (Elr(1, 0.5), -np.log(0.8) + np.log(1 - 0.5 * (0.8**2 + 0.2**2))),
    ],
)
def test_a_robust_method_trains_on_its_own_loss(method, expected):
    batch = batch_of(np.log([[0.8, 0.2]]), [0], 2)
    loss, _ = method.objective(Linear([np.eye(2)]), method.init(batch.run), batch)
    assert loss.item() == pytest.approx(expected, abs=1e-3)


def test_a_useless_model_gives_no_estimate_of_q():
    rows = Rows(np.arange(30), np.arange(30) % 3)
    [found] = EstimatedQ().prepare(
        [Sample(0, tuple("abc"), rows, rows)], lambda _: [np.zeros(30, int)]
    )
    assert "no better than a guess" in found.status


def test_q_is_estimated_beside_a_validation_split(blobs):
    grid = Grid(methods=["estimated_q"], noise_levels=[0.3], seeds=[0], clean_size=[400])
    [run] = run_sweep(blobs, grid, Training(validation=0.1), progress=False).runs
    assert run.status == "ok" and run.q_error < 0.15


def test_only_an_oracle_is_told_the_noise():
    blind, told = (small_run(CoTeaching(rate))[2] for rate in ("estimated", "oracle"))
    assert blind.true_q is blind.true_noise_rate is None and told.true_noise_rate == 0


@pytest.mark.parametrize("name", ["plain", "known_q", "mixup", "co_teaching", "sop"])
def test_gamma_weighs_noisy_rows_and_trusted_rows_get_cross_entropy(name, exact):
    """The engine does both, so these stand for each way of calling the model."""
    plan, inputs, lane = small_run(name)
    lane = jax.tree.map(jnp.asarray, lane)
    loss = jax.jit(jax.vmap(lambda gamma: first_step(plan, inputs, lane._replace(gamma=gamma))[1]))
    none, fifth, full = loss(jnp.array([0, 0.2, 1])).tolist()
    variables, x = first_state(plan, inputs, lane).variables, inputs.take(lane.rows[:8])
    members = variables_of_members(plan.network, variables)
    logits = np.array([plan.member.apply(v, x, None)[0] for v in members])
    entropy = np.log(np.exp(logits).sum(-1)) - logits[:, np.arange(8), lane.labels[:8]]
    assert none == pytest.approx(np.mean(entropy * np.asarray(lane.trusted[:8])), rel=1e-5)
    assert fifth == pytest.approx(none + 0.2 * (full - none), rel=1e-5)
    assert abs(full - none) > 0.01


@pytest.mark.parametrize("name", WITH_Q)
def test_trusted_rows_say_nothing_about_q(name):
    plan, inputs, lane = small_run(name)
    p = jax.nn.softmax(jax.random.normal(jax.random.key(0), (16, 3)))

    @jax.jit
    def q_after(lane):
        return hooks.refit(
            plan, lane, hooks.transition_matrix(plan, lane, first_step(plan, inputs, lane)[0]), p
        )

    changed = lane._replace(labels=(lane.labels + lane.trusted) % 3)
    np.testing.assert_array_equal(q_after(lane), q_after(changed))


def largest_array(jaxpr):
    sizes = [math.prod(var.aval.shape) for eqn in jaxpr.eqns for var in eqn.outvars]
    return max([0, *sizes, *map(largest_array, jax.extend.core.subjaxprs(jaxpr))])


@every_method
def test_a_thousand_classes_need_no_array_of_rows_by_k_by_k(name):
    plan, inputs, lane = small_run(name, classes=1000, rows=64, batch_size=32)

    def whole(lane):
        state, _ = first_step(plan, inputs, lane)
        logits = predict(plan.network, inputs, 2, lane.rows.reshape(2, 32), state.variables)
        p = jax.nn.softmax(logits)
        q = hooks.transition_matrix(plan, lane, state)
        return q is None or hooks.refit(plan, lane, q, p)

    assert largest_array(jax.make_jaxpr(whole)(lane).jaxpr) <= 1000 * 1000


def test_nor_does_the_solve():
    rows = jnp.zeros(5000, int)
    jaxpr = jax.make_jaxpr(estimate_q, static_argnums=4)(rows, rows, rows, rows, 1000).jaxpr
    assert largest_array(jaxpr) == 4 * 1000 * 1000  # The counts of four folds.


def test_true_and_test_labels_only_score():
    (x, y), (x_test, y_test) = make_blobs(3000), make_blobs(300, seed=1)
    given = np.where(np.arange(3000) % 4 == 0, (y + 1) % 3, y)
    grid = Grid(
        methods=["plain", "posterior_q", "counted_q", "learned_q", "top_down", "gce", "elr"],
        **AS_IN_SWEEP,
    )
    honest, scrambled = (
        run_sweep(
            Dataset.from_arrays(x, given, x_test, (y_test + shift) % 3, y_clean=(y + shift) % 3),
            grid,
            progress=False,
        ).runs
        for shift in (0, 1)
    )
    for first, second in zip(honest, scrambled, strict=True):
        np.testing.assert_array_equal(first.q, second.q)
        np.testing.assert_array_equal(first.curve["train_loss"], second.curve["train_loss"])
        assert first.test_accuracy > 0.95 > 0.05 > second.test_accuracy


@pytest.mark.parametrize("kind", ["trace", "decay"])
def test_learned_q_leaves_the_identity_at_its_release_given_enough_penalty(kind):
    data = Dataset.from_arrays(*make_blobs(6000, 5), *make_blobs(300, 5, seed=1))
    grid = Grid(
        methods=["learned_q"], noise=["pair"], noise_levels=[0.4], seeds=[0], penalty=[0, None]
    )
    training = Training(steps=600, release=0.3, penalty_kind=kind)
    stuck, freed = run_sweep(data, grid, training, progress=False).runs
    assert (freed.curve["q"][:3] == np.eye(5)).all()
    assert freed.curve["q"][3].trace() < 4.5
    assert freed.q_error_before_refit < 0.1
    assert stuck.q_error_before_refit > 0.6


def test_learned_q_is_released_once_the_validation_loss_stops_falling():
    method = LearnedQ(penalty=1.0, release="plateau")  # Over 100 steps, a check every 5.

    @jax.jit
    def advance(state, step, logits):
        batch = batch_of(logits, np.zeros(20, int), 2, step)
        one_pass = batch.run._replace(rows=2000)  # So the guard holds no rows out.
        return method.objective(Linear([jnp.eye(2)]), state, batch._replace(run=one_pass))

    def release_step(best_at):
        state = method.init(batch_of(np.zeros((20, 2)), np.zeros(20, int), 2).run)
        for step in range(100):
            losses, state = advance(state, step, np.tile([-abs(step - best_at) / 50, 0], (20, 1)))
            if state.q[1, 1] < 1:
                assert (losses > 0).all()
                return step
            assert np.flatnonzero(losses == 0).tolist() == [0, 10]
        return None

    assert release_step(best_at=12) == 20  # Steps 15 to 19 are the first that are no better.
    assert release_step(best_at=100) == 50  # The latest release.


def test_counted_q_withholds_the_noise_into_a_lost_class_until_it_is_regained():
    method = CountedQ()

    @jax.jit
    def objective(state, logits, labels, step):
        return method.objective(Linear([np.eye(3)]), state, batch_of(logits, labels, 3, step))

    def q_after(found, lost_before=False, step=29):
        """Of the 5,000 rows predicted as 0, 2,000 are labelled 2. `found` more are predicted 2."""
        counts = [3000, 2000, 5000 - found, found]
        predicted, labels = np.repeat([[0, 0, 1, 2], [0, 2, 1, 2]], counts, axis=1)
        batch = batch_of(9 * np.eye(3)[predicted], labels, 3, step)
        state = method.init(batch.run)._replace(lost=jnp.array([False, False, lost_before]))
        _, state = objective(state, batch.x, batch.labels, step)
        np.testing.assert_allclose(state.q.sum(0), 1, atol=1e-5)
        return float(state.q[2, 0]), bool(state.lost[2])

    counted = 0.94 * 0.4  # At this step, 0.06 of the identity is mixed in.
    assert q_after(0) == (pytest.approx(0, abs=0.002), True)
    assert q_after(0, step=5) == (0, False)  # Before the release.
    assert q_after(500) == (pytest.approx(counted, abs=0.002), False)  # Rare, but not lost.
    assert q_after(500, True) == (pytest.approx(counted * 0.2 / 0.6, abs=0.002), True)
    assert q_after(4000, True) == (pytest.approx(counted, abs=0.002), True)


@pytest.mark.usefixtures("exact")
def test_elr_keeps_a_running_mean_for_each_row():
    state = jnp.zeros((3, 2))
    for p in ([0.5, 0.5], [0.9, 0.1]):
        batch = batch_of(np.log([p]), [0], 2, rows=3)._replace(rows=jnp.array([1]))
        _, state = Elr().objective(Linear([np.eye(2)]), state, batch)
    np.testing.assert_allclose(state, [[0, 0], [0.375, 0.135], [0, 0]], atol=1e-6)


def test_co_teaching_estimates_the_rate_on_rows_that_never_train():
    random, method = np.random.default_rng(0), CoTeaching()
    truth = random.integers(2, size=4000)
    wrong = np.arange(4000) % 40 == 0  # A quarter of every tenth row.
    batch = batch_of(
        np.eye(2)[truth] * random.uniform(1, 2, (4000, 1)), truth ^ wrong, 2, rows=1000
    )
    losses, (rate, _) = jax.jit(
        lambda state: method.objective(Linear([np.eye(2)] * 2), state, batch)
    )(method.init(batch.run))
    assert rate == pytest.approx(0.25, abs=0.05)
    assert np.flatnonzero(losses[0] == 0).tolist() == list(range(0, 4000, 10))


def test_the_guard_keeps_q_where_a_network_would_memorise():
    """Forty epochs on wide rows: by a fixed release every label is memorised."""
    x, y = make_blobs(8000)
    x = np.hstack([x, np.random.default_rng(1).normal(size=(8000, 128))])
    data = Dataset.from_arrays(x[:7000], y[:7000], x[7000:], y[7000:])
    grid = Grid(methods=[RunningQ, CountedQ], noise_levels=[0.3], seeds=[0])
    training = Training(epochs=40, learning_rate=0.01, evaluations=1, validation=0.1)
    counted, bare = run_sweep(data, grid, training, progress=False).runs
    assert "Q ended at the identity" in bare.warning and counted.warning is None
    assert counted.q_error < 0.2 < 0.5 < bare.q_error


def test_posterior_q_does_not_memorise_and_costs_nothing_on_clean_labels():
    x, y = make_blobs(4000)
    x = np.hstack([x, np.random.default_rng(1).normal(size=(4000, 128))])
    data = Dataset.from_arrays(x[:3000], y[:3000], x[3000:], y[3000:])
    grid = Grid(methods=["plain", "posterior_q"], noise_levels=[0, 0.4], seeds=[0])
    runs = run_sweep(data, grid, Training(epochs=30, evaluations=5), progress=False).runs
    clean, memorised, safe, robust = runs
    assert safe.test_accuracy > clean.test_accuracy - 0.01
    assert robust.test_accuracy > 0.9 > 0.75 > memorised.test_accuracy
    assert robust.q_error < 0.15 and memorised.memorising_from is not None
