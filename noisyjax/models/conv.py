"""The convolution block of the built-in networks, and the choice of how to compute it."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.models.patches import patch_conv_pool
from noisyjax.models.pool import overhang, pool_bias_relu
from noisyjax.models.spectral import spectral_conv_pool

ConvPoolFn = Callable[[Array, Array, Array], Array]


def lax_conv_pool(x: Array, kernel: Array, bias: Array) -> Array:
    """The block through XLA's own convolution, which is cuDNN's on a GPU."""
    z = jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("HWCN", "HWIO", "HWCN")
    )
    height, width = z.shape[:2]
    z = jnp.pad(z, [(0, height % 2), (0, width % 2), (0, 0), (0, 0)])
    return pool_bias_relu(z, bias, (z.shape[0] // 2, z.shape[1] // 2), overhang(height, width))


def fastest(channels: int) -> ConvPoolFn:
    """The form of the block to use on this back end, for so many input channels.

    An accelerator has its own convolution, and would run the transforms without its matrix units.
    """
    if channels <= 4:
        return patch_conv_pool
    return spectral_conv_pool if jax.default_backend() == "cpu" else lax_conv_pool


class ConvPool(nn.Module):
    """A 5x5 SAME convolution, a 2x2 max-pool and a ReLU, on [H, W, C, B]."""

    features: int
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channels = x.shape[2]
        kernel = self.param("kernel", self.kernel_init, (5, 5, channels, self.features))
        bias = self.param("bias", self.bias_init, (self.features,))
        if self.is_initializing():  # Only the shape matters, and tracing the layer takes long.
            return jnp.zeros(
                (*((side + 1) // 2 for side in x.shape[:2]), self.features, x.shape[3])
            )
        return fastest(channels)(x, kernel, bias)
