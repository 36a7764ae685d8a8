"""How a sweep lays out its data, and which runs its grid stands for."""

import numpy as np
import pytest

from noisyjax import Dataset, Grid, InputError, Training, run_sweep
from noisyjax.fitting.job import Job
from noisyjax.sweep.grid import RunSpec
from noisyjax.sweep.planning.corruption import Corruption
from noisyjax.sweep.planning.expansion import expand
from noisyjax.sweep.planning.problem import build_problem
from noisyjax.sweep.planning.sampling import Sampler
from noisyjax.training.recipe import count_steps
from tests.synthetic import make_blobs


def test_a_fifth_of_each_class_is_held_out_and_the_sweep_says_so():
    y = np.repeat([0, 1, 2], [50, 20, 4])
    problem = build_problem(Dataset.from_arrays(np.arange(74.0), y), None)
    assert np.bincount(problem.data.y_test, minlength=3).tolist() == [10, 4, 0]
    assert sorted([*problem.data.ids, *problem.data.test_ids]) == list(range(74))
    np.testing.assert_array_equal(problem.data.x_test[:, 0], problem.data.test_ids)
    assert "14 rows" in problem.notes[0]


def test_scaling_comes_from_the_training_rows_alone():
    data = Dataset.from_arrays([[1, 5], [3, 5]], [0, 1], [[100, 9]], [0])
    inputs = Job(data, Training(), None).inputs
    assert (inputs.centre.tolist(), inputs.spread.tolist()) == ([2, 5], [1, 1])


@pytest.mark.parametrize(("kind", "expected"), [(np.uint8, [0, 0.2, 1]), (float, [0, 51, 255])])
def test_without_standardising_only_bytes_are_scaled(kind, expected):
    x = np.array([[0, 51, 255]] * 2, kind)
    inputs = Job(Dataset.from_arrays(x, [0, 1]), Training(standardise=False), None).inputs
    np.testing.assert_allclose(inputs.take(np.array([0]))[0], expected, rtol=1e-6)


def test_an_extra_sets_labels_are_true_only_if_given_as_such(blobs):
    x, y = make_blobs(seed=2)
    assert not build_problem(blobs, Dataset.from_arrays(x, y)).truth_known
    assert build_problem(blobs, Dataset.from_arrays(x, y, y_clean=y)).truth_known


def test_extra_rows_never_repeat_trusted_ones_and_other_classes_go_outside():
    x = np.arange(60.0)
    main = Dataset.from_arrays(x[:10], ["a", "b"] * 5, x[10:12], ["a", "b"])
    labels = ["b", "a", "other"] * 20
    problem = build_problem(main, Dataset.from_arrays(x, labels))
    values = problem.data.x[:, 0]
    assert values[problem.trusted].tolist() == list(range(10))
    assert values[problem.pool].tolist() == [n for n in range(12, 60) if n % 3 < 2]
    assert values[problem.outside].tolist() == list(range(14, 60, 3))

    spec = RunSpec(
        method="plain", noise="outside", noise_level=0.25, seed=0, train_size=32, clean_size=10
    )
    draw = Sampler(problem, Corruption(problem, ["outside"], None)).draw(spec)
    rows, labels = draw.noisy
    assert len(set(rows) & set(problem.outside)) == 8
    assert np.bincount(labels).tolist() == [16, 16]


def test_without_clean_labels_accuracy_is_scored_through_q():
    x, y = make_blobs(3000)
    given = np.where(np.random.default_rng(7).random(3000) < 0.3, (y + 1) % 3, y)
    result = run_sweep(Dataset.from_arrays(x, given, noisy=True), Grid(seeds=[0]), progress=False)
    table = result.table()
    assert table[["method", "noise_level"]].to_numpy().tolist() == [
        ["plain", 0],
        ["posterior_q", 0],
    ]
    assert table["test_accuracy"].between(0.64, 0.76).all()
    assert table[["realised_noise", "q_error"]].isna().all(axis=None)
    assert set(table["test_labels"]) == {"noisy"}
    assert "through each method's Q" in result.config["notes"][-1]


def test_a_method_is_not_repeated_over_what_it_ignores():
    grid = Grid(
        methods=["plain", "top_down", "learned_q", "plain"],
        noise_levels=[0.1, 0.2],
        seeds=[0],
        alpha=[0.3, 0.5, 0.7],
        penalty=[None, 1],
        train_size=[0, 50],
    )
    specs = expand(grid, ["uniform"], Training(), 10, lambda train, clean, _: (train, 20))
    assert len(specs) == 1 + 2 * (1 + 3 + 2)
    assert {spec.penalty for spec in specs if spec.method == "learned_q"} == {0.07, 1}


@pytest.mark.parametrize(
    ("training", "rows", "steps"),
    [({}, 60_000, 1875), ({}, 200, 250), ({"epochs": 2.5}, 1000, 20), ({"epochs": 3}, 50, 3)],
)
def test_the_length_of_a_run(training, rows, steps):
    assert count_steps(Training(**training), rows) == steps


@pytest.mark.parametrize(
    ("columns", "axes", "message"),
    [
        ({}, {"methods": ["estimated_q"]}, "needs clean rows"),
        ({}, {"methods": ["estimated_q"], "clean_size": [50], "clean_use": "train"}, "needs clean"),
        ({}, {"methods": ["estimated_q"], "clean_size": [2]}, "among 2 clean rows class .* has 0"),
        ({}, {"train_size": [10_000]}, "train_size is 10000, but there are only 48"),
        ({}, {"clean_size": [10_000]}, "clean_size is 10000"),
        ({}, {"train_size": [0]}, "no clean rows to train on"),
        ({}, {"noise": ["outside"]}, "rows of other classes"),
        ({}, {"seeds": range(5000)}, "60,000 runs, past the limit of 10,000"),
        ({}, {"seeds": range(10**12)}, "seeds must list from 1 to 10,000"),
        ({"noisy": True}, {"methods": ["known_q"]}, "needs the true labels"),
        ({"noisy": True}, {"clean_size": [9]}, "no clean_column"),
    ],
)
def test_impossible_grids_are_refused(columns, axes, message):
    with pytest.raises(InputError, match=message):
        run_sweep(Dataset.from_arrays(*make_blobs(), **columns), Grid(**axes))
