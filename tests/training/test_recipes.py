"""A paper's recipe, and what goes into a paper."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest

from noisyjax import Dataset, Grid, InputError, Training, load_results, run_sweep
from noisyjax.models.wrapping import as_network
from noisyjax.sweep.report.latex import latex_table
from noisyjax.training.optimizers import Rates, optimizer
from tests.synthetic import make_blobs


def path_of_a_weight(training, steps, rate, decay):
    """A weight from 1, under a gradient of 1."""
    rule, weight, path = optimizer(training, steps, Rates.of(rate, decay, steps)), np.float32(1), []
    state = rule.init(weight)
    for _ in range(steps):
        update, state = rule.update(np.float32(1), state, weight)
        path.append(weight := weight + update)
    return np.array(path)


def test_sgd_follows_pytorchs_rule_on_a_step_schedule():
    weight, velocity, expected = 1, 0, []
    for rate in [0.1] * 2 + [0.01] * 2 + [0.001]:
        velocity = 0.5 * velocity + 1 + 0.2 * weight
        expected.append(weight := weight - rate * velocity)
    training = Training(optimizer="sgd", momentum=0.5, schedule="step", milestones=[0.4, 0.8])
    np.testing.assert_allclose(path_of_a_weight(training, 5, 0.1, 0.2), expected, rtol=1e-6)


def test_a_function_gets_the_cosine_schedule():
    steps = -np.diff(path_of_a_weight(Training(optimizer=optax.sgd), 20, 0.3, 0), prepend=1)
    falling = 0.15 * (1 + np.cos(np.pi * np.arange(18) / 18))
    np.testing.assert_allclose(steps, [0.1, 0.2, *falling], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "count"),
    [("resnet18", 11_173_962), ("preact_resnet18", 11_171_274), ("resnet34", 21_282_122)],
)
def test_the_resnets_have_their_usual_sizes(name, count):
    network, x = as_network(name, (32, 32, 3), 10), np.zeros((2, 32, 32, 3), np.float32)
    variables = jax.eval_shape(network.init, jax.random.key(0), x)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables.params)) == count
    assert jax.eval_shape(network.apply, variables, x, jax.random.key(0))[0].shape == (2, 10)
    assert jax.tree.leaves(variables.buffers)


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    """A network with room for all 120 labels, at a rate that learns them and at one that cannot."""
    x, y = make_blobs(450)
    x = np.c_[x, np.random.default_rng(1).normal(size=(450, 40))]
    grid = Grid(methods=["plain"], noise_levels=[0.4], seeds=[0], learning_rate=[1e-9, 0.003])
    training = Training(steps=200, evaluations=40, validation=0.2)
    options = {"keep_models": True, "save_labels": True, "progress": False}
    data = Dataset.from_arrays(x[:150], y[:150], x[150:], y[150:])
    return data, run_sweep(data, grid, training, out=tmp_path_factory.mktemp("out"), **options)


def test_the_curves_are_those_of_the_runs_own_rows(memorised):
    data, result = memorised
    idle, run = result.runs
    assert result.table()["learning_rate"].tolist() == [1e-9, 0.003]
    assert np.ptp(idle.curve["test_accuracy"]) == 0
    assert (
        run.curve["accuracy_on_wrong_labels"][0]
        < 0.5
        < 0.99
        < run.curve["accuracy_on_wrong_labels"][-1]
    )

    rows = result.noisy_labels(idle)
    assert rows["true_label"].tolist() == data.y.tolist() and rows[
        "role"
    ].value_counts().tolist() == [120, 30]
    right, train = rows["label"] == rows["true_label"], rows["role"] == "train"
    assert (~right).sum() == 60
    for own in result.runs:
        agrees = own.model.predict(data.x) == rows["label"]
        assert own.curve["validation_accuracy"][-1] == pytest.approx(agrees[~train].mean())
        assert own.curve["accuracy_on_right_labels"][-1] == pytest.approx(
            agrees[train & right].mean()
        )
    assert run.curve["validation_accuracy"][-1] < 0.8  # Those rows never trained.
    stored = load_results(result.folder)
    pd.testing.assert_frame_equal(stored.noisy_labels(stored.runs[0]), rows, check_dtype=False)


def test_the_three_accuracies(memorised):
    result = memorised[1]
    row, curve = result.table().iloc[1], result.runs[1].curve
    best = curve["test_accuracy"][curve["validation_accuracy"].argmax()]
    assert row["selected_accuracy"] == pytest.approx(best) and best != curve["test_accuracy"][-1]
    assert row["last_ten_accuracy"] == pytest.approx(curve["test_accuracy"][30:].mean())
    assert f"{100 * best:.2f}" in result.latex("selected_accuracy")
    assert (result.folder / "table.tex").read_text() == result.latex()
    assert (result.folder / "plots/memorisation.png").exists()


def test_the_latex_table():
    table = pd.DataFrame(
        {
            "series": ["a_b"] * 2 + ["50% & up"] * 2 + ["known (oracle)"],
            "oracle": [0, 0, 0, 0, 1],
            "seed": [0, 1, 0, 1, 0],
            "test_accuracy": [0.5, 0.7, 0.1, 0.3, 0.9],
        }
    ).assign(panel="pair noise", noise_level=0.4)
    table = table.assign(chosen_setting="", method=table["series"])
    assert latex_table(table, ["test_accuracy"]).splitlines()[2:8] == [
        r" & pair noise \\",
        r"Method & 0.4 \\",
        r"\midrule",
        r"a\_b & $\mathbf{60.00} \pm 14.14$ \\",
        r"50\% \& up & $20.00 \pm 14.14$ \\",
        r"known (oracle) & $90.00$ \\",
    ]


def test_a_validation_split_needs_rows():
    with pytest.raises(InputError, match=r"validation is 0\.001, but there are only"):
        run_sweep(Dataset.from_arrays(*make_blobs(100)), training=Training(validation=0.001))
