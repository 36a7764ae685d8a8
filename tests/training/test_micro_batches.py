"""A transformer's gradient, summed over micro-batches, against that of the whole batch."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from noisyjax import METHODS, Method
from noisyjax.models.dataflow import find_equations
from noisyjax.training import micro_batch_size
from noisyjax.training.plan import BatchIndices
from noisyjax.training.step import differentiate
from tests.one_step import first_state, one_run

ROWS, TOKENS, WIDTH = 6, 5, 8
X = np.random.default_rng(0).normal(size=(ROWS, TOKENS, WIDTH, 1)).astype(np.float32)
IDS = np.random.default_rng(0).integers(3, size=(ROWS, TOKENS))
Y = np.array([0, 1, 2, 2, 1, 0])


class Transformer(nn.Module):
    """One block, with a class token. `last` is applied to that token before the output layer."""

    last: object = None
    dropout: float = 0.0
    classes: int = 3

    @nn.compact
    def __call__(self, x, train):
        token = self.param("token", nn.initializers.normal(), (1, 1, WIDTH))
        x = nn.Dense(WIDTH)(x[..., 0])
        x = jnp.concatenate([jnp.tile(token, (len(x), 1, 1)), x], axis=1)
        x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        x = nn.Dropout(self.dropout, deterministic=not train)(x[:, 0])
        return nn.Dense(self.classes)(self.last(x) if self.last else x)


class TextTransformer(nn.Module):
    @nn.compact
    def __call__(self, ids, train):
        return Transformer()(nn.Embed(3, WIDTH)(ids)[..., None], train)


class NnxTransformer(nnx.Module):
    def __init__(self, rngs):
        self.attention = nnx.MultiHeadAttention(2, WIDTH, decode=False, rngs=rngs)
        self.output = nnx.Linear(WIDTH, 3, rngs=rngs)

    def __call__(self, x):
        return self.output(self.attention(x[..., 0]).mean(1))


TRANSFORMER = Transformer()


@pytest.fixture(autouse=True)
def micro_batches_of_two_rows(monkeypatch):
    monkeypatch.setattr(micro_batch_size, "_TARGET_VALUES", 1)
    monkeypatch.setattr(micro_batch_size, "_VALUES_PER_WEIGHT", 0)


def first_step(method, convolutions, model=TRANSFORMER, x=X, **options):
    """A function that gives the `Gradients` of a run's first step, at weights that it may move."""
    plan, inputs, lane = one_run(method, x, Y, model=model, batch_size=ROWS, **options)
    plan = plan.with_convolutions(convolutions)
    indices = BatchIndices(np.arange(ROWS), np.arange(ROWS))
    lane = jax.tree.map(jnp.asarray, lane)

    def gradients(move=lambda weights: weights):
        state = first_state(plan, inputs, lane)
        variables = state.variables._replace(params=move(state.variables.params))
        state = state._replace(variables=variables)
        return differentiate(plan, inputs, lane, state, jnp.int32(0), indices)

    return gradients


def rows_at_once(method, **options):
    """The size of the step's micro-batches, or `ROWS` if it takes the whole batch."""
    program = jax.make_jaxpr(first_step(method, "winograd", **options))()
    slices = find_equations("dynamic_slice", program.eqns)
    shapes = [equation.params["slice_sizes"] for equation in slices]
    row_shape = options.get("x", X).shape[1:]
    return min((shape[0] for shape in shapes if shape[1:] == row_shape), default=ROWS)


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


class SmallLossFirst(Method):
    """A first pass, with no gradient, chooses the rows and changes the second pass's input."""

    def objective(self, model, state, batch):
        first = jax.lax.stop_gradient(model(batch.x, train=False))
        losses = cross_entropy(first, batch.labels)
        logits = model(batch.x * losses[:, None, None, None])
        return (losses < jnp.median(losses)) * cross_entropy(logits, batch.labels), state


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (METHODS["posterior_q"](), {}),
        (METHODS["elr"](), {"trusted": 2}),
        (SmallLossFirst(), {}),
        (METHODS["gce"](), {"model": NnxTransformer(nnx.Rngs(0))}),
        (Method(), {"model": Transformer(nn.relu)}),
        (METHODS["gce"](), {"model": TextTransformer(), "x": IDS}),
    ],
    ids=["a state", "trusted rows", "two passes", "nnx", "a derivative rule", "token ids"],
)
def test_micro_batches_give_the_whole_batchs_loss_gradient_and_state(method, options):
    assert rows_at_once(method, **options) == 2
    in_parts = jax.jit(first_step(method, "winograd", **options))()
    whole = jax.jit(first_step(method, "xla", **options))()

    assert optax.tree.norm(whole.of_weights) > 0.01
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), in_parts, whole)


def test_runs_that_share_a_wave_each_get_their_own_gradient():
    def wave(convolutions):
        step = first_step(Method(), convolutions)

        def run(factor):
            return step(functools.partial(optax.tree.scale, factor))

        return jax.jit(jax.vmap(run))(jnp.array([1.0, 0.5]))

    assert rows_at_once(Method()) == 2
    close = functools.partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(close, wave("winograd"), wave("xla"))


def test_with_dropout_the_gradient_is_the_slope_of_the_loss():
    """The whole batch drops other units, so finite differences stand in for it."""
    model = Transformer(dropout=0.5)
    assert rows_at_once(Method(), model=model) == 2
    step = first_step(Method(), "winograd", model=model)

    @jax.jit
    def moved_by(shift):
        return step(lambda weights: optax.tree.add(weights, shift))

    no_shift = optax.tree.zeros_like(jax.eval_shape(step).of_weights)
    gradient = moved_by(no_shift).of_weights
    ahead, behind = (moved_by(optax.tree.scale(h, gradient)).loss for h in (1e-4, -1e-4))
    np.testing.assert_allclose((ahead - behind) / 2e-4, optax.tree.norm(gradient) ** 2, rtol=0.01)


class TwoViews(Method):
    def objective(self, model, state, batch):
        return cross_entropy(model(batch.x) + model(2 * batch.x), batch.labels), state


class BalancedClasses(Method):
    def objective(self, model, state, batch):
        logits = model(batch.x)
        return cross_entropy(logits - logits.mean(0), batch.labels), state


class PenalisedWeights(Method):
    def objective(self, model, state, batch):
        penalty = optax.tree.norm(model.weights)
        return cross_entropy(model(batch.x), batch.labels) + penalty, state


class Adversarial(Method):
    def objective(self, model, state, batch):
        def loss(x):
            return cross_entropy(model(x, train=False), batch.labels).sum()

        x = batch.x + 0.1 * jnp.sign(jax.grad(loss)(batch.x))
        return cross_entropy(model(x), batch.labels), state


class UsesFeatures(Method):
    def objective(self, model, state, batch):
        logits, features = model.with_features(batch.x)
        return cross_entropy(logits, batch.labels) + features.var(1), state


class Printing(Method):
    def objective(self, model, state, batch):
        jax.debug.print("step {}", batch.step)
        return cross_entropy(model(batch.x), batch.labels), state


@pytest.mark.parametrize(
    "method", [TwoViews, BalancedClasses, PenalisedWeights, Adversarial, UsesFeatures, Printing]
)
def test_an_objective_that_is_not_a_sum_over_one_passs_rows_gets_the_whole_batch(method):
    assert rows_at_once(method()) == ROWS


@pytest.mark.parametrize("name", ["co_teaching", "sop"])
def test_several_networks_or_parameters_of_the_method_get_the_whole_batch(name):
    assert rows_at_once(METHODS[name]()) == ROWS


@pytest.mark.parametrize("last", [lambda x: x - x.mean(0), lambda x: x / len(x)])
def test_a_network_that_mixes_or_counts_rows_gets_the_whole_batch(last):
    assert rows_at_once(Method(), model=Transformer(last)) == ROWS


def test_many_classes_get_the_whole_batch_since_the_loss_would_outweigh_the_network():
    assert rows_at_once(Method(), model=Transformer(classes=100), classes=100) == ROWS


class KeepsLogits(Method):
    def init(self, run):
        return jnp.zeros((ROWS, 3))

    def objective(self, model, state, batch):
        logits = model(batch.x)
        return cross_entropy(logits, batch.labels), logits


def test_each_micro_batch_drops_other_units():
    options = {"model": Transformer(dropout=0.5), "x": X[[0, 1] * 3], "jitter": 0}
    assert rows_at_once(KeepsLogits(), **options) == 2

    logits = jax.jit(first_step(KeepsLogits(), "winograd", **options))().method_state

    assert len(np.unique(logits[::2], axis=0)) == 3
