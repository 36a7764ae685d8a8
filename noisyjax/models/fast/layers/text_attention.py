"""Attention within texts that lie end to end, computed a text at a time.

`core/packing.py` pads every text to T tokens for this, and the work grows with the square of that.
Here a text is padded only to the next multiple of T / 4. The backward pass computes the scores
again. The queries, keys and values are [n, H, D], as in that file.

Under `vmap` every size is computed for every text, so this suits a wave of one run, as a CPU has.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.attention import attend

_SIZES = 4  # Of the texts after padding. Each is compiled by itself.

# It takes a mask [size] of the text's own tokens, and parts [size, H, D] of the arrays.
_OfText = Callable[..., Sequence[Array]]


@jax.custom_vjp
def text_attention(query: Array, key: Array, value: Array, is_token: Array) -> Array:
    """Returns each token's attention [n, H, D] to its own text, as `attend_within_texts` does.

    `is_token` [B, T] marks the tokens of each of the B texts, and so gives their lengths.
    """
    [output] = _text_by_text(_output_of_text, (query, key, value), is_token, result_count=1)
    return output


def _forward(*operands: Array) -> tuple[Array, tuple[Array, ...]]:
    return text_attention(*operands), operands


def _backward(operands: tuple[Array, ...], grad: Array) -> tuple[Array | None, ...]:
    query, key, value, is_token = operands
    grads = _text_by_text(_grads_of_text, (query, key, value, grad), is_token, result_count=3)
    return *grads, None


text_attention.defvjp(_forward, _backward)


def _output_of_text(is_own: Array, query: Array, key: Array, value: Array) -> list[Array]:
    """Returns a list of one result: the text's attention [size, H, D].

    `is_own` [size] marks the text's own tokens.
    """
    # `attend` takes a batch, so the text becomes a batch of one.
    batch_of_one = attend(query[None], key[None], value[None], mask=is_own[None, None])
    [output] = batch_of_one
    return [output]


def _grads_of_text(
    is_own: Array, query: Array, key: Array, value: Array, grad: Array
) -> Sequence[Array]:
    """Returns the gradients of one text's queries, keys and values, from its own tokens alone."""
    _, pullback = jax.vjp(functools.partial(_output_of_text, is_own), query, key, value)
    own_grad = jnp.where(is_own[:, None, None], grad, 0)
    return pullback([own_grad])


def _text_by_text(
    function: _OfText, arrays: Sequence[Array], is_token: Array, result_count: int
) -> list[Array]:
    """Calls the function on each text, and lays its results end to end, as arrays [n, H, D].

    A text is read through a window of T places. The window starts at the text, or earlier if it
    would overrun the arrays. The function is given only as much of it as reaches the text's end.
    """
    capacity = len(arrays[0])
    window_size = min(is_token.shape[1], capacity)
    size_step = math.ceil(window_size / _SIZES)
    sizes = [*range(size_step, window_size, size_step), window_size]  # Such as 16, 32, 48 and 64.

    def on_part(size: int, window_start: Array, is_own: Array) -> list[Array]:
        """Calls the function on the window's first `size` places, and pads to the whole window."""
        parts = [_read(array, window_start, size) for array in arrays]
        results = function(is_own[:size], *parts)
        return [jnp.pad(result, [(0, window_size - size), (0, 0), (0, 0)]) for result in results]

    branches = [functools.partial(on_part, size) for size in sizes]

    def add_text(results: list[Array], span: tuple[Array, Array]) -> tuple[list[Array], None]:
        start, end = span
        window_start = jnp.minimum(start, capacity - window_size)
        places = window_start + jnp.arange(window_size)
        is_own = (start <= places) & (places < end)
        # Take the branch of the smallest size that still holds the text's last token.
        last_token = end - window_start - 1  # Its place in the window.
        branch_number = last_token // size_step
        windows = jax.lax.switch(branch_number, branches, window_start, is_own)
        # If a branch itself wrote to the results, XLA would copy them whole for each text.
        pairs = zip(results, windows, strict=True)
        return [_write(result, window, window_start, is_own) for result, window in pairs], None

    lengths = is_token.sum(axis=1)
    ends = jnp.cumsum(lengths)
    zeros = [jnp.zeros_like(arrays[0])] * result_count
    starts = ends - lengths
    results, _ = jax.lax.scan(add_text, zeros, (starts, ends))
    return results


def _read(array: Array, start: Array, size: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)


def _write(array: Array, window: Array, start: Array, is_own: Array) -> Array:
    """Returns the array with the window's own tokens in their places."""
    merged = jnp.where(is_own[:, None, None], window, _read(array, start, len(window)))
    return jax.lax.dynamic_update_slice_in_dim(
        array, merged, start, axis=0, allow_negative_indices=False
    )
