import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from noisyjax.core.packing import attend_within_texts
from noisyjax.models.fast.layers.patches import patch_conv_pool
from noisyjax.models.fast.layers.spectral import spectral_conv_pool
from noisyjax.models.fast.product import product
from noisyjax.models.fast.rewrite import rewritten
from noisyjax.models.networks.architectures import ARCHITECTURES

pytestmark = pytest.mark.usefixtures("exact")

LAYERS = [patch_conv_pool, spectral_conv_pool]


def textbook(x, kernel, bias):
    """Convolution, bias, ReLU and pool in the usual order, on [B, H, W, C]."""
    z = jax.lax.conv(x.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), (1, 1), "SAME")
    z = jax.nn.relu(z + bias[:, None, None]).transpose(0, 2, 3, 1)
    return jax.lax.reduce_window(z, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")


def batch_first(layer):
    return lambda x, *weights: layer(x.transpose(1, 2, 3, 0), *weights).transpose(3, 0, 1, 2)


def value_and_gradients(function, *arguments):
    out, backward = jax.vjp(function, *arguments)
    return out, *backward(jnp.cos(jnp.arange(out.size)).reshape(out.shape))


def assert_close(actual, expected):
    for ours, theirs in zip(*jax.device_get((actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * max(abs(theirs).max(), 1))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("shape", [(28, 28, 1), (14, 14, 8), (7, 10, 3), (6, 5, 5), (1, 1, 2)])
def test_values_and_gradients_match_lax_conv(layer, shape):
    random = np.random.default_rng(0)
    sizes = [(3, *shape), (5, 5, shape[2], 4), (4,)]
    arguments = [random.normal(size=size).astype(np.float32) for size in sizes]
    both = jax.jit(value_and_gradients, static_argnums=0)
    assert_close(both(batch_first(layer), *arguments), both(textbook, *arguments))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_tied_window_passes_its_gradient_once(layer):
    x = jnp.ones((2, 2, 1, 1))
    kernel = jnp.zeros((5, 5, 1, 1))
    bias = jnp.ones(1)
    to_kernel, to_bias = jax.jit(jax.grad(lambda *w: layer(x, *w).sum(), (0, 1)))(kernel, bias)
    np.testing.assert_allclose([to_kernel.sum(), to_bias[0]], [4, 1], atol=1e-5)


@pytest.mark.parametrize("layer", LAYERS)
def test_each_lane_of_a_vmap_uses_its_own_kernel(layer):
    random = np.random.default_rng(1)
    x = random.normal(size=(2, 6, 6, 3)).astype(np.float32)
    kernels = random.normal(size=(2, 5, 5, 3, 4)).astype(np.float32)
    biases = random.normal(size=(2, 4)).astype(np.float32)
    lanes = jax.vmap(lambda *w: value_and_gradients(batch_first(layer), x, *w))
    second = [np.asarray(part)[1] for part in jax.jit(lanes)(kernels, biases)]
    both = jax.jit(value_and_gradients, static_argnums=0)
    assert_close(second, both(textbook, x, kernels[1], biases[1]))


@pytest.mark.parametrize("relu_first", [True, False])
@pytest.mark.parametrize("channels", [3, 8])
def test_a_users_block_is_computed_as_one_unless_a_part_of_it_is_read(
    monkeypatch, relu_first, channels
):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")  # Only it takes wide blocks.

    def network(x, kernel, bias, reads_more):
        z = nn.Conv(4, (5, 5)).apply({"params": {"kernel": kernel, "bias": bias}}, x)
        pooled = nn.max_pool(nn.relu(z) if relu_first else z, (2, 2), (2, 2), "SAME")
        return (pooled if relu_first else nn.relu(pooled)) + (z.mean() if reads_more else 0)

    sizes = [(3, 6, 7, channels), (5, 5, channels, 4), (4,)]
    random = np.random.default_rng(0)
    arguments = [random.normal(size=size).astype(np.float32) for size in sizes]
    both = jax.jit(value_and_gradients, static_argnums=0)
    for reads_more in (False, True):
        plain = functools.partial(network, reads_more=reads_more)
        assert ("name=block" in str(jax.make_jaxpr(rewritten(plain))(*arguments))) != reads_more
        assert_close(both(rewritten(plain), *arguments), both(plain, *arguments))


# The first texts leave places free, the second fill all, and the third end in the last window.
LENGTHS = [[1, 14, 4, 5], [14, 9, 1, 8], [13, 12, 3, 2]]


def test_texts_that_lie_end_to_end_each_attend_to_themselves():
    query, key, value = np.random.default_rng(0).normal(size=(3, 32, 2, 4)).astype(np.float32)

    @functools.partial(jax.jit, static_argnums=0)
    def both(function, is_token):
        return value_and_gradients(lambda *arrays: function(*arrays, is_token), query, key, value)

    fast = rewritten(functools.partial(attend_within_texts))  # It traces the call, as in a network.
    for lengths in LENGTHS:
        is_token = np.arange(14) < np.array(lengths)[:, None]
        # Flax's attention sees all 32 places as one text, under a mask of blocks.
        text = np.searchsorted(np.cumsum(lengths), np.arange(32), side="right")
        is_same_text = text[:, None] == text
        expected = both(attention_under_mask, (is_same_text, text < 4))
        assert_close(both(attend_within_texts, is_token), expected)
        assert_close(both(fast, is_token), expected)
    program = str(jax.make_jaxpr(fast)(query, key, value, is_token))
    assert ("text_attention" in program) == (jax.default_backend() == "cpu")


def attention_under_mask(query, key, value, masks):
    is_seen, is_used = masks
    return nn.dot_product_attention(query, key, value, mask=is_seen[None]) * is_used[:, None, None]


@pytest.mark.parametrize(
    ("a_shape", "outputs"),
    [((6, 12), 3), ((2, 6, 12), 1), ((6, 12), 4), ((2, 12, 6), 4), ((1024, 256), 256)],
    ids=["narrow", "narrow and batched", "wide", "tall and batched", "large"],
)
def test_each_form_of_a_products_gradient_matches_numpy(a_shape, outputs):
    *batch, rows, inputs = a_shape
    random = np.random.default_rng(0)
    a = random.normal(size=a_shape)
    b = random.normal(size=(*batch, inputs, outputs))
    grad = random.normal(size=(*batch, rows, outputs))

    @jax.jit
    def gradients(a, b, grad):
        _, pullback = jax.vjp(lambda a, b: product(a, b, "highest"), a, b)
        return pullback(grad)

    assert_close(gradients(a, b, grad), (grad @ b.mT, a.mT @ grad))


def test_dense_layers_match_plain_products():
    module = ARCHITECTURES["mlp"].build(3)
    x = np.random.default_rng(2).normal(size=(5, 7))
    variables = jax.jit(module.init)(jax.random.key(0), x)

    def plain(variables, x):
        first = variables["params"]["Dense_0"]
        last = variables["params"]["Dense_1"]
        return jax.nn.relu(x @ first["kernel"] + first["bias"]) @ last["kernel"] + last["bias"]

    both = jax.jit(value_and_gradients, static_argnums=0)
    assert_close(*(jax.tree.leaves(both(f, variables, x)) for f in (module.apply, plain)))


@pytest.mark.parametrize(
    ("name", "shape", "count"),
    [
        ("small_cnn", (28, 28, 1), 26 * 8 + 201 * 16 + 785 * 64 + 65 * 10),
        ("tutorial_cnn", (28, 28, 1), 26 * 32 + 801 * 64 + 3137 * 1024 + 1025 * 10),
        ("cifar_cnn", (32, 32, 3), 76 * 32 + 801 * 32 + 801 * 64 + 1025 * 10),
        ("mlp", (20,), 21 * 256 + 257 * 10),
    ],
)
def test_networks_have_the_documented_size(name, shape, count):
    module = ARCHITECTURES[name].build(10)
    shapes = jax.eval_shape(module.init, jax.random.key(0), jnp.zeros((1, *shape)))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count
