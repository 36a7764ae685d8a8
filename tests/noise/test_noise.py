import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats

from noisyjax import Dataset, Training
from noisyjax.fitting.job import Job
from noisyjax.noise import flips as noise
from noisyjax.noise.instance import draw_from_features, part_dependent
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.corruption import Corruption
from noisyjax.sweep.planning.problem import build_problem
from noisyjax.sweep.planning.sampling import Sampler
from noisyjax.training.batches import batch_positions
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
    return Sampler(
        problem, Corruption(problem, [kind], Job(problem.data, Training(), None).inputs)
    ).draw(spec)


def realised(found):
    counts = pd.crosstab(found.noisy.labels, found.truth).to_numpy()
    return counts / counts.sum(0)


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
    rows, labels = found.noisy
    assert (labels != problem.labels[rows]).sum() == wrong
    np.testing.assert_allclose(realised(found), found.true_q, atol=0.03)


def test_a_users_matrix_is_mixed_with_the_identity(tmp_path, lopsided_q):
    np.savetxt(tmp_path / "m.csv", lopsided_q, delimiter=",")
    three = build_problem(Dataset.from_arrays(*make_blobs(20_000), *make_blobs(50)), None)
    found = draw(three, str(tmp_path / "m.csv"), 0.5)
    expected = [[0.85, 0.05, 0], [0.15, 0.9, 0.175], [0, 0.05, 0.825]]
    np.testing.assert_allclose(found.true_q, expected, atol=1e-6)
    np.testing.assert_allclose(realised(found), expected, atol=0.015)


def test_methods_share_labels_and_seeds_do_not(problem):
    known, plain = (draw(problem, "pair", 0.3, method=m) for m in ("known_q", "plain"))
    np.testing.assert_array_equal(known.noisy, plain.noisy)

    def wrong_rows(level, seed):
        rows, labels = draw(problem, "pair", level, seed).noisy
        return set(rows[labels != problem.labels[rows]])

    assert wrong_rows(0.1, 0) < wrong_rows(0.3, 0)
    assert len(wrong_rows(0.1, 0) & wrong_rows(0.1, 1)) < 300  # 200 by chance.


def test_clean_rows_keep_their_labels_and_are_not_counted(problem):
    found = draw(problem, "uniform", 0.5, clean_size=4000)
    clean, noisy = found.clean, found.noisy
    np.testing.assert_array_equal(clean.labels, problem.labels[clean.rows])
    assert sorted([*clean.rows, *noisy.rows]) == list(range(20_000))
    assert np.mean(noisy.labels != found.truth) == 0.5


def test_instance_noise_follows_the_features():
    features = jax.random.normal(KEY, (2, 30))
    labels = np.zeros(4000, np.int32)

    def drawn(key):
        return draw_from_features(key, jax.numpy.asarray(labels), 10, lambda i: features[i % 2])

    distances = []
    for new in np.asarray(jax.jit(jax.vmap(drawn))(jax.random.split(KEY, 5))):
        even, odd = (np.bincount(new[i::2], minlength=10) / 2000 for i in (0, 1))
        distances.append(abs(even - odd).sum())
    assert np.median(distances) > 1  # About 0.07 if the features did not matter.


def test_each_epoch_visits_every_row_once_wherever_a_chunk_starts():
    whole = batch_positions(3, rows=10, batch_size=4, first_step=0, steps=5)
    first, second = whole.reshape(2, 10)
    assert sorted(first) == sorted(second) == list(range(10))
    assert list(first) != list(second)
    np.testing.assert_array_equal(batch_positions(3, 10, 4, first_step=2, steps=2), whole[2:4])


def test_cifar_asymmetric_moves_five_classes():
    rows = np.arange(20_000)
    ten = build_problem(Dataset.from_arrays(rows, rows % 10, [0], [0]), None)
    expected = np.eye(10)
    for true, noisy in [(9, 1), (2, 0), (4, 7), (3, 5), (5, 3)]:
        expected[true, true], expected[noisy, true] = 0.6, 0.4
    found = draw(ten, "cifar_asymmetric", 0.4)
    np.testing.assert_allclose(found.true_q, expected, atol=1e-6)
    np.testing.assert_allclose(realised(found), expected, atol=0.03)


@pytest.mark.parametrize("level", [0.05, 0.4])
def test_part_dependent_noise_has_its_rate_and_follows_the_features(problem, level):
    found = draw(problem, "part_dependent", level)
    rate = scipy.stats.truncnorm.mean(-10 * level, 10 - 10 * level, level, 0.1)
    assert np.mean(found.noisy.labels != found.truth) == pytest.approx(rate, abs=0.01)

    x, labels = 1000 * np.eye(20)[np.arange(4000) % 20], np.arange(4000) // 2000
    noisy = part_dependent(np.random.default_rng(0), labels, level, 6, lambda rows: [x[rows]])
    moved = pd.DataFrame({"true": labels, "x": x.argmax(1), "to": noisy}).query("to != true")
    assert moved.groupby(["true", "x"])["to"].nunique().max() == 1
    assert moved.groupby("true")["to"].nunique().min() > 2


def test_labels_are_drawn_from_a_numpy_matrix_without_jit():
    """A user who debugs a method may turn `jit` off for a whole sweep."""
    to_next_class = np.roll(np.eye(3), 1, axis=0)
    with jax.disable_jit():
        drawn = noise.draw_from_columns(KEY, np.array([0, 2, 1]), to_next_class)
    assert drawn.tolist() == [1, 0, 2]
