"""Telling whether a program treats each row by itself."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from noisyjax.models.by_row import is_same_by_row, keeps_rows_apart

ROWS = 6  # All axes are this long, so that no shape shows which of them holds the rows.
X = np.random.default_rng(0).normal(size=(ROWS,) * 3).astype(np.float32)
WEIGHTS = X[0]
LABELS = np.array([2, 0, 1, 5, 5, 3])
KEY = jax.random.key(0)


def attention(x):
    return nn.dot_product_attention(*[x.reshape(len(x), ROWS, 2, 3)] * 3)


def attention_from_one_layer(x):
    queries, keys, values = x.reshape(len(x), ROWS, 3, 2).transpose(2, 0, 1, 3)
    return nn.softmax(queries @ keys.mT) @ values


def with_class_token(x):
    return jnp.concatenate([jnp.tile(WEIGHTS[None, :1], (len(x), 1, 1)), x], axis=1)


@jax.custom_vjp
def with_batch_gradient(x):
    return x


with_batch_gradient.defvjp(lambda x: (x, None), lambda _, g: (g / jnp.linalg.norm(g),))

BY_ROW = {
    "dense": lambda x: nn.gelu(x @ WEIGHTS),
    "attention": attention,
    "attention from one layer": attention_from_one_layer,
    "JAX's attention": lambda x: jax.nn.dot_product_attention(*[x[:, :, None]] * 3, is_causal=True),
    "rotary pairs": lambda x: jnp.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape),
    "weights first": lambda x: jnp.einsum("de,btd->bte", WEIGHTS, x),
    "chosen tokens": lambda x: x[:, LABELS],
    "along the tokens": lambda x: x[:, ::-1].cumsum(1),
    "layer norm": lambda x: nn.standardize(x, axis=-1),
    "class token": with_class_token,
    "first token": lambda x: x[:, 0],
    "embedding": lambda x: jnp.take(WEIGHTS, jnp.abs(x).astype(int), axis=0),
    "own largest": lambda x: jnp.take_along_axis(x, x.argmax(1, keepdims=True), axis=1),
    "causal mask": lambda x: jnp.where(jnp.tril(jnp.ones((ROWS, ROWS), bool)), x, 0),
    "convolution": lambda x: jax.lax.conv(x, X[:, :, :3], (1,), "SAME"),
    "pool": lambda x: nn.max_pool(nn.relu(x), (2,), (2,)),
    "padding": lambda x: jnp.pad(x, ((0, 0), (1, 1), (0, 0))),
    "remat": jax.checkpoint(lambda x: nn.relu(x @ WEIGHTS)),
}
MIXING = {
    "batch norm": lambda x: x - x.mean(0),
    "largest of all": lambda x: x / x.max(),
    "softmax over rows": lambda x: nn.softmax(x, axis=0),
    "attention over rows": lambda x: attention(x.swapaxes(0, 1)[:, :1].repeat(ROWS, 1)),
    "similarity of rows": lambda x: (x[:, 0] @ x[:, 0].T) @ x[:, 0],
    "rows as tokens": lambda x: x + x.swapaxes(0, 1)[:, :1].sum(0),
    "regrouped": lambda x: x.reshape(2, len(x), -1).swapaxes(0, 1),
    "product over rows": lambda x: x + jnp.einsum("btd,bte->de", x, x),
    "reversed": lambda x: x[::-1],
    "rolled": lambda x: jnp.roll(x, 1, axis=0),
    "shifted by padding": lambda x: jax.lax.pad(x, 0.0, ((1, -1, 0), (0, 0, 0), (0, 0, 0))),
    "first row": lambda x: x - x[:1],
    "running sum": lambda x: x.cumsum(0),
    "sorted": lambda x: jnp.sort(x, axis=0),
    "another row by index": lambda x: x[(x[:, 0, 0] > 0).astype(int)],
    "inside jit": jax.jit(lambda x: x - x.mean(0)),
    "pool over rows": lambda x: jax.lax.reduce_window(
        x, 0.0, jax.lax.add, (3, 1, 1), (1, 1, 1), "SAME"
    ),
}
# No row reads another, and yet a row's result depends on its place or on the number of rows.
BY_BATCH = {
    "divided by the rows": lambda x: x / len(x),
    "power of the rows": lambda x: x ** len(x),
    "slice at the rows": lambda x: x[:, len(x) - 1],
    "row numbers": lambda x: x + jnp.arange(len(x))[:, None, None],
    "row numbers from NumPy": lambda x: x + np.arange(len(x))[:, None, None],
    "constant inside jit": jax.jit(lambda x: x + np.full(ROWS, len(x))),
    "rows in twos": lambda x: x + jnp.tile(X[:2], (len(x), 1, 1))[: len(x)],
    "branch on the rows": lambda x: jnp.sin(x) if len(x) == ROWS else jnp.cos(x),
    "choice by the rows": lambda x: [jnp.sin(x), jnp.cos(x)][len(x) == ROWS],
    "number from inside jit": lambda x: x * jax.jit(len)(x),
}


def passes_for_a_part(function):
    whole, part = jax.make_jaxpr(function)(X), jax.make_jaxpr(function)(X[:3])
    return is_same_by_row(whole, part)


def gives_the_same_for_a_part(function):
    return np.allclose(function(jnp.array(X))[3:], function(jnp.array(X[3:])), atol=1e-5)


@pytest.mark.parametrize("name", BY_ROW)
def test_layers_that_take_each_row_by_itself_are_accepted(name):
    assert gives_the_same_for_a_part(BY_ROW[name])
    assert passes_for_a_part(BY_ROW[name])
    assert keeps_rows_apart(jax.make_jaxpr(BY_ROW[name])(X).jaxpr)


@pytest.mark.parametrize("name", MIXING)
def test_layers_that_mix_rows_are_refused(name):
    assert not passes_for_a_part(MIXING[name])
    assert not keeps_rows_apart(jax.make_jaxpr(MIXING[name])(X).jaxpr)


@pytest.mark.parametrize("name", BY_BATCH)
def test_layers_that_read_the_size_of_the_batch_are_refused(name):
    assert not gives_the_same_for_a_part(BY_BATCH[name])
    assert not passes_for_a_part(BY_BATCH[name])


def random_layer(rng, x):
    """An operation on any axis of a cube. Its result is a cube too."""
    a, b = rng.permutation(3)[:2].tolist()
    layers = [
        lambda: x.swapaxes(a, b),
        lambda: x * x.swapaxes(a, b),
        lambda: x - x.mean(a, keepdims=True),
        lambda: x + jnp.expand_dims(x.max(a), b),
        lambda: jnp.flip(x, a).cumsum(a),
        lambda: jnp.stack(jnp.unstack(x, axis=a), axis=b),
        lambda: jnp.take(x, LABELS, axis=a),
        lambda: jnp.take_along_axis(x, x.argmax(a, keepdims=True), axis=a) + x,
        lambda: jnp.tensordot(x, WEIGHTS, (a, 0)),
        lambda: jnp.tensordot(WEIGHTS, x, (0, a)),
        lambda: jax.lax.dot_general(x, x, (((a,), (a,)), ((b,), (b,)))),
        lambda: x.reshape(2, ROWS, -1).swapaxes(a, b).reshape(x.shape),
        lambda: x.reshape(ROWS, 2, 3, ROWS).swapaxes(a, a + 1).reshape(x.shape),
    ]
    return layers[rng.integers(len(layers))]()


def test_no_random_program_that_is_accepted_lets_one_row_change_another():
    accepted = 0
    for seed in range(150):

        def program(x, seed=seed):
            rng = np.random.default_rng(seed)
            return random_layer(rng, random_layer(rng, random_layer(rng, x)))

        if keeps_rows_apart(jax.make_jaxpr(program)(X).jaxpr):
            accepted += 1
            other_first_row = jnp.asarray(X).at[0].multiply(-3)
            assert np.array_equal(program(jnp.asarray(X))[1:], program(other_first_row)[1:]), seed
    assert accepted >= 10


def test_a_backward_rule_of_the_users_is_not_trusted():
    assert not passes_for_a_part(with_batch_gradient)
    on_weights = jax.jit(with_batch_gradient)
    assert not passes_for_a_part(lambda x: x @ on_weights(WEIGHTS))


@pytest.mark.parametrize(
    ("rule", "is_by_row"),
    [
        (lambda x, tangent: tangent * nn.sigmoid(x), True),
        (lambda _, tangent: tangent - tangent.mean(0), False),
        (lambda x, tangent: tangent / x.std(), False),
        (lambda x, tangent: tangent / x.size, False),
    ],
)
def test_a_forward_rule_of_the_users_is_checked_too(rule, is_by_row):
    step = jax.custom_jvp(jnp.sign)
    step.defjvp(lambda primals, tangents: (step(*primals), rule(*primals, *tangents)))
    assert passes_for_a_part(step) == is_by_row


def test_a_rule_that_raises_is_refused_without_an_error():
    step = jax.custom_jvp(jnp.sign)
    step.defjvp(lambda *_: 1 / 0)
    assert not passes_for_a_part(step)


def test_dropout_is_accepted():
    assert passes_for_a_part(lambda x: x * jax.random.bernoulli(KEY, 0.5, x.shape))


def test_a_constant_key_that_is_made_anew_in_each_trace_is_refused():
    def noisy(x):
        with jax.ensure_compile_time_eval():
            key = jax.random.key(len(x))
        return x + jax.random.normal(key, x.shape[1:])

    assert not passes_for_a_part(noisy)


def cross_entropy(logits):
    return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS)


@pytest.mark.parametrize(
    ("loss", "is_by_row"),
    [
        (lambda logits: cross_entropy(logits).mean(), True),
        (lambda logits: (np.arange(ROWS) * cross_entropy(logits)).mean(), True),
        (lambda logits: cross_entropy(jnp.log(nn.softmax(logits) @ WEIGHTS**2)).mean(), True),
        (lambda logits: jnp.square(logits[:, LABELS]).sum(), True),
        (lambda logits: jnp.square(logits[LABELS]).sum(), False),
        (lambda logits: jnp.sort(cross_entropy(logits))[:3].mean(), False),
        (lambda logits: cross_entropy(logits).mean() ** 2, False),
        (lambda logits: jnp.log(nn.softmax(logits).mean(0)).sum(), False),
    ],
)
def test_a_loss_whose_gradient_in_a_row_reads_other_rows_is_refused(loss, is_by_row):
    assert keeps_rows_apart(jax.make_jaxpr(jax.grad(loss))(WEIGHTS).jaxpr) == is_by_row
