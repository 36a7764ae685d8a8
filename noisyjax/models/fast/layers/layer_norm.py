"""Layer norm over the last axis, whose sums are kept apart from its elementwise work.

On a CPU, XLA hands a sum to the library YNNPACK, together with the elementwise operations next to
it. YNNPACK is quick at the sum but slow at the rest, which XLA's own loops do faster.
"""

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.models.fast.fusion import unfused


@jax.custom_vjp
def layer_norm(x: Array, scale: Array, bias: Array, epsilon: Array) -> Array:
    """Returns x [..., D], standardised along its last axis, times `scale` [D] plus `bias` [D].

    `epsilon` is a constant that is added to the variance.
    """
    y, _ = _forward(x, scale, bias, epsilon)
    return y


def _forward(
    x: Array, scale: Array, bias: Array, epsilon: Array
) -> tuple[Array, tuple[Array, Array, Array]]:
    def moments(x: Array) -> tuple[Array, Array]:
        return x.mean(-1, keepdims=True), jnp.square(x).mean(-1, keepdims=True)

    mean, mean_square = unfused(moments, x)
    variance = jnp.maximum(0, mean_square - jnp.square(mean))
    inverse_std = jax.lax.rsqrt(variance + epsilon)
    standardised = (x - mean) * inverse_std
    y = standardised * jnp.broadcast_to(scale, x.shape) + jnp.broadcast_to(bias, x.shape)
    return y, (standardised, inverse_std, scale)


def _backward(saved: tuple[Array, Array, Array], grad: Array) -> tuple[Array, Array, Array, None]:
    """Returns the gradients of x, the scale and the bias.

    Let h be the standardised x, and dh = grad * scale its gradient. Then the gradient of x is
    (dh - mean(dh) - h * mean(dh * h)) / std, with the means over the last axis.
    """
    standardised, inverse_std, scale = saved
    leading_axes = tuple(range(grad.ndim - 1))

    def sums(grad: Array, standardised: Array, scale: Array) -> tuple[Array, ...]:
        weighted = grad * standardised
        averaging = scale[:, None] / len(scale)  # A product with this is the mean of `... * scale`.
        means = (grad @ averaging, weighted @ averaging)
        return *means, weighted.sum(leading_axes), grad.sum(leading_axes)

    mean_dh, mean_dh_h, scale_grad, bias_grad = unfused(sums, grad, standardised, scale)
    dh = grad * jnp.broadcast_to(scale, grad.shape)
    x_grad = (dh - mean_dh - standardised * mean_dh_h) * inverse_std
    return x_grad, scale_grad, bias_grad, None


layer_norm.defvjp(_forward, _backward)
