"""The obvious JAX code: Flax's own convolution and pool, and one jitted step under `vmap`."""

from functools import partial
from typing import Any

import jax
import optax
from jax import Array

from benchmarks.flax_network import Plain
from benchmarks.peers.contenders import Contender, Task
from benchmarks.workload import CLASSES, NETWORKS, ROWS


def trainer(task: Task) -> Contender:
    """Batch norm's running averages are computed and dropped."""
    name, models, steps, batch_size, *_ = task
    model, optimizer, key = Plain(name), optax.adamw(1e-3), jax.random.key(0)
    images = jax.random.normal(key, (ROWS, *NETWORKS[name].shape))
    labels = jax.random.randint(key, (ROWS,), 0, CLASSES)

    def init(key: Array) -> tuple[Any, Any, Array]:
        params = model.init(key, images[:1], train=False)["params"]
        return params, optimizer.init(params), key

    @partial(jax.jit, donate_argnums=2)
    @partial(jax.vmap, in_axes=(None, None, 0))
    def step(images: Array, labels: Array, state: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
        params, moments, key = state
        key, row_key, dropout_key = jax.random.split(key, 3)
        rows = jax.random.randint(row_key, (batch_size,), 0, ROWS)

        def loss(params: Any) -> Array:
            logits, _ = model.apply(
                {"params": params}, images[rows], train=True, rngs=dropout_key, mutable=True
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean()

        updates, moments = optimizer.update(jax.grad(loss)(params), moments, params)
        return optax.apply_updates(params, updates), moments, key

    state = step(images, labels, jax.jit(jax.vmap(init))(jax.random.split(key, models)))

    def train() -> Any:
        nonlocal state
        for _ in range(steps):
            state = step(images, labels, state)
        return jax.block_until_ready(state)

    return Contender(train, sum(leaf[0].size for leaf in jax.tree.leaves(state[0])))
