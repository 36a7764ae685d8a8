"""From a function of one run to that of a wave: `vmap` within a device, `shard_map` across them.

A batched function takes some arrays that all runs share, and then arrays that lead with a run
axis. Its results lead with a run axis too.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from noisyjax.compiling import jit_for, jit_without_search, repays_search
from noisyjax.core.inputs import Inputs
from noisyjax.devices import is_cpu
from noisyjax.models.network import Network
from noisyjax.training.engine import chunks
from noisyjax.training.engine.lowered import Cache, cached_jit, with_cached_trace
from noisyjax.training.engine.sizing import RUNS
from noisyjax.training.plan import BatchIndices, Lane, Plan, State
from noisyjax.training.step import init_variables

BY_RUN = PartitionSpec(RUNS)
_ON_EVERY_DEVICE = PartitionSpec()


@functools.lru_cache(maxsize=64)
def batched(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    mesh: Mesh,
    shared: int,
    with_search: bool = False,
) -> Callable[..., Any]:
    """Compiles `function(*static, *arrays)` for a wave. Its runs share the first `shared` arrays.

    The other arrays lead with a run axis. `with_search` is as for `jit_for`.
    """
    on_one_device = _over_runs(functools.partial(function, *static), shared)
    program = _over_devices(on_one_device, function.__name__, mesh, shared)
    return jit_for(mesh, program, with_search=with_search)


@functools.lru_cache(maxsize=64)
def batched_weights(
    network: Network, built_in_name: str | None, mesh: Mesh, cache: Cache | None
) -> Callable[..., Any]:
    """Compiles `init_variables` for a wave. Only a built-in network has a name to cache it by."""
    on_one_device = _over_runs(functools.partial(init_variables, network), shared=1)
    program = _over_devices(on_one_device, "init_variables", mesh, shared=1)
    if built_in_name is None or cache is None:
        return jit_without_search(program)
    return cached_jit(program, cache, f"weights {built_in_name} {mesh.size}")


@functools.lru_cache(maxsize=64)
def batched_training(
    plan: Plan, mesh: Mesh, block_size: int, fixed_length: bool, cache: Cache | None = None
) -> Callable[..., Any]:
    """Compiles `chunks.train` for a wave. Blocks of `block_size` lanes share their batches.

    The program takes `(inputs, first_step, end_steps, lanes, states, indices)`. All runs share the
    first two. `end_steps` [R] has the step at which each lane may stop. A device trains until the
    latest end among its lanes, so a device that holds only padding can rest.
    """
    train = functools.partial(chunks.train, plan, fixed_length=fixed_length)
    if block_size > 1:
        train_lanes = _over_blocks(train, block_size)
    else:
        train_lanes = _over_runs(train, shared=2)

    def on_one_device(inputs: Inputs, first_step: Any, end_steps: Any, *by_run: Any) -> Any:
        steps = (first_step, end_steps.max())
        return train_lanes(inputs, steps, *by_run)

    program = _over_devices(on_one_device, "train", mesh, shared=2)

    # The trace of a user's code is not cached, as only tracing it would show that it has changed.
    if cache is not None and not _has_user_code(plan):
        signature = repr((plan, mesh.size, block_size, fixed_length))
        program = with_cached_trace(program, cache, signature, results_like=_training_results)
    # The state is not donated, since a chunk that diverges is replayed.
    return jit_for(mesh, program, with_search=repays_search(mesh, plan.sizes.steps))


def _has_user_code(plan: Plan) -> bool:
    return (
        plan.built_in_model is None
        or not plan.method.built_in
        or callable(plan.training.augment)
        or not isinstance(plan.training.optimizer, str)
    )


def _training_results(
    inputs: Inputs, first_step: Any, end_steps: Any, lanes: Lane, states: State, indices: Any
) -> tuple[State, chunks.Report]:
    """Returns a tree with the structure of the results of `chunks.train`."""
    return states, chunks.Report(loss=0, weights_finite=0, state_finite=0)


def lanes_per_block(lanes: Sequence[Lane], mesh: Mesh) -> int:
    """Returns the size of the largest equal blocks of lanes that share their seed and their rows.

    No block spans two devices.
    """
    # Blocks change the rounding, and on a CPU a run's result must not depend on its neighbours.
    if is_cpu(mesh.devices.flat[0]):
        return 1
    block_size = len(lanes) // mesh.size
    for place in range(1, len(lanes)):
        lane = lanes[place]
        previous = lanes[place - 1]
        has_same_batches = lane.seed == previous.seed and np.array_equal(lane.rows, previous.rows)
        if not has_same_batches:
            # A new block must begin here, so the size of the blocks must divide `place`.
            block_size = math.gcd(block_size, place)
    return block_size


def _over_runs(function: Callable[..., Any], shared: int) -> Callable[..., Any]:
    """Maps the function over the leading axis of all arguments but the first `shared`."""

    def mapped(*arguments: Any) -> Any:
        of_one_run = functools.partial(function, *arguments[:shared])
        by_run = arguments[shared:]
        any_leaf = jax.tree.leaves(by_run)[0]
        runs = len(any_leaf)
        if runs > 1:
            return jax.vmap(of_one_run)(*by_run)
        # For a single run, drop the run axis and put it back afterwards. `vmap` would take longer
        # to trace, and would turn each update of a slice into a scatter.
        without_run_axis = jax.tree.map(lambda leaf: leaf[0], by_run)
        results = of_one_run(*without_run_axis)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], results)

    return mapped


def _over_blocks(train: Callable[..., Any], block_size: int) -> Callable[..., Any]:
    """Maps training over runs, where the runs of a block share one seed and one set of batches.

    A block reads and augments its batch once, and its first layers become one wide product.
    """

    def train_block(
        inputs: Inputs, steps: Any, lanes: Lane, states: State, indices: BatchIndices
    ) -> Any:
        seed = lanes.seed[0]
        shared_indices = jax.tree.map(lambda leaf: leaf[0], indices)

        def train_lane(lane: Lane, state: State) -> Any:
            # The lane's own seed is equal, but `vmap` would draw from it anew for every lane.
            with_shared_seed = lane._replace(seed=seed)
            return train(inputs, steps, with_shared_seed, state, shared_indices)

        return jax.vmap(train_lane)(lanes, states)

    def split_into_blocks(leaf: Any) -> Any:
        return leaf.reshape(len(leaf) // block_size, block_size, *leaf.shape[1:])

    def train_blocks(inputs: Inputs, steps: Any, *by_run: Any) -> Any:
        by_block = jax.tree.map(split_into_blocks, by_run)
        results = _over_runs(train_block, shared=2)(inputs, steps, *by_block)
        # Merge the first two axes, [blocks, block_size], into one of runs again.
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), results)

    return train_blocks


def _over_devices(
    function: Callable[..., Any], name: str, mesh: Mesh, shared: int
) -> Callable[..., Any]:
    """Gives each device the first `shared` arguments whole, and its runs' part of the others."""

    def sharded(*arguments: Any) -> Any:
        if mesh.size == 1:
            return function(*arguments)
        unshared = len(arguments) - shared
        in_specs = (_ON_EVERY_DEVICE,) * shared + (BY_RUN,) * unshared
        # `check_vma` would refuse loops whose carry starts as a constant. That check guards the
        # communication between devices, and runs have none.
        on_all_devices = jax.shard_map(
            function, mesh=mesh, in_specs=in_specs, out_specs=BY_RUN, check_vma=False
        )
        return on_all_devices(*arguments)

    sharded.__name__ = name  # For profiles and compilation logs.
    return sharded
