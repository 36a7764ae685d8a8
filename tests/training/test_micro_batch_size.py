"""The size of a micro-batch, for networks whose work is easy to count."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from noisyjax.training.micro_batch_size import micro_batch_size

TOKENS = 256
TABLE_ROWS = 4096


def attention(weights, x, key):
    x = x @ weights["dense"]
    return (nn.softmax(x @ x.mT) @ x)[:, 0, :3]


def two_dense_layers(weights, x, key):
    return jnp.einsum("btd,ed->bte", x @ weights["dense"], weights["dense"])[:, 0, :3]


def after_a_convolution(weights, x, key):
    kernel = jnp.stack([weights["dense"]] * 3)  # Three times the dense layer's multiplications.
    layout = ("NWC", "WIO", "NWC")
    x = jax.lax.conv_general_dilated(x, kernel, (1,), "SAME", dimension_numbers=layout)
    return attention(weights, x, key)


def after_a_lookup(weights, x, key):
    return attention(weights, weights["table"][x[..., 0].astype(int)], key)


def after_a_scaled_lookup(weights, x, key):
    return after_a_lookup(weights | {"table": 2 * weights["table"]}, x, key)


# At width 128, the dense layer outputs 2**15 values for a row, and the table has 2**19.
@pytest.mark.parametrize(
    ("network", "rows", "width", "size"),
    [
        (attention, 128, 128, 16),  # 2**19 / 2**15
        (attention, 90, 128, 15),  # The nearest divisor.
        (attention, 127, 128, 127),
        (attention, 128, 4096, 64),  # 4 * 4096**2 / (256 * 4096)
        (two_dense_layers, 128, 128, 128),
        (after_a_convolution, 128, 128, 128),
        (after_a_lookup, 128, 128, 16),
        (after_a_scaled_lookup, 128, 128, 64),  # 4 * 2**19 / 2**15
    ],
)
def test_a_micro_batch_is_as_small_as_repays_its_repeated_work(network, rows, width, size):
    def floats(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    weights = {"dense": floats(width, width), "table": floats(TABLE_ROWS, width)}
    program = jax.make_jaxpr(network)(weights, floats(rows, TOKENS, width), jax.random.key(0))
    assert micro_batch_size(program, rows) == size
