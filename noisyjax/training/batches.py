"""Which of a run's rows each step trains on.

Every epoch is shuffled afresh, and the epochs are laid end to end. So each row is seen once in an
epoch, and none is dropped at its end.

The engine shuffles on the host, which must know the rows in order to stream them from disk.
`Trainer` has no host, so it shuffles inside the traced step.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core.seeds import Stream, key_for, shuffled


def batch_positions(
    seed: int, rows: int, batch_size: int, first_step: int, steps: int
) -> np.ndarray:
    """Returns the positions [steps, B] among a run's rows that it trains on, from `first_step`."""
    start = first_step * batch_size
    length = steps * batch_size
    first_epoch = start // rows
    last_epoch = (start + length - 1) // rows
    epochs = [_epoch_order(seed, rows, epoch) for epoch in range(first_epoch, last_epoch + 1)]
    offset = start % rows
    positions = np.concatenate(epochs)[offset : offset + length]
    return positions.reshape(steps, batch_size)


@functools.lru_cache(maxsize=32)
def _epoch_order(seed: int, rows: int, epoch: int) -> np.ndarray:
    return shuffled(seed, Stream.BATCHES, rows, epoch)


def traced_batch_positions(seed: Array, rows: int, batch_size: int, step: Array) -> Array:
    """Returns the positions [B] among a run's rows that it trains on, for a traced step."""
    places_in_run = step * batch_size + jnp.arange(batch_size)  # With the epochs end to end.
    epochs, places = jnp.divmod(places_in_run, rows)

    def position_at(epoch: Array, place: Array) -> Array:
        epoch_key = jax.random.fold_in(key_for(seed, Stream.BATCHES), epoch)
        return _permutation_at(epoch_key, rows, place)

    return jax.vmap(position_at)(epochs, places)


def _permutation_at(key: Array, size: int, index: Array) -> Array:
    """Returns one entry of a random permutation of `range(size)`, without building the others.

    Shuffling all rows once an epoch would need `lax.cond`, and under `vmap` that may run at every
    step. This is the swap-or-not shuffle of Hoang, Morris and Rogaway (2012). Each round pairs
    every index i with pivot - i, and tosses a coin for each pair to say whether the two swap.
    """

    def swap_or_not(index: Array, random_words: Array) -> tuple[Array, None]:
        pivot_word, coin_word = random_words
        pivot = (pivot_word % size).astype(index.dtype)
        partner = (pivot - index) % size
        pair = jnp.maximum(index, partner).astype(jnp.uint32)  # The same number for both of them.
        swaps = _scrambled(pair ^ coin_word) % 2 == 1  # The hash's lowest bit is the coin.
        return jnp.where(swaps, partner, index), None

    # A round doubles the places that an index can reach, so `size.bit_length()` rounds could just
    # reach them all. The further rounds even out their chances.
    rounds = 2 * size.bit_length() + 8
    words_by_round = jax.random.bits(key, (rounds, 2), jnp.uint32)
    index, _ = jax.lax.scan(swap_or_not, index, words_by_round)
    return index


def _scrambled(word: Array) -> Array:
    """Hashes a uint32, as the last step of MurmurHash3 does. It costs far less than a key."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
