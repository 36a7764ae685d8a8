"""From a function of one run to that of a wave: `vmap` within a device, `shard_map` across them."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from noisyjax.devices import is_cpu
from noisyjax.models.network import Network
from noisyjax.training import step as one
from noisyjax.training.engine.lowered import kept_jit, with_kept_trace
from noisyjax.training.engine.sizing import RUNS
from noisyjax.training.step import Lane, Plan

BY_RUN = PartitionSpec(RUNS)


@functools.lru_cache(maxsize=64)
def batched(
    function: Callable[..., Any], static: tuple[Hashable, ...], mesh: Mesh, shared: int
) -> Callable[..., Any]:
    """Compiles `function(*static, *arrays)`, written for one run, for a wave.

    All runs see the same first `shared` arrays. The rest, and the results, lead with a run axis.
    """
    on_device = _over_runs(functools.partial(function, *static), shared)
    return jax.jit(_over_devices(on_device, function.__name__, mesh, shared))


@functools.lru_cache(maxsize=64)
def batched_weights(network: Network, built_in: str | None, mesh: Mesh) -> Callable[..., Any]:
    """`step.init_variables` for a wave. `built_in` tells a network of ours from all others."""
    on_device = _over_runs(functools.partial(one.init_variables, network), 1)
    wave = _over_devices(on_device, "init_variables", mesh, 1)
    return kept_jit(wave, f"weights {built_in} {mesh.size}") if built_in else jax.jit(wave)


@functools.lru_cache(maxsize=64)
def batched_training(plan: Plan, mesh: Mesh, alike: int, whole: bool) -> Callable[..., Any]:
    """`step.train` for a wave in which each block of so many `alike` lanes has the same batches.

    A block reads and augments its batch once, and its first layers become one wide product.
    """
    train = functools.partial(one.train, plan, whole)

    def block(inputs: Any, span: Any, lanes: Lane, states: Any, indices: Any) -> Any:
        seed, first = lanes.seed[0], jax.tree.map(lambda leaf: leaf[0], indices)
        each = jax.vmap(
            lambda lane, state: train(inputs, span, lane._replace(seed=seed), state, first)
        )
        return each(lanes, states)

    def in_blocks(inputs: Any, span: Any, *own: Any) -> Any:
        own = jax.tree.map(
            lambda leaf: leaf.reshape(len(leaf) // alike, alike, *leaf.shape[1:]), own
        )
        found = _over_runs(block, 2)(inputs, span, *own)
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), found)

    on_device = in_blocks if alike > 1 else _over_runs(train, 2)
    wave = _over_devices(on_device, "train", mesh, 2)
    own_code = callable(plan.training.augment) or not isinstance(plan.training.optimizer, str)
    if plan.built_in_model and plan.method.built_in and not own_code:
        # A user's code would have to be traced to tell whether it has changed.
        signature = repr((plan, mesh.size, alike, whole))
        report = one.Report(0, 0, 0)
        wave = with_kept_trace(
            wave, signature, like=lambda inputs, span, lanes, states, indices: (states, report)
        )
    return jax.jit(wave)  # The state is not donated: a span in which a run diverges is replayed.


def lanes_alike(lanes: Sequence[Lane], mesh: Mesh) -> int:
    """The most lanes that, block after block on every device, share their seed and their rows."""
    if is_cpu(mesh.devices.flat[0]):  # There a run must round alike in any grid.
        return 1
    changes = [
        place
        for place, (a, b) in enumerate(itertools.pairwise(lanes), 1)
        if a.seed != b.seed or not np.array_equal(a.rows, b.rows)
    ]
    return math.gcd(len(lanes) // mesh.size, *changes)


def _over_runs(function: Callable[..., Any], shared: int) -> Callable[..., Any]:
    def call(*arrays: Any) -> Any:
        with_shared, own = functools.partial(function, *arrays[:shared]), arrays[shared:]
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(with_shared)(*own)
        # `vmap` would take longer to trace, and would turn each update of a slice into a scatter.
        found = with_shared(*jax.tree.map(lambda leaf: leaf[0], own))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], found)

    return call


def _over_devices(
    function: Callable[..., Any], name: str, mesh: Mesh, shared: int
) -> Callable[..., Any]:
    def wave(*arrays: Any) -> Any:
        specs = (PartitionSpec(),) * shared + (BY_RUN,) * (len(arrays) - shared)
        # check_vma would refuse loops whose carry starts as a constant. Runs never communicate.
        return jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=BY_RUN, check_vma=False
        )(*arrays)

    wave.__name__ = name  # For profiles and compilation logs.
    return wave
