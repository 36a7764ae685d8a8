"""The options with which XLA compiles our programs, and what counts as a long run.

For a GPU, XLA has the Triton compiler write many versions of each matrix product and layer norm,
and times them all. That search makes a training step up to a quarter shorter, but adds several
seconds to each program's compilation. Only a long run repays it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh

from noisyjax.devices import is_cpu, is_gpu, local_devices

_LONG_RUN_STEPS = 10_000
_WITHOUT_SEARCH = {
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_experimental_enable_fusion_autotuner": False,
    "xla_disable_hlo_passes": "triton-softmax-rewriter",
}
# XLA's loops otherwise use at most 256 bits. A CPU that has no wider vectors is not affected.
_WITH_WIDEST_VECTORS = {"xla_cpu_prefer_vector_width": 512}


def is_long_run(steps: int) -> bool:
    """Returns whether an accelerator should compile for fast steps, and not for a quick start."""
    return steps >= _LONG_RUN_STEPS


def repays_search(mesh: Mesh, steps: int) -> bool:
    """Returns whether runs of so many steps repay the search, on these devices."""
    return is_gpu(mesh.devices.flat[0]) and is_long_run(steps)


def jit_for(mesh: Mesh, function: Callable[..., Any], *, with_search: bool = False) -> Any:
    """Returns `jax.jit(function)` for these devices. A GPU searches only if it is asked to.

    JAX allows a compiler's options only in the outermost `jit`, so call the result in no other.
    """
    device = mesh.devices.flat[0]
    if is_cpu(device):
        return jax.jit(function, compiler_options=_WITH_WIDEST_VECTORS)
    if is_gpu(device) and not with_search:
        return jax.jit(function, compiler_options=_WITHOUT_SEARCH)
    return jax.jit(function)


def jit_without_search(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `jax.jit(function)` for a program that runs too seldom to repay a GPU's search.

    It looks at the devices only when it is first called, so it can decorate a module's function.
    As with `jit_for`, call the result in no other `jit`.
    """

    @functools.cache
    def jitted() -> Any:
        if is_gpu(local_devices()[0]):
            return jax.jit(function, compiler_options=_WITHOUT_SEARCH)
        return jax.jit(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return jitted()(*arguments)

    return call
