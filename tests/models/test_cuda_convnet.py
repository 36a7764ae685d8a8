"""The paper's network and optimiser, against the published definition in plain `lax`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from noisyjax import Training
from noisyjax.models.fast.rewrite import rewritten
from noisyjax.models.networks.cuda_convnet import CudaConvnet
from noisyjax.training.optimizers import Rates, optimizer

pytestmark = pytest.mark.usefixtures("exact")


def by_definition(params, x):
    def conv(name, x):
        kernel = params[f"{name}_kernel"]
        axes = ("NHWC", "HWIO", "NHWC")
        z = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=axes)
        return z + params[f"{name}_bias"][None, None, None]

    def pool(x, start, combine):
        overhang = [(0, 0), *((0, 1 + side % 2) for side in x.shape[1:3]), (0, 0)]
        return jax.lax.reduce_window(x, start, combine, (1, 3, 3, 1), (1, 2, 2, 1), overhang)

    def mean_pool(x):
        return pool(x, 0.0, jax.lax.add) / pool(jnp.ones_like(x), 0.0, jax.lax.add)

    def normalise(x):
        squares = jax.lax.reduce_window(x**2, 0.0, jax.lax.add, (1, 3, 3, 1), (1,) * 4, "SAME")
        return x / (1 + 5e-5 / 9 * squares) ** 0.75

    x = normalise(jax.nn.relu(pool(conv("conv1", 64 * x), -np.inf, jax.lax.max)))
    x = normalise(mean_pool(jax.nn.relu(conv("conv2", x))))
    x = mean_pool(jax.nn.relu(conv("conv3", x)))
    return x.reshape(len(x), -1) @ params["output_kernel"] + params["output_bias"][None]


def test_the_logits_and_gradients_are_those_of_the_definition():
    rng = np.random.default_rng(0)
    network = CudaConvnet(4)
    x = rng.normal(size=(3, 11, 20, 3)).astype(np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), x)["params"]
    # Weights this large make the response normalisation matter.
    params = jax.tree.map(lambda w: rng.normal(0, 0.2, w.shape).astype(np.float32), shapes)
    cotangent = rng.normal(size=(3, 4)).astype(np.float32)

    def passes(forward):
        logits, backward = jax.vjp(forward, params, x)
        return logits, backward(cotangent)

    ours = jax.jit(lambda: passes(rewritten(lambda p, x: network.apply({"params": p}, x))))()
    theirs = jax.jit(lambda: passes(by_definition))()
    for actual, expected in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


def test_convnet_sgd_has_the_published_rates_and_decays():
    training = Training(optimizer="convnet_sgd", schedule="constant")
    rule = optimizer(training, 10, Rates.of(0.001, training.weight_decay, 10))
    params = {"conv": np.full((1, 1, 1, 1), 2.0), "dense": np.full((1, 1), 2.0), "bias": np.ones(1)}
    grads = jax.tree.map(np.ones_like, params)
    first, state = rule.update(grads, rule.init(params), params)
    second, _ = rule.update(grads, state, params)
    for name, expected in {"conv": -0.001008, "dense": -0.003, "bias": -0.002}.items():
        np.testing.assert_allclose(first[name], expected, rtol=1e-5)
        np.testing.assert_allclose(second[name], 1.9 * expected, rtol=1e-5)
