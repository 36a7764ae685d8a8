"""How many devices a job uses, how many runs each takes at a time, and how long a chunk is."""

import functools
import math
import re
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from noisyjax.compiling import is_long_run
from noisyjax.devices import count_threads, is_cpu, is_gpu, local_devices
from noisyjax.errors import InputError
from noisyjax.memory import available_bytes
from noisyjax.models.network import Network
from noisyjax.training.engine.convolutions import has_large_convolutions
from noisyjax.training.footprint import tree_bytes
from noisyjax.training.plan import Plan

RUNS = "runs"  # The name of the mesh's one axis.
MAX_REFIT_CELLS = 2**26  # Bounds the rows times classes of the probabilities that refit Q.
_MAX_WIDTH = 64  # On an accelerator. It bounds the work that an interruption can lose.
_THREADS_PER_DEVICE = 32  # XLA runs no more programs at once on one CPU device.
_MAX_ACCELERATOR_THREADS = 4  # More would only wait for the GIL, which tracing holds.
_HEADROOM = 2  # Times the estimate, for the allocator's waste and the libraries' work space.

_ROWS_PER_CHUNK = 16_384
_BYTES_PER_CHUNK = 2**33  # A step of ResNet-18 takes a core seconds, so its chunk has only a few.

# What a step holds, as a share of what JAX keeps for its backward pass. A CPU convolves a few rows
# at a time, and an accelerator may hold the patches of a whole batch.
_HELD_ON_CPU = 0.6
_HELD_ON_ACCELERATOR = 2.0
_FLOAT_BYTES = 4
_COPIES_OF_LOGITS = 2
_COPIES_OF_Q = 8
_COPIES_IN_RANDAUGMENT = 8


def choose_devices(groups: Mapping[Plan, Sized], width: int | None) -> list[Mesh]:
    """Returns a mesh for each thread that is to train waves. Refuses a wave that cannot fit.

    On accelerators all threads share one mesh, of as many devices as the largest group can fill. A
    CPU has a thread for each core, as far as there are waves and memory for them.
    """
    devices = local_devices()
    runs_per_device = 1 if width is None else width
    most_bytes = max((run_bytes(plan) for plan in groups), default=1)
    fitting_waves = count_fitting_waves(devices[0], most_bytes, width)  # Raises if none fits.
    if not is_cpu(devices[0]):
        most_runs = max((len(runs) for runs in groups.values()), default=1)
        device_count = math.ceil(most_runs / runs_per_device)
        mesh = _mesh_of(devices[:device_count])
        return [mesh] * _count_accelerator_threads(mesh, groups, width)

    wave_count = sum(math.ceil(len(runs) / runs_per_device) for runs in groups.values())
    thread_count = min(count_threads(), fitting_waves, wave_count)
    meshes = []
    for thread in range(thread_count):
        # The threads fill one device after another, and the last device takes any that are left.
        device_number = min(thread // _THREADS_PER_DEVICE, len(devices) - 1)
        meshes.append(_mesh_of([devices[device_number]]))
    return meshes


def _count_accelerator_threads(mesh: Mesh, groups: Mapping[Plan, Sized], width: int | None) -> int:
    """Returns how many waves are under way at once, so that their programs compile side by side."""
    device = mesh.devices.flat[0]
    thread_count = min(len(groups), count_threads(), _MAX_ACCELERATOR_THREADS)
    for plan, runs in groups.items():
        own_width = width or choose_width(mesh, plan, len(runs))
        if _needs_devices_to_itself(plan, own_width):
            return 1
        fitting_waves = count_fitting_waves(device, run_bytes(plan), own_width)
        thread_count = min(thread_count, fitting_waves // 2)  # The data may take the other half.
    return max(thread_count, 1)


def may_rehearse_scoring(mesh: Mesh, plan: Plan, wave_size: int) -> bool:
    """Returns whether a second thread may compile a wave's scoring while its training compiles."""
    if is_cpu(mesh.devices.flat[0]) or count_threads() == 1:
        return False
    return not _needs_devices_to_itself(plan, width=wave_size // mesh.size)


def _needs_devices_to_itself(plan: Plan, width: int) -> bool:
    """Returns whether no other thread may use an accelerator beside a wave of this width.

    For a long run XLA times its kernels, which it does best on an idle device. And a wave of one
    run could not be halved, if other work took its memory.
    """
    return is_long_run(plan.sizes.steps) or width == 1


def count_fitting_waves(device: Any, bytes_per_run: int, width: int | None) -> int:
    """Returns how many waves fit in the device's free memory. Refuses them if none does."""
    runs_per_device = 1 if width is None else width
    needed = _HEADROOM * bytes_per_run * runs_per_device
    free = _free_bytes(device)
    if needed > free:
        advice = "Lower wave_width." if width else "Lower batch_size, image_size or train_size."
        raise InputError(
            f"A wave of width {runs_per_device} needs about {needed / 2**30:.1f} GiB, "
            f"but only {free / 2**30:.1f} GiB are free. {advice}"
        )
    return free // needed


def _mesh_of(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), (RUNS,))


def choose_width(mesh: Mesh, plan: Plan, runs: int) -> int:
    """Returns the runs per device in each wave of a group.

    A core is kept busy by one run, and so is a GPU if the run has large convolutions. Otherwise an
    accelerator takes as many as fit, evened out so that the last wave holds little padding.
    """
    device = mesh.devices.flat[0]
    if is_cpu(device) or (is_gpu(device) and has_large_convolutions(plan)):
        return 1
    runs_that_fit = _free_bytes(device) // (_HEADROOM * run_bytes(plan))
    widest = max(min(runs_that_fit, _MAX_WIDTH), 1)
    runs_per_device = math.ceil(runs / mesh.size)
    waves = math.ceil(runs_per_device / widest)
    return math.ceil(runs_per_device / waves)


def run_bytes(plan: Plan) -> int:
    """Estimates the memory that one run takes: its state before and after a step, and the step."""
    sizes = plan.sizes
    batch_shape = (sizes.batch_size, *plan.row_shape)
    weight_bytes, activation_bytes = _network_bytes(plan.member, batch_shape)
    held_share = _HELD_ON_CPU if jax.default_backend() == "cpu" else _HELD_ON_ACCELERATOR

    total = 2 * plan.state_bytes
    total += round(held_share * activation_bytes * plan.passes)
    total += plan.method.networks * weight_bytes  # The gradients.
    total += plan.method.networks * _COPIES_OF_LOGITS * _FLOAT_BYTES * _logits_between_steps(plan)
    if plan.method.overrides("transition_matrix"):
        total += _COPIES_OF_Q * _FLOAT_BYTES * sizes.classes**2
    are_images = len(plan.row_shape) == 3
    if are_images:  # Their strong views go through RandAugment.
        batch_bytes = _FLOAT_BYTES * math.prod(batch_shape)
        total += plan.strong_views * _COPIES_IN_RANDAUGMENT * batch_bytes
    return total


def _logits_between_steps(plan: Plan) -> int:
    """Returns the most logits of one network that the method is given between training steps."""
    all_logits = plan.sizes.rows * plan.sizes.classes
    if plan.method.overrides("after_epoch") or plan.method.overrides("metrics"):
        return all_logits
    if plan.method.overrides("refit"):
        return min(all_logits, MAX_REFIT_CELLS)
    return 0


@functools.lru_cache(maxsize=8)
def _network_bytes(network: Network, batch_shape: tuple[int, ...]) -> tuple[int, int]:
    """Returns the size of the weights, and of what a forward pass keeps for the backward pass."""

    def weights_and_backward_pass(key: Array, x: Array) -> tuple[Any, Any]:
        variables = network.init(key, x)

        def forward(params: Any) -> Array:
            logits, _ = network.apply(variables._replace(params=params), x, key)
            return logits

        # The backward pass is a tree of the arrays that it keeps.
        _, backward = jax.vjp(forward, variables.params)
        return variables.params, backward

    x = jax.ShapeDtypeStruct(batch_shape, jnp.float32)
    weights, backward = jax.eval_shape(weights_and_backward_pass, jax.random.key(0), x)
    return tree_bytes(weights), tree_bytes(backward)


def has_fixed_chunks(plan: Plan, mesh: Mesh) -> bool:
    """Returns whether the length of a chunk is compiled into the program, and is not data.

    A GPU then need not report to the host after each step. But the steps that are left before a
    pause need a second program, which only a long run repays.
    """
    return not is_cpu(mesh.devices.flat[0]) and is_long_run(plan.sizes.steps)


def steps_per_chunk(plan: Plan, mesh: Mesh) -> int:
    """Returns the steps between two returns to Python, which shows progress and obeys Ctrl-C."""
    sizes = plan.sizes
    steps_by_rows = max(_ROWS_PER_CHUNK // sizes.batch_size, 1)
    longest = min(steps_by_rows, sizes.steps)
    if is_cpu(mesh.devices.flat[0]):
        # A step's memory stands in for its time, so that a large network gets short chunks.
        steps_by_bytes = max(_BYTES_PER_CHUNK // run_bytes(plan), 1)
        return min(longest, steps_by_bytes)
    if not has_fixed_chunks(plan, mesh):
        return longest

    # Training pauses for each evaluation, and for a method's `after_epoch`. The steps that are left
    # before a pause are taken one by one. So the chunks should divide the steps between two pauses
    # as evenly as they can.
    between_pauses = sizes.steps // plan.training.evaluations
    if plan.method.overrides("after_epoch"):
        steps_per_epoch = sizes.rows // sizes.batch_size
        between_pauses = min(between_pauses, steps_per_epoch)
    between_pauses = max(between_pauses, 1)
    chunks = math.ceil(between_pauses / longest)
    return between_pauses // chunks


def must_stream(mesh: Mesh, size: int, is_on_disk: bool) -> bool:
    """Returns whether data of so many bytes is sent to the devices only as its rows are needed.

    CPU devices use the data where it lies. An accelerator gets a whole copy if that takes under
    half of its free memory. Data on disk must then also pass through the host's memory.
    """
    device = mesh.devices.flat[0]
    if is_cpu(device):
        return is_on_disk
    free = _free_bytes(device)
    if is_on_disk:
        free = min(free, available_bytes())
    return size >= free // 2


def _free_bytes(device: Any) -> int:
    statistics = None if is_cpu(device) else device.memory_stats()
    if not statistics:
        return available_bytes()
    return statistics["bytes_limit"] - statistics["bytes_in_use"]


def is_out_of_memory(error: Exception) -> bool:
    """Returns whether the error says that memory ran out, which XLA words in several ways."""
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, InputError):  # It is not from XLA, whatever words its message has.
        return False
    match = re.search(r"RESOURCE_EXHAUSTED|out[ _]of[ _]memory", str(error), re.IGNORECASE)
    return match is not None
