import jax
import numpy as np
import pytest

from noisyjax import Dataset
from noisyjax.core import noise
from noisyjax.core.seeds import batch_positions
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.problem import build_problem
from noisyjax.sweep.sampling import Sampler
from tests.synthetic import make_blobs

KEY = jax.random.key(0)
KINDS = [*noise.FLIPS, "instance"]


@pytest.fixture(scope="module")
def problem():
    return build_problem(
        Dataset.from_arrays(*make_blobs(20_000, 5), *make_blobs(50, 5)), None, True
    )


def draw(problem, kind, level, seed=0, method="known_q", clean_size=0):
    sizes = {"train_size": len(problem.pool) - clean_size, "clean_size": clean_size}
    spec = RunSpec(method=method, noise=kind, noise_level=level, seed=seed, **sizes)
    return Sampler(problem, [kind]).draw(spec)


@pytest.mark.parametrize(
    ("kind", "second_column"),
    [
        ("uniform", [1 / 3, 0, 1 / 3, 1 / 3]),
        ("next_biased", [1 / 4, 0, 2 / 4, 1 / 4]),
        ("pair", [0, 0, 1, 0]),
    ],
)
def test_where_a_corrupted_label_goes(kind, second_column):
    np.testing.assert_allclose(noise.FLIPS[kind](KEY, 4)[:, 1], second_column, atol=1e-7)


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("kind", noise.FLIPS)
def test_flips_always_leave_the_true_class(kind, classes):
    lanes = jax.jit(jax.vmap(lambda key: noise.FLIPS[kind](key, classes)))
    for flips in np.asarray(lanes(jax.random.split(KEY, 3))):
        np.testing.assert_allclose(flips.sum(0), 1, atol=1e-6)
        assert not flips.diagonal().any()
        if kind == "sparse":
            assert set(np.count_nonzero(flips, axis=0)) == {min(3, classes - 1)}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("level", "wrong"), [(0, 0), (0.33333, 6667), (1, 20_000)])
def test_exactly_the_asked_share_is_wrong(problem, kind, level, wrong):
    found = draw(problem, kind, level)
    rows, labels = found.sample.noisy
    assert (labels != problem.labels[rows]).sum() == wrong
    assert found.realised_noise == wrong / 20_000
    np.testing.assert_allclose(found.realised_q, found.sample.true_q, atol=0.03)


def test_a_users_matrix_is_mixed_with_the_identity(tmp_path, lopsided_q):
    np.savetxt(tmp_path / "m.csv", lopsided_q, delimiter=",")
    three = build_problem(Dataset.from_arrays(*make_blobs(20_000), *make_blobs(50)), None, True)
    found = draw(three, str(tmp_path / "m.csv"), 0.5)
    expected = [[0.85, 0.05, 0], [0.15, 0.9, 0.175], [0, 0.05, 0.825]]
    np.testing.assert_allclose(found.sample.true_q, expected, atol=1e-6)
    np.testing.assert_allclose(found.realised_q, expected, atol=0.015)


def test_methods_share_labels_and_seeds_do_not(problem):
    known, plain = (draw(problem, "pair", 0.3, method=m).sample for m in ("known_q", "plain"))
    np.testing.assert_array_equal(known.noisy, plain.noisy)
    assert plain.true_q is None  # Only an oracle is told.

    def wrong_rows(level, seed):
        rows, labels = draw(problem, "pair", level, seed).sample.noisy
        return set(rows[labels != problem.labels[rows]])

    assert wrong_rows(0.1, 0) < wrong_rows(0.3, 0)
    assert len(wrong_rows(0.1, 0) & wrong_rows(0.1, 1)) < 300  # 200 by chance.


def test_clean_rows_keep_their_labels_and_are_not_counted(problem):
    found = draw(problem, "uniform", 0.5, clean_size=4000)
    clean, noisy = found.sample.clean, found.sample.noisy
    np.testing.assert_array_equal(clean.labels, problem.labels[clean.rows])
    assert sorted([*clean.rows, *noisy.rows]) == list(range(20_000))
    assert found.realised_noise == 0.5


def test_instance_noise_follows_the_features():
    features = jax.random.normal(KEY, (2, 30))
    labels = np.zeros(4000, np.int32)

    def drawn(key):
        return noise.draw_from_features(
            key, jax.numpy.asarray(labels), 10, lambda i: features[i % 2]
        )

    distances = []
    for new in np.asarray(jax.jit(jax.vmap(drawn))(jax.random.split(KEY, 5))):
        even, odd = (np.bincount(new[i::2], minlength=10) / 2000 for i in (0, 1))
        distances.append(abs(even - odd).sum())
    assert np.median(distances) > 1  # About 0.07 if the features did not matter.


def test_each_epoch_visits_every_row_once_wherever_a_chunk_starts():
    whole = batch_positions(3, rows=10, batch_size=4, first=0, count=5)
    first, second = whole.reshape(2, 10)
    assert sorted(first) == sorted(second) == list(range(10))
    assert list(first) != list(second)
    np.testing.assert_array_equal(batch_positions(3, 10, 4, first=2, count=2), whole[2:4])
