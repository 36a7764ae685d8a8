"""Which devices a job uses, and how many runs each takes at a time."""

import contextlib
import functools
import math
import os
import platform
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from noisyjax.core.run import MAX_REFIT_CELLS, Network, Plan, Variables
from noisyjax.errors import InputError
from noisyjax.memory import available_bytes
from noisyjax.version import __version__

RUNS = "runs"  # The mesh's one axis.
_MAX_WIDTH = 64  # On an accelerator. It bounds the work that an interruption can lose.
_ALIGNMENT = 64  # JAX's CPU devices share a NumPy buffer so aligned, and copy any other.


def local_devices() -> list[Any]:
    """All local devices. A CPU gets one per core, unless JAX is already started or configured."""
    configured = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not configured and jax.config.values["jax_num_cpu_devices"] < 0:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cores or 1)
    return jax.local_devices()


def environment() -> dict[str, str]:
    """The versions and the device, for the record."""
    libraries = {name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    ours = {"noisyjax": __version__, "python": platform.python_version()}
    return ours | libraries | {"device": local_devices()[0].device_kind}


def choose_mesh(runs: int, run_bytes: int, width: int | None) -> Mesh:
    """As many devices as the runs can fill, and as the memory that CPU devices share can hold."""
    devices = local_devices()
    fits = _free_bytes(devices[0]) // (run_bytes * (width or 1))
    if fits == 0:
        remedy = "Lower wave_width." if width else "Lower batch_size or image_size."
        raise InputError(
            f"A wave of width {width or 1} needs about {run_bytes * (width or 1) / 2**30:.1f} GiB, "
            f"but only {_free_bytes(devices[0]) / 2**30:.1f} GiB are free. {remedy}"
        )
    # At least two, since XLA's program for one device rounds differently from that for several.
    wanted = max(math.ceil(runs / (width or 1)), 2)
    count = min(wanted, fits if _is_cpu(devices[0]) else len(devices))
    return Mesh(np.array(devices[:count]), (RUNS,))


def choose_width(mesh: Mesh, runs: int, run_bytes: int) -> int:
    """Runs per device in each wave of a group.

    A core is kept busy by one run, and more would only crowd its cache. An accelerator takes as
    many as fit, evened out so that the last wave holds little padding.
    """
    device = mesh.devices.flat[0]
    if _is_cpu(device):
        return 1
    each = math.ceil(runs / mesh.size)
    most = max(min(_free_bytes(device) // run_bytes, _MAX_WIDTH), 1)
    return math.ceil(each / math.ceil(each / most))


def run_bytes(plan: Plan, shape: tuple[int, ...]) -> int:
    """A generous estimate of the memory that one run takes while it trains."""
    setting = plan.setting
    weights, activations = _network_bytes(plan.network, (setting.batch_size, *shape))
    probabilities = 4 * min(setting.rows * setting.classes, MAX_REFIT_CELLS)
    return 6 * weights + 6 * activations + 4 * probabilities + 64 * setting.classes**2


def holds(mesh: Mesh, size: int) -> bool:
    """Whether so many bytes that are on disk had better be copied to each accelerator."""
    device = mesh.devices.flat[0]
    room = min(_free_bytes(device), available_bytes())
    return not _is_cpu(device) and size < room // 2


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that CPU devices can share."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def replicate(mesh: Mesh, tree: Any) -> Any:
    """Puts arrays on every device of the mesh. CPU devices share one copy."""

    def shareable(array: np.ndarray) -> np.ndarray:
        if not _is_cpu(mesh.devices.flat[0]) or np.ndim(array) == 0:
            return array
        if array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0:
            return array
        copy = aligned(array.shape, array.dtype)
        copy[...] = array
        return copy

    return jax.device_put(jax.tree.map(shareable, tree), NamedSharding(mesh, PartitionSpec()))


def _is_cpu(device: Any) -> bool:
    return device.platform == "cpu"


def _free_bytes(device: Any) -> int:
    stats = None if _is_cpu(device) else device.memory_stats()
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
