"""The estimate of the noise, on a made-up network whose probabilities are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from noisyjax import Dataset, Grid, Guard, NoiseEstimate, Training, run_sweep
from tests.one_step import batch_of

ROWS, CLASSES, STEPS = 5000, 10, 20
NONE_TRUSTED = np.zeros(ROWS, bool)


@jax.jit
def watched(log_p, labels, trusted=NONE_TRUSTED):
    """The estimate after the whole run, in which each step sees all rows, and the rows held out."""
    batch = batch_of(log_p, labels, CLASSES, steps=STEPS)._replace(trusted=trusted)

    def step(estimate, number):
        return estimate.watch(batch._replace(step=number), log_p, ready=jnp.array(1, bool))

    return jax.lax.scan(step, NoiseEstimate.empty(CLASSES), jnp.arange(STEPS))


def weak_network(random):
    """Log probabilities, and true classes drawn from them. It is wrong about half of the time."""
    log_p = log_softmax(2 * random.normal(size=(ROWS, CLASSES)), 1)
    truth = (log_p + random.gumbel(size=log_p.shape)).argmax(1)
    assert 0.4 < np.mean(log_p.argmax(1) != truth) < 0.55
    return log_p, truth


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("power", [0.3, 3])
def test_a_weak_networks_mistakes_are_not_taken_for_uniform_noise(share, power):
    random = np.random.default_rng(0)
    log_p, truth = weak_network(random)
    labels = np.where(random.random(ROWS) < share, random.integers(CLASSES, size=ROWS), truth)
    estimate, _ = watched(log_softmax(power * log_p, 1), labels)
    assert estimate.uniform_share == pytest.approx(share, abs=0.1)  # 500 rows give ±0.04.
    assert np.trace(estimate.asymmetric_q) / CLASSES > 0.95
    assert estimate.gap < 0.05


def test_noise_in_one_direction_is_found_in_full():
    random = np.random.default_rng(0)
    truth = random.integers(CLASSES, size=ROWS)
    log_p = log_softmax(8 * np.eye(CLASSES)[truth] + random.normal(size=(ROWS, CLASSES)), 1)
    labels = np.where(random.random(ROWS) < 0.4, (truth + 1) % CLASSES, truth)
    q = np.asarray(watched(log_p, labels)[0].q)
    assert np.diag(np.roll(q, -1, 0)).mean() == pytest.approx(0.4, abs=0.04)
    assert np.diag(q).mean() == pytest.approx(0.6, abs=0.04)


def test_uniform_noise_on_top_does_not_hide_noise_in_one_direction():
    random = np.random.default_rng(0)
    truth = random.integers(CLASSES, size=ROWS)
    log_p = log_softmax(8 * np.eye(CLASSES)[truth] + random.normal(size=(ROWS, CLASSES)), 1)
    labels = np.where(random.random(ROWS) < 0.4, (truth + 1) % CLASSES, truth)
    labels = np.where(random.random(ROWS) < 0.4, random.integers(CLASSES, size=ROWS), labels)
    q = np.asarray(watched(log_p, labels)[0].q)
    assert np.diag(np.roll(q, -1, 0)).mean() == pytest.approx(0.6 * 0.4 + 0.04, abs=0.04)


@pytest.mark.parametrize(("own_label_share", "noise"), [(0.6, 0.4), (0.5, 0.2), (0.4, 0)])
def test_a_class_keeps_its_noise_only_while_its_label_leads_on_its_rows(own_label_share, noise):
    """Of 500 rows predicted as class 0, the surest 100 show noise of 0.4 towards class 1."""
    predicted = np.arange(ROWS) // 500
    labels = predicted.copy()
    labels[60:100] = 1
    labels[40 + round(500 * own_label_share) : 500] = 1
    margins = np.where(np.arange(ROWS) % 500 < 100, 16, 8)[:, None]
    estimate, _ = watched(log_softmax(margins * np.eye(CLASSES)[predicted], 1), labels)
    assert estimate.counted_q[1, 0] == pytest.approx(0.4, abs=0.03)
    assert estimate.asymmetric_q[1, 0] == pytest.approx(noise, abs=0.03)


def test_the_estimate_lasts_through_a_long_run_in_which_the_network_memorises():
    random = np.random.default_rng(0)
    truth = random.integers(CLASSES, size=ROWS)
    labels = np.where(random.random(ROWS) < 0.3, (truth + 1) % CLASSES, truth)
    is_memorised = (np.arange(ROWS) % 10 > 0) & (random.random(ROWS) < 0.6)
    predicted = np.where(is_memorised, labels, truth)
    log_p = log_softmax(8 * np.eye(CLASSES)[predicted] + random.normal(size=(ROWS, CLASSES)), 1)
    estimate, _ = watched(log_p, labels)
    assert estimate.guard.memorised
    assert np.trace(estimate.asymmetric_q) / CLASSES == pytest.approx(0.7, abs=0.07)


def test_there_is_no_gap_if_every_row_that_would_be_held_out_is_trusted():
    labels = np.arange(ROWS) % CLASSES
    log_p = log_softmax(8 * np.eye(CLASSES)[labels], 1)
    estimate, _ = watched(log_p, labels, trusted=np.arange(ROWS) % 10 == 0)
    assert estimate.gap == 0


def test_one_hard_row_among_three_held_out_is_no_sign_of_memorising():
    labels = np.zeros(30, int)
    p_label = np.where(np.arange(30) == 0, 0.3, 0.95)[:, None]
    log_p = np.log(np.where(np.eye(CLASSES)[labels], p_label, (1 - p_label) / 9))
    estimate, _ = watched(log_p, labels, trusted=np.zeros(30, bool))
    assert estimate.gap == 0


def test_the_gap_is_between_trained_rows_and_those_held_out_for_two_fifths_of_the_run():
    labels = np.arange(ROWS) // 10 % CLASSES
    p_label = np.where(np.arange(ROWS) % 10 == 0, 0.55, 0.82)[:, None]
    log_p = np.log(np.where(np.eye(CLASSES)[labels], p_label, (1 - p_label) / 9))
    estimate, held_out = watched(log_p, labels)
    assert estimate.gap == pytest.approx(0.82 - 0.55 - 0.5 / 500, abs=2e-4)
    assert np.flatnonzero(held_out[0]).tolist() == list(range(0, ROWS, 10))
    assert held_out.any(1).tolist() == [True] * 8 + [False] * 12


def test_posterior_q_keeps_up_with_plain_training_on_few_clean_rows_that_it_learns_slowly():
    random = np.random.default_rng(0)
    y = np.arange(2260) % 26
    x = random.normal(size=(26, 16))[y] + 1.3 * random.normal(size=(len(y), 16))
    data = Dataset.from_arrays(x[:260], y[:260], x[260:], y[260:])
    grid = Grid(methods=["plain", "posterior_q"], noise_levels=[0], seeds=[0])
    plain, robust = run_sweep(data, grid, Training(evaluations=1), progress=False).runs
    assert plain.test_accuracy < 0.65  # So the network's own mistakes are many.
    assert robust.test_accuracy > plain.test_accuracy - 0.01


@pytest.mark.parametrize(("held_out_rows", "noise"), [(8, 0.05), (25, 0.225), (40, 0.4)])
def test_held_out_rows_raise_the_guards_noise_only_if_they_are_enough(held_out_rows, noise):
    """The counts show noise of 0.05, and the held-out rows of 0.4. At 25 rows, Q lies half way."""
    tally = Guard.empty(3).tally._replace(
        counts=jnp.array([[950.0, 0, 50], [50, 950, 0], [0, 50, 950]]),
        held_counts=held_out_rows * jnp.array([0.6, 1]),
        memorised=jnp.array(1, bool),
    )
    np.testing.assert_allclose(np.diag(Guard(tally).q), 1 - noise, rtol=1e-5)


def test_held_out_rows_that_are_seen_in_many_epochs_count_once():
    """Of 240 clean rows, the network has learned all but the held-out ones, and errs on half."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=240)
    predicted = np.where(np.arange(240) % 20 == 0, (labels + 1) % CLASSES, labels)
    logits = 8 * np.eye(CLASSES)[predicted] + random.normal(size=(240, CLASSES))
    batch = batch_of(logits, labels, CLASSES, steps=200)

    def step(guard, number):
        return guard.watch(batch._replace(step=number), logits, jnp.eye(CLASSES), jnp.zeros(()))

    guard, _ = jax.lax.scan(step, Guard.empty(CLASSES), jnp.arange(200))
    assert guard.memorised
    assert np.trace(guard.q) / CLASSES > 0.85
