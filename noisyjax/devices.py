"""The devices that a job uses, and putting arrays on all of them."""

import contextlib
import math
import os
import platform
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from noisyjax.version import __version__

_ALIGNMENT = 64  # JAX's CPU devices share a NumPy buffer so aligned, and copy any other.


def local_devices() -> list[Any]:
    """Returns this process's devices. It first asks JAX for a CPU device for each core.

    JAX grants that only before its first operation, and a number that the user has set is kept.
    """
    is_set_by_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    is_set_in_config = jax.config.values["jax_num_cpu_devices"] >= 0
    if not is_set_by_flag and not is_set_in_config:
        with contextlib.suppress(RuntimeError):  # JAX has already started.
            jax.config.update("jax_num_cpu_devices", count_cores())
    return jax.local_devices()


def count_threads() -> int:
    """Returns how many waves may train at once, each in a thread.

    That is JAX's number of CPU devices, which the user may choose. If it is unset, each core
    gets one wave.
    """
    device_count = jax.config.values["jax_num_cpu_devices"]
    return device_count if device_count > 0 else count_cores()


def count_cores() -> int:
    """Returns how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):  # On Linux, a job may be confined to some cores.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def environment() -> dict[str, str]:
    """Returns the versions and the kind of device, which are stored with each result."""
    facts = {"noisyjax": __version__, "python": platform.python_version()}
    for library in ("jax", "jaxlib", "flax", "optax", "numpy"):
        facts[library] = version(library)
    facts["device"] = local_devices()[0].device_kind
    return facts


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns an empty array whose address lets CPU devices share it."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT  # The distance to the next aligned address.
    return memory[start : start + size].view(dtype).reshape(shape)


def shareable(array: np.ndarray) -> np.ndarray:
    """Returns the array or, if CPU devices could not share its memory, a copy that they can."""
    if np.ndim(array) == 0:
        return array
    is_aligned = array.ctypes.data % _ALIGNMENT == 0  # `ctypes.data` is its address.
    if array.flags.c_contiguous and is_aligned:
        return array
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def replicate(mesh: Mesh, tree: Any) -> Any:
    """Puts arrays on every device of the mesh. CPU devices share one copy."""
    if is_cpu(mesh.devices.flat[0]):
        tree = jax.tree.map(shareable, tree)
    return put(mesh, tree, PartitionSpec())


def put(mesh: Mesh, tree: Any, spec: PartitionSpec) -> Any:
    """Puts arrays on the mesh, split as `spec` says. On a single device they are plain arrays."""
    if mesh.size == 1:
        return jax.device_put(tree, mesh.devices.item())
    return jax.device_put(tree, NamedSharding(mesh, spec))


def is_cpu(device: Any) -> bool:
    """Returns whether the device is a core of the host, and not an accelerator."""
    return device.platform == "cpu"


def is_gpu(device: Any) -> bool:
    """Returns whether the device is a GPU, and neither a core of the host nor a TPU."""
    return device.platform == "gpu"
