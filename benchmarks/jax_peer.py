"""The obvious JAX code: Flax's own convolution and pool, and one jitted step under `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import optax
from jax import Array

from benchmarks.workload import CLASSES, NETWORKS, ROWS, Layout


class _Obvious(nn.Module):
    layout: Layout

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for features in self.layout.channels:
            x = nn.max_pool(nn.relu(nn.Conv(features, (5, 5))(x)), (2, 2), (2, 2))
        x = x.reshape(len(x), -1)
        for features in self.layout.hidden:
            x = nn.Dropout(self.layout.dropout, deterministic=False)(nn.relu(nn.Dense(features)(x)))
        return nn.Dense(CLASSES)(x)


def trainer(name: str, batch_size: int, models: int, steps: int) -> tuple[Callable[[], Any], int]:
    """A function that trains all models for so many steps, and one model's parameter count."""
    model, optimizer, key = _Obvious(NETWORKS[name]), optax.adamw(1e-3), jax.random.key(0)
    images = jax.random.normal(key, (ROWS, *model.layout.shape))
    labels = jax.random.randint(key, (ROWS,), 0, CLASSES)

    def init(key: Array) -> tuple[Any, Any, Array]:
        params = model.init(key, images[:1])
        return params, optimizer.init(params), key

    @partial(jax.jit, donate_argnums=2)
    @partial(jax.vmap, in_axes=(None, None, 0))
    def step(images: Array, labels: Array, state: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
        params, moments, key = state
        key, row_key, dropout_key = jax.random.split(key, 3)
        rows = jax.random.randint(row_key, (batch_size,), 0, ROWS)

        def loss(params: Any) -> Array:
            logits = model.apply(params, images[rows], rngs={"dropout": dropout_key})
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean()

        updates, moments = optimizer.update(jax.grad(loss)(params), moments, params)
        return optax.apply_updates(params, updates), moments, key

    state = step(images, labels, jax.jit(jax.vmap(init))(jax.random.split(key, models)))

    def train() -> Any:
        nonlocal state
        for _ in range(steps):
            state = step(images, labels, state)
        return jax.block_until_ready(state)

    return train, sum(leaf[0].size for leaf in jax.tree.leaves(state[0]))
