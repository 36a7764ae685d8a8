"""How many devices a job uses, and how many runs each takes at a time."""

import functools
import math
import re
from collections.abc import Mapping, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from noisyjax.devices import is_cpu, local_devices
from noisyjax.errors import InputError
from noisyjax.memory import available_bytes
from noisyjax.models.network import Network, Variables
from noisyjax.training.step import Plan

RUNS = "runs"  # The mesh's one axis.
MAX_REFIT_CELLS = 2**26  # Bounds the rows x classes of probabilities that a refit of Q holds.
_MAX_WIDTH = 64  # On an accelerator. It bounds the work that an interruption can lose.
_CALL_ROWS = 16_384
# What a step holds, as a share of what JAX keeps for its backward pass. The fast layers convolve a
# few rows at a time, and XLA's own may hold the patches of a whole batch.
_KEPT_ON_CPU, _KEPT_ON_ACCELERATOR = 0.6, 2.0
_RANDAUGMENT_COPIES = 8
_HEADROOM = 2  # Times the estimate, for the allocator's waste and the libraries' work space.
_CALL_BYTES = 2**33  # A step of ResNet-18 takes a core seconds, and a call holds only a few.


def check_memory(groups: Mapping[Plan, Sized], shape: tuple[int, ...], width: int | None) -> Mesh:
    """The devices for these groups of runs. Refuses a wave that cannot fit."""
    largest = max((run_bytes(plan, shape) for plan in groups), default=1)
    return choose_mesh(max(map(len, groups.values()), default=1), largest, width)


def choose_mesh(runs: int, run_bytes: int, width: int | None) -> Mesh:
    """As many devices as the runs can fill, and as the memory that CPU devices share can hold."""
    devices = local_devices()
    fits = _free_bytes(devices[0]) // (needed := _HEADROOM * run_bytes * (width or 1))
    if fits == 0:
        remedy = "Lower wave_width." if width else "Lower batch_size, image_size or train_size."
        raise InputError(
            f"A wave of width {width or 1} needs about {needed / 2**30:.1f} GiB, "
            f"but only {_free_bytes(devices[0]) / 2**30:.1f} GiB are free. {remedy}"
        )
    # At least two, since XLA's program for one device rounds differently from that for several.
    wanted = max(math.ceil(runs / (width or 1)), 2)
    count = min(wanted, fits if is_cpu(devices[0]) else len(devices))
    return Mesh(np.array(devices[:count]), (RUNS,))


def choose_width(mesh: Mesh, runs: int, run_bytes: int) -> int:
    """Runs per device in each wave of a group.

    A core is kept busy by one run, and more would only crowd its cache. An accelerator takes as
    many as fit, evened out so that the last wave holds little padding.
    """
    device = mesh.devices.flat[0]
    if is_cpu(device):
        return 1
    each = math.ceil(runs / mesh.size)
    most = max(min(_free_bytes(device) // (_HEADROOM * run_bytes), _MAX_WIDTH), 1)
    return math.ceil(each / math.ceil(each / most))


def run_bytes(plan: Plan, shape: tuple[int, ...]) -> int:
    """An estimate of the memory that one run takes: its state before and after, and a step."""
    member = getattr(plan.network, "member", plan.network)
    weights, activations = _network_bytes(member, (plan.shape.batch_size, *shape))
    kept = _KEPT_ON_CPU if jax.default_backend() == "cpu" else _KEPT_ON_ACCELERATOR
    cells = min(plan.shape.rows * plan.shape.classes, MAX_REFIT_CELLS) * plan.method.overrides(
        "refit"
    )
    if plan.method.overrides("after_epoch") or plan.method.overrides("metrics"):
        cells = plan.shape.rows * plan.shape.classes
    each = weights + 8 * cells  # Gradients, and the logits that are worked on between steps.
    matrices = 32 * plan.shape.classes**2 * plan.method.overrides("transition_matrix")
    step = round(kept * activations * plan.passes) + plan.method.networks * each + matrices
    views = _RANDAUGMENT_COPIES * plan.strong_views * (len(shape) == 3) * 4 * math.prod(shape)
    return 2 * plan.state_bytes + step + views * plan.shape.batch_size


def steps_per_call(plan: Plan, shape: tuple[int, ...], mesh: Mesh) -> int:
    """Steps between two returns to Python, where progress is shown and Ctrl-C is obeyed."""
    steps = min(_CALL_ROWS // plan.shape.batch_size, plan.shape.steps)
    if is_cpu(mesh.devices.flat[0]):
        return max(min(steps, _CALL_BYTES // run_bytes(plan, shape)), 1)
    # An accelerator takes what is left before a stop in single steps, so little must be left.
    stretch = plan.shape.steps // plan.training.evaluations
    if plan.method.overrides("after_epoch"):
        stretch = min(stretch, plan.shape.rows // plan.shape.batch_size)
    return max(stretch // math.ceil(max(stretch, 1) / max(steps, 1)), 1)


def holds(mesh: Mesh, size: int) -> bool:
    """Whether so many bytes that are on disk had better be copied to each accelerator."""
    device = mesh.devices.flat[0]
    room = min(_free_bytes(device), available_bytes())
    return not is_cpu(device) and size < room // 2


def _free_bytes(device: Any) -> int:
    stats = None if is_cpu(device) else device.memory_stats()
    if not stats:
        return available_bytes()
    return stats["bytes_limit"] - stats["bytes_in_use"]


@functools.lru_cache(maxsize=8)
def _network_bytes(network: Network, batch: tuple[int, ...]) -> tuple[int, int]:
    """The size of the weights, and of what the forward pass keeps for the backward one."""

    def kept(key: Array, x: Array) -> tuple[Any, Any]:
        params, buffers = network.init(key, x)
        _, backward = jax.vjp(lambda p: network.apply(Variables(p, buffers), x, key)[0], params)
        return params, backward

    shapes = jax.eval_shape(kept, jax.random.key(0), jax.ShapeDtypeStruct(batch, jnp.float32))
    weights, activations = (
        sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(part)) for part in shapes
    )
    return weights, activations


def is_out_of_memory(error: Exception) -> bool:
    """XLA reports it under several types and status codes."""
    if isinstance(error, InputError):
        return False
    said = re.search(r"(?i)RESOURCE_EXHAUSTED|out[ _]of[ _]memory", str(error))
    return isinstance(error, MemoryError) or bool(said)
