"""The contract that every method keeps, and what is particular to each."""

import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

from noisyjax import Dataset, Grid, Training, estimate_q, run_sweep
from noisyjax.core import run as one
from noisyjax.core.inputs import Inputs
from noisyjax.methods import METHODS
from noisyjax.methods.base import Batch, Knobs, Rows, Sample, Setting
from noisyjax.models.network import as_network
from tests.synthetic import make_blobs

every_method = pytest.mark.parametrize("name", METHODS)


def small_run(name, classes=3, rows=16, batch_size=8):
    x, y = make_blobs(rows)
    setting = Setting(Training(learning_rate=0.01, release=0), classes, rows, batch_size, 2)
    plan = one.Plan(as_network("mlp", (8,), classes), METHODS[name], setting)
    inputs = Inputs(x, np.zeros(8), np.ones(8))
    q = 0.7 * jnp.eye(classes) + 0.3 / classes
    run = one.Run(
        0, jnp.arange(rows), jnp.asarray(y), jnp.arange(rows) % 2 == 0, q, Knobs(0.5, 1.0, 0.1)
    )
    return plan, inputs, run, one.init(plan, run, one.init_variables(plan.network, inputs, 0))


@pytest.fixture(scope="module")
def sweep(blobs, lopsided_q, tmp_path_factory):
    path = tmp_path_factory.mktemp("noise") / "lopsided.csv"
    np.savetxt(path, lopsided_q, delimiter=",")
    grid = Grid(
        methods=METHODS,
        noise=[path],
        noise_levels=[1],
        seeds=[0],
        clean_size=[400],
        clean_use="estimate",
    )
    return {run.spec.method: run for run in run_sweep(blobs, grid, progress=False).runs}


@every_method
def test_it_learns_the_true_classes_and_finds_q(sweep, name, lopsided_q):
    run = sweep[name]
    assert run.status == "ok"
    assert run.test_accuracy > 0.95
    assert (run.q is None) == (run.q_error is None) == (not METHODS[name].has_q)
    assert (run.q_error_before_refit is None) == (not METHODS[name].refits_q)
    if run.q is not None:
        np.testing.assert_allclose(run.q, lopsided_q, atol=0.06)
        np.testing.assert_allclose(run.curve["q"].sum(1), 1, atol=1e-4)
        assert run.curve["q"].min() >= 0
        assert run.q_error == pytest.approx(abs(run.q - run.realised_q).sum() / 3, abs=1e-6)


def test_known_q_holds_where_plain_learns_the_wrong_class(blobs):
    grid = Grid(methods=["plain", "known_q"], noise=["pair"], noise_levels=[0.7], seeds=[0])
    plain, known = run_sweep(blobs, grid, progress=False).runs
    assert known.test_accuracy > 0.95 > 0.05 > plain.test_accuracy


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("top_down", -0.6 * np.log(0.8) - 0.4 * np.log(0.2)),
        ("gce", (1 - 0.8**0.7) / 0.7),
        ("elr", -np.log(0.8) + 3 * np.log(1 - 0.3 * (0.8**2 + 0.2**2))),
    ],
)
def test_a_robust_method_trains_on_its_own_loss(name, expected):
    method, setting = METHODS[name], Setting(Training(), 2, 1, 1, 10)
    batch = Batch(0, jnp.array([0]), jnp.array([0]), jnp.array([True]), Knobs(alpha=0.2))
    loss = method.loss(
        setting, method.init(setting, jnp.eye(2)), batch, jnp.log(jnp.array([[0.8, 0.2]]))
    )
    assert loss.item() == pytest.approx(expected, abs=1e-3)


def test_a_useless_model_gives_no_estimate_of_q():
    rows = Rows(np.arange(30), np.arange(30) % 3)
    sample = Sample(0, 3, rows, rows, None)
    [prior] = METHODS["estimated_q"].prepare([sample], lambda _: [np.zeros(30, int)])
    assert "no better than a guess" in prior.status


@every_method
def test_gamma_weighs_noisy_rows_and_trusted_rows_get_cross_entropy(name):
    plan, inputs, run, state = small_run(name)
    positions = jnp.arange(8)

    def loss(gamma):
        weighted = run._replace(knobs=run.knobs._replace(gamma=gamma))
        return one.step(
            plan, inputs, weighted, state, jnp.int32(0), one.Picks(positions, positions)
        )[1]

    none, fifth, full = jax.jit(jax.vmap(loss))(jnp.array([0, 0.2, 1])).tolist()
    logits = np.asarray(plan.network.apply(state.variables, inputs.take(positions), None)[0])
    entropy = np.log(np.exp(logits).sum(1)) - logits[np.arange(8), run.labels[:8]]
    assert none == pytest.approx(entropy[::2].sum() / 8, rel=1e-5)
    assert fifth == pytest.approx(none + 0.2 * (full - none), rel=1e-5)
    assert abs(full - none) > 0.01


@every_method
def test_trusted_rows_say_nothing_about_q(name):
    plan, _, run, state = small_run(name)
    logits = jax.random.normal(jax.random.key(0), (16, 3))

    @jax.jit
    def q_after(labels):
        batch = Batch(jnp.int32(1), jnp.arange(16), labels, ~run.trusted, run.knobs)
        belief = plan.method.update(plan.setting, state.belief, batch, logits)
        return plan.method.finish(belief, jax.nn.softmax(logits), labels, ~run.trusted)

    np.testing.assert_array_equal(q_after(run.labels), q_after((run.labels + run.trusted) % 3))


def largest_array(jaxpr):
    sizes = [math.prod(var.aval.shape) for eqn in jaxpr.eqns for var in eqn.outvars]
    return max([0, *sizes, *map(largest_array, jax.extend.core.subjaxprs(jaxpr))])


@every_method
def test_a_thousand_classes_need_no_array_of_rows_by_k_by_k(name):
    plan, inputs, run, state = small_run(name, classes=1000, rows=64, batch_size=32)

    def whole(run, state):
        state, _ = one.step(plan, inputs, run, state, jnp.int32(1), one.Picks(*[run.rows[:32]] * 2))
        p = one.predict(plan.network, one.whole, inputs, run.rows.reshape(2, 32), state.variables)
        return one.finish(plan.method, run, state.belief, p)

    assert largest_array(jax.make_jaxpr(whole)(run, state).jaxpr) <= 1000 * 1000


def test_nor_does_the_solve():
    rows = jnp.zeros(5000, int)
    jaxpr = jax.make_jaxpr(estimate_q, static_argnums=4)(rows, rows, rows, rows, 1000).jaxpr
    assert largest_array(jaxpr) == 4 * 1000 * 1000  # The counts of four folds.


def test_true_and_test_labels_only_score():
    (x, y), (x_test, y_test) = make_blobs(3000), make_blobs(300, seed=1)
    given = np.where(np.arange(3000) % 4 == 0, (y + 1) % 3, y)
    grid = Grid(methods=["plain", "counted_q", "learned_q", "top_down", "gce", "elr"], seeds=[0])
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
    method, positions = METHODS["learned_q"], jnp.arange(20)
    setting = Setting(Training(release="plateau"), 2, 20, 20, 100)  # A check every 5 steps.
    labels, noisy = jnp.zeros(20, int), jnp.ones(20, bool)
    update = jax.jit(method.update, static_argnums=0)

    def release_step(best_at):
        belief = method.init(setting, jnp.eye(2))
        for step in range(100):
            batch = Batch(jnp.int32(step), positions, labels, noisy, Knobs(penalty=1.0))
            logits = jnp.zeros((20, 2)).at[:, 0].set(-abs(step - best_at) / 50)
            trained = method.loss(setting, belief, batch, logits) > 0
            belief = update(setting, belief, batch, logits)
            if belief.q[1, 1] < 1:
                assert trained.all()
                return step
            assert np.flatnonzero(~trained).tolist() == [0, 10]
        return None

    assert release_step(best_at=12) == 20  # Steps 15 to 19 are the first that are no better.
    assert release_step(best_at=100) == 50  # The latest release.


def test_elr_keeps_a_running_mean_for_each_row():
    method, setting = METHODS["elr"], Setting(Training(), 2, 3, 1, 10)
    batch = Batch(0, jnp.array([1]), jnp.array([0]), jnp.array([True]), Knobs())
    belief = method.init(setting, jnp.eye(2))
    for p in ([0.5, 0.5], [0.9, 0.1]):
        belief = method.update(setting, belief, batch, jnp.log(jnp.array([p])))
    np.testing.assert_allclose(belief.memory, [[0, 0], [0.375, 0.135], [0, 0]], atol=1e-6)
