"""From a built-in name or a user's Flax module, Linen or NNX, to a checked `Network`.

`shape` is always that of one row of inputs.
"""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.errors import InputError, check_choice
from noisyjax.models.linen import LinenNetwork, bound_variables
from noisyjax.models.lookups import Lookups, TakesIntegers, find_lookups
from noisyjax.models.network import Network, Variables, variable_shapes
from noisyjax.models.networks.architectures import ARCHITECTURES
from noisyjax.models.squashing import EndsInSoftmax, OutputKind, kind_of_output

Model = str | Callable[..., Any]  # A name, a Linen or NNX module, or a function that builds one.

_EXAMPLE_ROWS = 2  # A module is tried on a batch of so many.
_CLASS_COUNT_FIELDS = ("classes", "num_classes", "n_classes")
# Flax's errors have these words if a module was not told whether it is training.
_MODE_ERROR = re.compile("PRNG|deterministic|use_running_average|immutable")


def as_network(
    model: Model, shape: tuple[int, ...], classes: int, to_train: bool = False
) -> Network:
    """Returns a built-in or a user's model as a network that gives logits.

    Args:
        model: The name of a built-in network, or the user's module.
        shape: The shape of one row.
        classes: The number of logits that it must give for a row.
        to_train: Whether it is to be trained, which a module that ends in a sigmoid cannot be.

    Raises:
        InputError: If it fails on such rows, or returns something else.
    """
    if isinstance(model, str):
        check_choice("model", model, ARCHITECTURES)
        if needs_pixels(model) and len(shape) != 3:
            raise InputError(
                f"{model} needs images, but each row has shape {shape}. Use the model mlp."
            )
        return _built_in_network(model, classes)

    network = _checked_user_network(model, shape, classes)
    takes_ids = find_lookups(network, shape) is not None
    softmax_modes = []  # The values of `train` under which it returns probabilities.
    for train in (True, False):
        output = _output_kind(network, shape, train, takes_ids)
        if output == "softmax":
            softmax_modes.append(train)
        elif output == "sigmoid" and to_train:
            raise InputError(
                f"The model {_name_of(model)} returns values from 0 to 1, as a final sigmoid does, "
                "and they are no distribution over the classes. Return the logits instead."
            )
    if softmax_modes:
        return EndsInSoftmax(network, tuple(softmax_modes))
    return network


def needs_pixels(model: object) -> bool:
    """Returns whether it names a built-in CNN, which cannot read embeddings."""
    return isinstance(model, str) and model in ARCHITECTURES and ARCHITECTURES[model].needs_images


def lookups_of(model: Model, shape: tuple[int, ...], classes: int) -> Lookups | None:
    """Returns how the model looks up its inputs as ids.

    It is None for a model that reads them as numbers, and for one that fails on such rows.
    """
    if isinstance(model, str):
        return None
    network = _user_network(model, classes)
    try:
        network, _ = _on_accepted_input_type(network, shape)
    except Exception:  # The user's code may raise anything, and `as_network` reports it.
        return None
    return find_lookups(network, shape)


def module_hash(network: Network, shape: tuple[int, ...]) -> str:
    """Returns a name for a user's module, which changes with its code and any starting weights."""
    program = _trace_init_and_apply(network, shape).lower().as_text()
    return f"own module {_digest(program)}"


def module_code(model: Model, network: Network, shape: tuple[int, ...]) -> dict[str, str]:
    """Returns `{library versions: hash of the module's code}`, to be kept with a saved model.

    The hash leaves out the weights. Only hashes under equal versions can be compared. A built-in
    model gets an empty dictionary.
    """
    if isinstance(model, str):
        return {}
    key, x = _example_inputs(shape)
    variables = variable_shapes(network, x)
    # The function's name is part of the hashed text, so this must stay a lambda.
    apply = jax.jit(lambda *args: network.apply(*args))  # noqa: PLW0108
    program = apply.lower(variables, x, key).as_text()
    return {f"jax {jax.__version__}, flax {flax.__version__}, apply": _digest(program)}


@functools.cache
def _built_in_network(name: str, classes: int) -> LinenNetwork:
    """Returns the same object each time, so that later sweeps reuse the compiled programs."""
    return LinenNetwork(ARCHITECTURES[name].build(classes))


def _checked_user_network(
    model: Callable[..., Any], shape: tuple[int, ...], classes: int
) -> Network:
    """Returns the user's model as a network, having tried it on a batch of this shape."""
    network = _user_network(model, classes)
    try:
        network, output_shape = _on_accepted_input_type(network, shape)
    except Exception as error:  # The user's code may raise anything.
        batch_shape = (_EXAMPLE_ROWS, *shape)
        message = f"The model {_name_of(model)} fails on a batch of shape {batch_shape}: {error}"
        if _MODE_ERROR.search(str(error)):
            message += " Let __call__ take an argument named train, which is then set."
        raise InputError(message) from error
    expected_shape = (_EXAMPLE_ROWS, classes)
    if output_shape != expected_shape:
        raise InputError(
            f"The model {_name_of(model)} must return logits of shape {expected_shape} for a batch "
            f"of {_EXAMPLE_ROWS} rows and {classes} classes, but returned {output_shape}."
        )
    return network


def _user_network(model: Callable[..., Any], classes: int) -> Network:
    """Wraps a Linen module or class, an NNX module, or a function that builds an NNX module."""
    if isinstance(model, type) and issubclass(model, nn.Module):
        model = _build_linen_module(model, classes)
    if isinstance(model, nn.Module):
        return LinenNetwork(model, bound_variables(model))
    from noisyjax.models.nnx import nnx_network  # It imports flax.nnx, which is slow.

    return nnx_network(model)


def _build_linen_module(cls: type[nn.Module], classes: int) -> nn.Module:
    """Returns an instance of the class, told the number of classes if it has a field for that."""
    parameters = inspect.signature(cls).parameters
    keywords: dict[str, Any] = {name: classes for name in _CLASS_COUNT_FIELDS if name in parameters}
    try:
        return cls(**keywords)
    except TypeError as error:
        raise InputError(
            f"Cannot build {cls.__name__}: {error}. Give its fields defaults."
        ) from error


def _on_accepted_input_type(
    network: Network, shape: tuple[int, ...]
) -> tuple[Network, tuple[int, ...]]:
    """Returns the network and its output's shape. If it refuses floats, it is given integers.

    If it fails on both, the error on floats is raised, unless that error merely asks for integers.
    """
    try:
        return network, _output_shape(network, shape)
    except Exception as error:  # The user's code may raise anything.
        error_on_floats = error
    on_integers = TakesIntegers(network)
    try:
        return on_integers, _output_shape(on_integers, shape)
    except Exception:
        wants_integers = "integer" in str(error_on_floats)
        if wants_integers:
            raise  # The error on integers names the real fault.
    raise error_on_floats


def _output_shape(network: Network, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape of the output for the example batch. Both modes are tried."""
    logits, _ = _trace_init_and_apply(network, shape).out_info
    _, x = _example_inputs(shape)
    # This is only to raise any error of inference mode.
    jax.eval_shape(network.apply, variable_shapes(network, x), x, None)
    return logits.shape


def _output_kind(
    network: Network, shape: tuple[int, ...], train: bool, takes_ids: bool
) -> OutputKind:
    """Returns whether the network gives logits or probabilities in this mode."""
    key, example = _example_inputs(shape)

    def forward(params: Any, buffers: Any, x: Array) -> Array:
        # `kind_of_output` passes small random numbers. As ids, most would be 0, which is padding.
        if takes_ids:
            x = jnp.ones_like(x)
        output, _ = network.apply(Variables(params, buffers), x, key if train else None)
        return output

    variables = variable_shapes(network, example)
    return kind_of_output(forward, variables.params, variables.buffers, example)


def _trace_init_and_apply(network: Network, shape: tuple[int, ...]) -> jax.stages.Traced:
    """Traces a new network's first pass in training mode."""

    # This function's name is part of the text that `module_hash` hashes, so it must not change.
    def forward(key: Array, x: Array) -> tuple[Array, Any]:
        return network.apply(network.init(key, x), x, key)

    key, x = _example_inputs(shape)
    return jax.jit(forward).trace(key, x)


def _example_inputs(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Returns a key and a batch of zeros."""
    return jax.random.key(0), jnp.zeros((_EXAMPLE_ROWS, *shape))


def _name_of(model: Model) -> str:
    return getattr(model, "__name__", type(model).__name__)


def _digest(program: str) -> str:
    return hashlib.sha256(program.encode()).hexdigest()[:16]
