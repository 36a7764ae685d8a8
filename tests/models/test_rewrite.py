"""The rewritten convolutions and pools, against `lax`'s own."""

import functools
import os

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

from noisyjax import Run, Training, fit, load_model
from noisyjax.models.fast import chunks, rewrite
from noisyjax.models.fast.rewrite import rewritten
from noisyjax.models.network import with_convolutions
from noisyjax.models.networks.resnet import ResNet
from noisyjax.models.wrapping import as_network
from tests.synthetic import make_pictures

pytestmark = pytest.mark.usefixtures("exact")

TOLERANCE = 1e-4  # Of the largest entry of each output and gradient.
CASES = int(os.environ.get("NOISYJAX_REWRITE_CASES", 20))


def value_and_gradients(function, *arrays):
    out, backward = jax.vjp(function, *arrays)
    return out, *backward(jnp.cos(jnp.arange(out.size)).reshape(out.shape).astype(out.dtype))


def assert_alike(function, *arrays, tolerance=TOLERANCE, gone=("convolution", "reduce_window")):
    plain = jax.jit(functools.partial(value_and_gradients, function)).lower(*arrays)
    fast = jax.jit(functools.partial(value_and_gradients, rewritten(function))).lower(*arrays)
    for name in gone:
        assert f"stablehlo.{name}" not in fast.as_text()
    for ours, theirs in zip(fast.compile()(*arrays), plain.compile()(*arrays), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        expected = np.float32(theirs)
        np.testing.assert_allclose(np.float32(ours), expected, 0, tolerance * abs(expected).max())


def normal(*shapes, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.fixture
def small_cache(monkeypatch):
    """So that these small batches are split into chunks too, the last of them padded."""
    monkeypatch.setattr(chunks, "_CACHED_VALUES", 2**11)


@pytest.mark.parametrize("seed", range(CASES))
def test_any_convolution_matches_lax(seed, small_cache):
    random = np.random.default_rng(seed)
    axes = int(random.choice([1, 2, 2, 2, 3]))
    kind = seed % 5
    draw = lambda *values: [int(x) for x in random.choice(values, axes)]  # noqa: E731
    taps = draw(1, 2, 3, 3, 4, 5, 7)
    strides = draw(1, 2, 3)
    dilations = draw(1, 1, 2)
    spread = [1] * axes
    groups = 1
    channels = int(random.integers(1, 10))
    features = int(random.integers(1, 7))
    if kind == 0:  # What Winograd's method takes.
        taps = draw(2, 3, 3, 4, 5)
        strides = spread
        dilations = spread
        channels = channels + 4
    elif kind in (1, 2):  # Depthwise, and grouped.
        groups = int(random.integers(2, 5))
        channels = 1 if kind == 1 else 2
    elif kind == 3:  # Transposed.
        spread = draw(1, 2, 3)
    sizes = [
        t * d + int(random.integers(2, 14 // axes + 2))
        for t, d in zip(taps, dilations, strict=True)
    ]
    padding = list(zip(draw(0, 1, 2, 3), draw(0, 1, 1, 2, -1), strict=True))
    order = "".join(random.permutation(list("NC" + "HWD"[:axes])))
    numbers = (
        (order, "HWD"[:axes] + "IO", order)
        if seed % 2
        else (order, "OI" + "HWD"[:axes], order[::-1])
    )
    size = dict(zip("HWD", sizes, strict=False), N=int(random.integers(1, 8)), C=groups * channels)
    weights = dict(zip("HWD", taps, strict=False), I=channels, O=groups * features)

    def convolve(x, kernel):
        return lax.conv_general_dilated(
            x, kernel, strides, padding, spread, dilations, numbers, groups
        )

    shapes = [size[letter] for letter in order], [weights[letter] for letter in numbers[1]]
    assert_alike(convolve, *normal(*shapes, seed=seed))


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_depthwise_kernels_gradient_counts_every_row(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    layer = nn.Conv(3, (3, 3), strides=2, feature_group_count=3, use_bias=False)

    def convolve(x, kernel):
        return layer.apply({"params": {"kernel": kernel}}, x)

    # A CPU's loop adds four rows at a time, so eleven leave some over.
    assert_alike(convolve, *normal((11, 6, 5, 3), (3, 3, 1, 3)))


@pytest.mark.parametrize("seed", range(CASES // 3))
def test_any_pool_matches_lax(seed):
    random = np.random.default_rng(seed)
    axes = int(random.integers(1, 3))
    window = tuple(random.integers(2, 4, axes).tolist())
    strides = tuple(random.integers(1, 4, axes).tolist())
    padding = ["SAME", "VALID", [(1, 0)] * axes][random.integers(3)]
    pool = [nn.max_pool, nn.avg_pool, nn.pooling.min_pool][seed % 3]
    [x] = normal((2, *random.integers(4, 10, axes), 3), seed=seed)
    ties = x.round() if seed % 2 else x
    assert_alike(lambda x: pool(x, window, strides, padding), ties, tolerance=1e-6)


def conv(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))


@jax.custom_jvp
def thrice_as_steep(x, kernel):
    return conv(x, kernel)


@jax.custom_vjp
def reversed_gradient(x, kernel):
    return conv(x, kernel)


thrice_as_steep.defjvp(lambda at, moves: (conv(*at), 3 * jax.jvp(conv, at, moves)[1]))
reversed_gradient.defvjp(lambda *at: (conv(*at), at), lambda at, grad: jax.vjp(conv, *at)[1](-grad))

[BLUR] = normal((3, 3, 5, 5), seed=1)


@jax.custom_vjp
def rounded_in_training(x):
    return conv(x, BLUR)


rounded_in_training.defvjp(lambda x: (conv(x, BLUR) + 1, None), lambda _, grad: (grad,))

NESTED = {
    "own forward rule, and a constant": lambda x, k: rounded_in_training(conv(x, k)),
    "jit": jax.jit(conv),
    "remat": jax.checkpoint(conv),
    "scan": lambda x, k: lax.scan(lambda x, _: (conv(x, k), None), x, length=2)[0],
    "cond": lambda x, k: lax.cond(x.sum() < 1e9, conv, lambda x, _: x, x, k),
    "vmap": lambda x, k: jax.vmap(conv, (None, 0))(x, jnp.stack([k, -2 * k])),
    "custom_jvp": thrice_as_steep,
    "custom_vjp": reversed_gradient,
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_programs_are_entered_and_own_derivatives_kept(name):
    assert_alike(NESTED[name], *normal((2, 5, 6, 5), (3, 3, 5, 5)))


def test_a_module_that_cannot_be_traced_apart_still_trains(caplog):
    class StraightThrough(nn.Module):
        @nn.compact
        def __call__(self, x):
            h = nn.Conv(3, (1, 1))(x).mean((1, 2))
            sign = jax.custom_vjp(jnp.sign)
            is_near = abs(h) < 1
            sign.defvjp(lambda h: (jnp.sign(h), None), lambda _, grad: (grad * is_near,))
            return sign(h) + h

    recipe = Training(steps=4, evaluations=1)
    # A GPU rewrites a module only for a wave of several runs.
    width = 1 if jax.default_backend() == "cpu" else 2
    options = {"model": StraightThrough(), "wave_width": width, "progress": False}
    [trained] = fit(make_pictures(), ["plain"], recipe, **options)
    assert trained.status == "ok" and caplog.text.count("cannot be rewritten") == 1


def test_bfloat16_stays_bfloat16():
    arrays = [x.astype(jnp.bfloat16) for x in normal((2, 6, 6, 8), (3, 3, 8, 4))]
    assert_alike(conv, *arrays, tolerance=0.02)


def test_batch_norm_matches_flax():
    norm = nn.BatchNorm(use_running_average=False)
    [x] = normal((4, 5, 5, 3))
    variables = norm.init(jax.random.key(0), x)

    def normalise(x):
        return norm.apply(variables, x + 3, mutable=True)[0]

    assert "normalisation" in str(jax.make_jaxpr(rewritten(normalise))(x))
    assert_alike(normalise, x)


def test_a_slow_path_is_left_alone_and_named_once(caplog, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")  # Only there is it slow.

    def by_batch_groups(x, kernel):
        return lax.conv_general_dilated(x, kernel, (1,), "SAME", batch_group_count=2)

    rewrite._warn_of_slow_path.cache_clear()
    for length in (5, 6):
        assert_alike(by_batch_groups, *normal((4, 3, length), (2, 3, 3)), gone=())
    assert caplog.text.count("very slowly") == 1


def test_an_nnx_module_is_rewritten():
    def build(rngs):
        pool = functools.partial(nnx.max_pool, window_shape=(8, 8), strides=(8, 8))
        return nnx.Sequential(nnx.Conv(3, 3, (3, 3), rngs=rngs), pool, jnp.squeeze)

    network = as_network(build, (8, 8, 3), 3)
    [x] = normal((2, 8, 8, 3))
    variables = network.init(jax.random.key(0), x)
    plain = jax.jit(network.apply)
    fast = jax.jit(with_convolutions(network, "winograd").apply)
    assert "stablehlo.convolution" not in fast.lower(variables, x, None).as_text()
    np.testing.assert_allclose(fast(variables, x, None)[0], plain(variables, x, None)[0], atol=1e-5)


def test_a_rewritten_resnet_trains_like_an_untouched_one(tmp_path):
    (x, y) = make_pictures()
    model = ResNet(3, depths=(1, 1), widths=(8, 16))
    recipe = {"steps": 12, "batch_size": 16, "evaluations": 3, "optimizer": "sgd"}

    def train(convolutions):
        training = Training(**recipe, convolutions=convolutions)
        [trained] = fit((x, y), [Run("plain")], training, model=model, progress=False)
        return trained

    plain = train("xla")
    fast = train("winograd")
    losses = plain.curve["train_loss"]
    assert losses[-1] < 0.9 * losses[0]
    assert not np.array_equal(fast.model.predict_proba(x), plain.model.predict_proba(x))
    np.testing.assert_allclose(fast.curve["train_loss"], losses, rtol=2e-3)

    plain.model.save(tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz", model)
    assert "conv_general" in str(
        jax.make_jaxpr(loaded._network.apply)(loaded._variables, 1.0 * x, None)
    )
    np.testing.assert_allclose(fast.model.predict_proba(x), loaded.predict_proba(x), atol=5e-3)


def by_hand(query, key, value, mask):
    scores = jnp.where(mask[:, 0], query[:, :, 0] @ key[:, :, 0].mT / 3, -1e9)
    return jax.nn.softmax(scores) @ value[:, :, 0]


def scaled_first(query, key, value, mask):
    return jax.nn.softmax(0.3 * (query[:, :, 0] @ key[:, :, 0].mT)) @ value[:, :, 0]


def with_its_weights(query, key, value, mask):
    weights = jax.nn.softmax(query[:, :, 0] @ key[:, :, 0].mT)
    return weights @ value[:, :, 0] + weights.max()


def over_the_queries(query, key, value, mask):
    return jax.nn.softmax(query[:, :, 0] @ key[:, :, 0].mT, axis=1) @ value[:, :, 0]


ATTENTIONS = {
    "flax": (lambda q, k, v, _: nn.dot_product_attention(q, k, v), True),
    "masked": (lambda q, k, v, mask: nn.dot_product_attention(q, k, v, mask=mask), True),
    "one mask": (lambda q, k, v, mask: nn.dot_product_attention(q, k, v, mask=mask[:1]), True),
    "by hand": (by_hand, True),
    "scaled first": (scaled_first, True),
    "biased": (lambda q, k, v, mask: nn.dot_product_attention(q, k, v, bias=1.0 * mask), False),
    "weights read again": (with_its_weights, False),
    "another axis": (over_the_queries, False),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_replaced_only_where_that_changes_nothing(name, monkeypatch):
    monkeypatch.setattr(chunks, "_CACHED_VALUES", 200)  # For several chunks, the last one padded.
    attend, is_replaced = ATTENTIONS[name]
    mask = np.random.default_rng(0).random((11, 1, 4, 6)) < 0.6
    mask[0, 0, 0] = False  # This query sees no key.

    def function(*arrays):
        return attend(*arrays, mask)

    arrays = normal((11, 4, 2, 3), (11, 6, 2, 3), (11, 6, 2, 7))
    assert_alike(function, *arrays)
    assert ("name=attend" in str(jax.make_jaxpr(rewritten(function))(*arrays))) == is_replaced


def linen_norm(x, scale, bias, **options):
    return nn.LayerNorm(**options).apply({"params": {"scale": scale, "bias": bias}}, x)


def nnx_norm(x, scale, bias):
    layer = nnx.LayerNorm(len(scale), epsilon=0.5, rngs=nnx.Rngs(0))
    layer.scale, layer.bias = nnx.Param(scale), nnx.Param(bias)
    return layer(x)


LAYER_NORMS = {
    "linen": (linen_norm, True),
    "large epsilon": (functools.partial(linen_norm, epsilon=0.5), True),
    "nnx": (nnx_norm, True),
    "one vector": (lambda x, scale, bias: linen_norm(x[0, 0], scale, bias), True),
    "constant vectors": (lambda x, scale, bias: linen_norm(0 * x, scale, bias), True),
    "learnt epsilon": (lambda x, s, bias: linen_norm(x, s, bias, epsilon=bias[0] ** 2), False),
    "two axes": (functools.partial(linen_norm, reduction_axes=(1, 2)), False),
    "another axis": (functools.partial(linen_norm, reduction_axes=1), False),
}


@pytest.mark.parametrize("name", LAYER_NORMS)
def test_layer_norm_is_replaced_only_where_that_changes_nothing(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    normalise, is_replaced = LAYER_NORMS[name]
    x, scale, bias = normal((3, 5, 5), (5,), (5,))
    assert_alike(normalise, x + 2, scale, bias)
    program = jax.make_jaxpr(rewritten(normalise))(x, scale, bias)
    assert ("name=layer_norm" in str(program)) == is_replaced


def test_a_transformers_layers_match_flax_to_the_second_derivative():
    def block(x, kernel):
        scale, bias = kernel[:, 0, 0], kernel[:, 0, 1]
        heads = jnp.tensordot(linen_norm(x + scale, scale, bias), kernel, 1)
        attended = nn.dot_product_attention(heads, heads, heads)
        return nn.gelu(jnp.tensordot(attended, kernel.transpose(1, 2, 0), 2), approximate=False)

    def curvature(function, x, kernel):
        gradient = jax.grad(lambda kernel: function(x, kernel).sum())
        return jax.grad(lambda kernel: jnp.square(gradient(kernel)).sum())(kernel)

    x, kernel = normal((3, 5, 4), (4, 2, 3))
    kernel /= 3
    assert_alike(block, x, kernel)
    program = str(jax.make_jaxpr(rewritten(block))(x, kernel))
    assert "erfc" not in program and "name=as_matrices" in program
    expected = jax.jit(functools.partial(curvature, block))(x, kernel)
    found = jax.jit(functools.partial(curvature, rewritten(block)))(x, kernel)
    np.testing.assert_allclose(found, expected, atol=TOLERANCE * abs(expected).max())


def test_a_large_dense_layer_matches_lax():
    assert_alike(jnp.matmul, *normal((1024, 256), (256, 256)))
