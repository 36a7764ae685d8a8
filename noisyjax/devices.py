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


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that CPU devices can share."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def replicate(mesh: Mesh, tree: Any) -> Any:
    """Puts arrays on every device of the mesh. CPU devices share one copy."""

    def shareable(array: np.ndarray) -> np.ndarray:
        if not is_cpu(mesh.devices.flat[0]) or np.ndim(array) == 0:
            return array
        if array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0:
            return array
        copy = aligned(array.shape, array.dtype)
        copy[...] = array
        return copy

    return jax.device_put(jax.tree.map(shareable, tree), NamedSharding(mesh, PartitionSpec()))


def is_cpu(device: Any) -> bool:
    """Whether it is a core of the host."""
    return device.platform == "cpu"
