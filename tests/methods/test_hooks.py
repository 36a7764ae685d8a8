"""Weights, features, the clean batch and metrics, beside training loops written by hand."""

import dataclasses
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from noisyjax import Dataset, Grid, InputError, Method, Training, fit, run_sweep
from noisyjax.models.last_layer import apply_with_features
from noisyjax.models.wrapping import as_network
from tests.conftest import ROOT
from tests.synthetic import make_blobs, make_pictures

pytestmark = pytest.mark.usefixtures("no_plots")
X, Y = make_blobs(60)
RECIPE = Training(steps=5, optimizer=optax.sgd(0.1), standardise=False, evaluations=1)
ONE = {"noise_levels": [0.2], "seeds": [0]}


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, name="out")(jnp.tanh(nn.Dense(5, name="hidden")(x)))


FIRST = Net().init(jax.random.key(0), X)["params"]


def forward(w, x=X):
    features = jnp.tanh(x @ w["hidden"]["kernel"] + w["hidden"]["bias"])
    return features @ w["out"]["kernel"] + w["out"]["bias"], features


def entropy(w):
    return -jax.nn.log_softmax(forward(w)[0])[np.arange(len(Y)), Y].mean()


def moved(w, direction, by):
    return jax.tree.map(lambda a, b: a + by * b, w, direction)


@pytest.fixture(scope="module")
def guide():
    names = {"__name__": __name__}
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/own-methods.md").read_text(), re.S
    ):
        if re.search(r"^class ", block, re.M):
            assert len(block.splitlines()) < 25
            exec(block, names)
    return names


def check(method, expected):
    """All rows are one batch, so their order does not matter."""
    [run] = fit((X, Y), [method], RECIPE, model=Net().bind({"params": FIRST}), progress=False)
    logits, features = forward(expected)
    np.testing.assert_allclose(run.model.predict_proba(X), jax.nn.softmax(logits), atol=1e-5)
    np.testing.assert_allclose(run.model.features(X), features, atol=1e-5)
    return run


def test_the_guides_teacher(guide):
    w = teacher = FIRST
    for _ in range(5):
        teacher = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, teacher, w)

        def loss(w, taught=jax.nn.softmax(forward(teacher)[0])):  # noqa: B008
            return entropy(w) + ((jax.nn.softmax(forward(w)[0]) - taught) ** 2).sum(1).mean()

        w = moved(w, jax.grad(loss)(w), -0.1)
    state = check(guide["MeanTeacher"], teacher).state
    np.testing.assert_allclose(state["out"]["kernel"], teacher["out"]["kernel"], atol=1e-5)


def test_the_guides_sharpness_aware_step(guide):
    w = FIRST
    for _ in range(5):
        uphill = jax.grad(entropy)(w)
        w = moved(w, jax.grad(entropy)(moved(w, uphill, 0.5 / optax.tree.norm(uphill))), -0.1)
    check(guide["Sam"](radius=0.5), w)


def test_the_guides_loss_on_features(guide, monkeypatch):
    def view(training, jitter, inputs, x, key, strong=False, takes_ids=False):
        return x[:, ::-1] if strong else x

    def loss(w):
        cosine = optax.cosine_similarity(forward(w)[1], forward(w, X[:, ::-1])[1])
        return entropy(w) + 0.5 * (1 - cosine).mean()

    monkeypatch.setattr("noisyjax.training.step.view", view)
    w = FIRST
    for _ in range(5):
        w = moved(w, jax.grad(loss)(w), -0.1)
    check(guide["Consistent"], w)


def test_features_are_found_in_any_module():
    class Wrapped(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.log_softmax(nn.jit(nn.remat(Net))(name="net")(x))

    class Nnx(nnx.Module):
        def __init__(self, rngs):
            self.hidden, self.out = nnx.Linear(8, 5, rngs=rngs), nnx.Linear(5, 3, rngs=rngs)

        def __call__(self, x):
            return self.out(jnp.tanh(self.hidden(x)))

    for module, own in ((Wrapped(), lambda p: p["net"]), (Nnx, nnx.to_pure_dict)):
        network = as_network(module, (8,), 3)
        variables = network.init(jax.random.key(0), X)
        features = apply_with_features(network, variables, jnp.asarray(X), None)[2]
        np.testing.assert_allclose(features, forward(own(variables.params))[1], atol=1e-5)


class Convolving(nn.Module):
    """It has a fused block, a Winograd layer, a strided one, a depthwise one and batch norm."""

    @nn.compact
    def __call__(self, x, train):
        x = nn.max_pool(nn.relu(nn.Conv(6, (5, 5))(x)), (2, 2), (2, 2))
        x = jnp.tanh(nn.BatchNorm(not train, momentum=0.5)(nn.Conv(6, (3, 3))(x)))
        x = nn.Conv(6, (3, 3), feature_group_count=6)(nn.Conv(6, (3, 3), 2)(x))
        return nn.Dense(3)(nn.avg_pool(x, (2, 2)).reshape(len(x), -1))


class Curving(Method):
    def objective(self, model, state, batch):
        def losses(w):
            return self.loss(model(batch.x, weights=w), batch.labels)

        slope = optax.tree.norm(jax.grad(lambda w: losses(w).mean())(model.weights))
        return losses(model.weights) + slope, state


class Forward(Method):
    def objective(self, model, state, batch):
        logits, slope = jax.jvp(lambda x: model(x, weights=model.weights), [batch.x], [batch.x])
        return self.loss(logits, batch.labels) + (slope**2).sum(1), state


def test_higher_and_forward_derivatives_need_no_option():
    x, y = make_pictures(12)

    def trained(methods, convolutions):
        recipe = Training(
            steps=2, optimizer=optax.sgd(0.1), convolutions=convolutions, evaluations=1
        )
        runs = fit((x, y), methods, recipe, model=Convolving(), progress=False)
        return [run.model for run in runs]

    (second, forward_mode), [exact] = trained([Curving, Forward], "auto"), trained([Curving], "xla")
    np.testing.assert_allclose(second.predict_proba(x), exact.predict_proba(x), atol=1e-4)
    # Neither made a pass without `weights`, and the statistics have moved all the same.
    assert abs(forward_mode._variables.buffers["batch_stats"]["BatchNorm_0"]["mean"]).max() > 1e-3


@dataclasses.dataclass(frozen=True)
class Peeking(Method):
    """Its state counts the clean batch's rows, and those whose label is their cluster."""

    def init(self, run):
        return jnp.zeros(2)

    def objective(self, model, state, batch):
        x, labels = batch.clean
        counts = jnp.array([len(x), jnp.sum(x[:, :3].argmax(1) == labels)])
        return self.loss(model(batch.x), batch.labels), state + counts

    def metrics(self, state, logits, run, true_labels):
        wrong = jnp.mean(run.labels != true_labels, where=~run.trusted)
        return {
            "wrong": wrong,
            "fit": jnp.mean(logits[0].argmax(1) == true_labels),
            "seed": state[0],
        }


def test_the_clean_batch_is_trusted_and_metrics_see_the_truth(blobs, tmp_path):
    grid, points = Grid(methods=[Peeking], noise_levels=[0.4], seeds=[0], clean_size=[50]), []
    options = {"out": tmp_path, "keep_models": True, "on_evaluation": lambda *x: points.append(x)}
    result = run_sweep(blobs, grid, Training(steps=40, evaluations=2, standardise=False), **options)
    [run], [row] = result.runs, result.table().to_dict("records")
    assert run.state.tolist() == [40 * 128] * 2
    assert (row["wrong"], row["seed"], row["metric_seed"]) == (pytest.approx(0.4), 0, 40 * 128)
    assert row["fit"] > 0.95 and run.curve["metric_seed"].tolist() == [20 * 128, 40 * 128]
    assert [(spec, step) for spec, step, _ in points] == [(run.spec, 20), (run.spec, 40)]
    assert points[1][2]["test_accuracy"] == pytest.approx(run.test_accuracy)


def having(**attributes):
    return type("Mine", (Method,), attributes)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Peeking, "Peeking.objective reads batch.clean, but the run has no trusted rows"),
        ("reweight", "reweight.objective reads batch.clean"),
        (having(networks=2), "Mine.objective returns losses that do not depend on network 1"),
        (having(scored_weights=lambda _, s, w: s), "Mine.scored_weights must return a tree like"),
        (having(init_from_weights=lambda _, s, w: 0.9 * w), "Mine fails in <lambda>.*TypeError"),
        (having(metrics=lambda _, s, z, r, y: 1.0), "Mine.metrics must return a dict"),
        (having(metrics=lambda _, s, z, r, y: {"a": y}), r"shape \(3000,\) under 'a'"),
        (having(objective=lambda _, m, s, b: (m(b.x, weights=s)[:, 0], s)), "like model.weights"),
    ],
    ids=range(8),
)
def test_a_mistake_in_a_hook_is_named_before_training(blobs, method, message):
    with pytest.raises(InputError, match=message):
        run_sweep(blobs, Grid(methods=[method], **ONE))


def test_training_starts_from_a_model_or_its_file(blobs, tmp_path):
    [first] = fit(blobs, ["plain"], Training(steps=20), progress=False)
    first.model.save(path := tmp_path / "model.npz")
    shifted, still = (blobs.x + 1, blobs.y), Training(steps=1, learning_rate=1e-12)
    for start in (first.model, str(path)):
        [again] = fit(shifted, ["plain"], still, model=start, progress=False)
        np.testing.assert_allclose(
            again.model.predict_proba(X), first.model.predict_proba(X), atol=1e-6
        )
    with pytest.raises(InputError, match=r"it had other classes \(0, 1"):
        fit(Dataset.from_arrays(blobs.x, blobs.y + 1), ["plain"], model=path)
