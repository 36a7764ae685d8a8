"""bfloat16 on a CPU, where only the operands of dense layers are rounded."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from noisyjax.models.fast.rewrite import Options, rewritten
from noisyjax.models.network import Variables, in_precision, with_convolutions
from noisyjax.models.wrapping import as_network
from noisyjax.training.engine.convolutions import can_be_rewritten

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="It is a CPU's way.")

X, KERNEL, GRAD = (
    np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    for seed, shape in enumerate([(3, 5, 40), (40, 7), (3, 5, 7)])
)

DENSE_LAYERS = {
    "alone": jnp.matmul,
    "remat": jax.checkpoint(jnp.matmul),
    "map": lambda x, kernel: jax.lax.map(lambda row: row @ kernel, x),
    "cond": lambda x, kernel: jax.lax.cond(x.max() > 0, jnp.matmul, lambda *_: GRAD, x, kernel),
}


def rounded(array):
    return array.astype(jnp.bfloat16).astype(np.float64)


def assert_multiplies(layer, x, kernel, grad):
    """Checks that the layer, given X, KERNEL and GRAD, equals NumPy on x, kernel and grad."""
    fast = rewritten(layer, Options(dense_in_bfloat16=True))
    output, backward = jax.vjp(fast, X, KERNEL)
    expected = (x @ kernel, grad @ kernel.T, np.einsum("bti,bto->io", x, grad))
    for found, right in zip((output, *backward(GRAD)), expected, strict=True):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, right, atol=1e-4)  # Rounding moves them by about 0.01.


@pytest.mark.parametrize("place", DENSE_LAYERS)
def test_a_dense_layer_rounds_its_operands_and_not_its_sums(place):
    assert_multiplies(DENSE_LAYERS[place], rounded(X), rounded(KERNEL), rounded(GRAD))


def test_a_layer_that_asks_for_a_precision_keeps_it():
    assert_multiplies(lambda x, kernel: jnp.matmul(x, kernel, precision="highest"), X, KERNEL, GRAD)


def test_a_users_derivative_rule_is_kept():
    @jax.custom_vjp
    def doubling(x, kernel):
        return x @ kernel

    doubling.defvjp(
        lambda x, kernel: (x @ kernel, kernel), lambda kernel, grad: (2 * grad @ kernel.T, None)
    )
    output, backward = jax.vjp(rewritten(doubling, Options(dense_in_bfloat16=True)), X, KERNEL)
    np.testing.assert_allclose(output, rounded(X) @ rounded(KERNEL), atol=1e-4)
    np.testing.assert_allclose(backward(GRAD)[0], 2 * rounded(GRAD) @ rounded(KERNEL).T, atol=1e-4)


@pytest.mark.parametrize("dtype", [None, jnp.bfloat16])
def test_every_product_of_a_users_mlp_is_of_the_kind_that_a_cpu_does_quickly(dtype):
    module = nn.Sequential([nn.Dense(16, dtype=dtype), nn.relu, nn.Dense(3)])
    network = in_precision(as_network(module, (40,), 3), "bfloat16")
    assert can_be_rewritten(network, (40,))
    variables = network.init(jax.random.key(0), X[0])

    def loss(params):
        fast = with_convolutions(network, "auto")
        logits, _ = fast.apply(Variables(params, variables.buffers), X[0], jax.random.key(0))
        return jnp.square(logits).sum()

    program = jax.jit(jax.grad(loss)).lower(variables.params).as_text()
    products = re.findall(r"stablehlo.dot_general .*", program)
    assert len(products) == 5  # Two forward, two for the kernels, and one between the layers.
    for product in products:
        assert re.search(r"contracting_dims = \[1\].*bf16>, .*bf16>\) -> .*f32>", product)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_only_training_is_rounded_so_a_score_is_that_of_the_kept_model(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    network = in_precision(as_network(nn.Dense(7), (40,), 7), "bfloat16")
    network = with_convolutions(network, "auto")
    x = X[0] + 200  # Here bfloat16 holds only whole numbers.
    variables = network.init(jax.random.key(0), x)
    _bias, kernel = jax.tree.leaves(variables.params)  # The bias starts at zero.
    exact = np.float64(x) @ np.float64(kernel)

    predicted, _ = network.apply(variables, x, None)
    trained_on, _ = network.apply(variables, x, jax.random.key(0))
    np.testing.assert_allclose(predicted, exact, atol=1e-3)
    assert abs(trained_on - exact).max() > 0.1
