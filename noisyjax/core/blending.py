"""The random share in which mixup blends two rows."""

import jax
import jax.numpy as jnp
from jax import Array


def mixup_share(key: Array, alpha: float | Array) -> Array:
    """One draw from Beta(alpha, alpha), in closed form.

    `jax.random.beta` repeats until a draw is accepted, and a GPU would report each try to the
    host. This transforms a Student's t with 2 alpha degrees of freedom, which Bailey's polar
    method (1994) draws from two uniform numbers.

    Args:
        key: A random key.
        alpha: Above 0. At 1 the share is uniform, and above that it gathers around a half.

    Returns:
        [], from 0 to 1.

    >>> print(f"{mixup_share(jax.random.key(0), 1e6):.2f}")
    0.50
    """
    u, v = jax.random.uniform(key, (2,))
    ratio = jnp.sqrt(jnp.expm1(-jnp.log1p(-u) / alpha)) * jnp.cos(2 * jnp.pi * v)
    return (1 + jnp.sin(jnp.arctan(ratio))) / 2
