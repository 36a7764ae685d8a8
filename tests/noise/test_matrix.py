"""`noise_matrix` and `corrupt`, as a user calls them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from noisyjax import InputError, corrupt, noise_matrix

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("kind", "first_column"),
    [
        ("pair", [0.7, 0.3, 0, 0]),
        ("uniform", [0.7, 0.1, 0.1, 0.1]),
        ("next_biased", [0.7, 0.15, 0.075, 0.075]),
    ],
)
def test_each_column_is_the_first_one_moved_on(kind, first_column):
    expected = np.column_stack([np.roll(first_column, shift) for shift in range(4)])
    np.testing.assert_allclose(noise_matrix(kind, 0.3, classes=4), expected, atol=1e-7)


def test_the_map_for_digits_moves_five_of_them():
    q = np.asarray(noise_matrix("mnist_asymmetric", 0.25, classes=10))
    moves = {(int(true), int(noisy)) for noisy, true in np.argwhere(q == 0.25)}
    assert moves == {(2, 7), (3, 8), (5, 6), (6, 5), (7, 1)}


def test_the_level_and_the_key_may_be_traced():
    def matrix(level, seed):
        return noise_matrix("sparse", level, classes=6, key=jax.random.key(seed))

    q = jax.jit(jax.vmap(matrix))(jnp.array([0.2, 0.2, 0.5]), jnp.array([0, 1, 0]))
    np.testing.assert_allclose(q.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(jnp.trace(q, axis1=1, axis2=2), [4.8, 4.8, 3], atol=1e-5)
    assert not np.array_equal(q[0] > 0, q[1] > 0)
    assert np.array_equal(q[0] > 0, q[2] > 0)
    assert jax.grad(lambda level: jnp.trace(matrix(level, 0)))(0.3) == pytest.approx(-6)


def test_labels_are_drawn_from_their_columns(lopsided_q):
    truth = np.arange(60_000) % 3
    counts = np.zeros((3, 3))
    np.add.at(counts, (np.asarray(corrupt(KEY, truth, lopsided_q)), truth), 1)
    np.testing.assert_allclose(counts / 20_000, lopsided_q, atol=0.012)
    assert (counts[lopsided_q == 0] == 0).all()


def test_a_higher_level_keeps_the_wrong_labels_of_a_lower_one():
    truth = np.arange(2000) % 5

    def noisy(level):
        return corrupt(KEY, truth, noise_matrix("uniform", level, classes=5))

    clean, low, high, all_wrong = np.asarray(jax.jit(jax.vmap(noisy))(jnp.array([0, 0.2, 0.6, 1])))
    assert (clean == truth).all() and (all_wrong != truth).all()
    assert np.mean(low != truth) == pytest.approx(0.2, abs=0.03)
    assert (high[low != truth] == low[low != truth]).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: noise_matrix("pairs", 0.1, 3), "Did you mean 'pair'"),
        (lambda: noise_matrix("pair", 40, 3), "level must be a number from 0 to 1, not 40"),
        (lambda: noise_matrix("pair", [0.1, 0.2], 3), "use jax.vmap"),
        (lambda: noise_matrix("sparse", 0.1, 5), "key="),
        (lambda: noise_matrix("instance", 0.1, 5), "has no matrix"),
        (lambda: noise_matrix("cifar_asymmetric", 0.1, 5), "CIFAR-10's classes"),
        (lambda: corrupt(KEY, [0, 1], [[0.5, 0.5], [0, 1]]), r"give q\.T"),
        (lambda: corrupt(KEY, [0, 1], np.ones((2, 3))), "square"),
        (lambda: corrupt(KEY, [1, 2], np.eye(2)), "from 0 to 1, but they run from 1 to 2"),
        (lambda: corrupt(KEY, np.eye(2), np.eye(2)), "one integer for each row"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()
