"""The size of a micro-batch. Smaller ones fit the cache, and larger ones repeat less work."""

import math
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr

from noisyjax.models.dataflow import find_equations, reached_from
from noisyjax.models.fast.dense import is_dense

# A micro-batch's dense layers should output about this many values. Smaller products are slow.
_TARGET_VALUES = 2**19
# The target rises to this many values for each weight that every micro-batch must read again.
_VALUES_PER_WEIGHT = 4
# The loss is computed on the whole batch for every micro-batch. With a matrix of classes by
# classes, that may take at most this share of the dense layers' multiplications.
_MOST_WORK_IN_LOSS = 0.1


def micro_batch_size(program: ClosedJaxpr, rows: int) -> int:
    """Returns the best divisor of `rows`, or `rows` itself if cutting the batch would not pay.

    `program` is a network's training pass, which takes its weights, the batch and a key.
    """
    products: list[Any] = list(find_equations("dot_general", program.eqns))
    dense_layers = [product for product in products if is_dense(product)]
    dense_work = sum(map(_dense_multiplications, dense_layers))
    convolutions = find_equations("conv_general_dilated", program.eqns)
    # The fast convolutions are slower on a few rows, and work within the cache anyway.
    is_mostly_dense = dense_work > sum(map(_convolution_multiplications, convolutions))
    has_attention = any(map(_has_batch_axes, products))
    if not (is_mostly_dense and has_attention):
        return rows

    dense_weights = sum(layer.invars[1].aval.size for layer in dense_layers)
    weights = max(dense_weights, _largest_copy_of_weights(program.jaxpr))
    values_per_row = sum(layer.outvars[0].aval.size for layer in dense_layers) / rows
    best_size = max(_TARGET_VALUES, _VALUES_PER_WEIGHT * weights) / values_per_row

    logits: Any = program.out_avals[0]
    work_in_loss = rows * logits.shape[1] ** 2
    most_parts = _MOST_WORK_IN_LOSS * dense_work / work_in_loss
    # With a single row, an axis of rows could not be told from one that is broadcast.
    smallest = max(2, math.ceil(rows / most_parts))
    divisors = [size for size in range(smallest, rows + 1) if rows % size == 0]
    return min(divisors, key=lambda size: abs(math.log(size / best_size)), default=rows)


def _largest_copy_of_weights(program: Jaxpr) -> int:
    """Returns the size of the largest array that is computed from the weights, without the batch.

    An embedding's table that is scaled, or rounded to bfloat16, is such an array.
    """
    *weights, batch, _ = program.invars
    copies = reached_from(program, weights) - set(weights) - reached_from(program, [batch])
    return max((var.aval.size for var in copies), default=0)


def _has_batch_axes(product: Any) -> bool:
    _, (batch_axes, _) = product.params["dimension_numbers"]
    return bool(batch_axes)


def _dense_multiplications(layer: Any) -> int:
    (summed_axes, _), _ = layer.params["dimension_numbers"]
    x, result = layer.invars[0].aval, layer.outvars[0].aval
    return result.size * math.prod(x.shape[axis] for axis in summed_axes)


def _convolution_multiplications(layer: Any) -> int:
    kernel, result = layer.invars[1].aval, layer.outvars[0].aval
    outputs_axis = layer.params["dimension_numbers"].rhs_spec[0]
    return result.size * kernel.size // kernel.shape[outputs_axis]
