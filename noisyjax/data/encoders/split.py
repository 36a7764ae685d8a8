"""An encoder that is cut in two for fine-tuning.

The *trunk* is its embedding layer and its first blocks, which stay frozen. The *top* is its other
blocks, which are trained. What passes from one to the other is a row's *hidden state*.
"""

from typing import Any, Literal, NamedTuple, Protocol

import flax.linen as nn
from jax import Array

TunedBlocks = int | Literal["all"]  # How many of the last blocks are trained.


class Top(Protocol):
    """The last blocks of an encoder, as a function of their weights. Equal ones compute alike."""

    def __call__(self, weights: Any, hidden: Array, *, train: bool) -> Array:
        """Returns the embeddings [B, D] of the flattened hidden states [B, values]."""


class Split(NamedTuple):
    """The two parts, with their pretrained weights."""

    trunk: nn.Module
    trunk_params: Any
    top: Top
    top_weights: Any
    depth: int  # How many blocks the top has.


def first_tuned_block(depth: int, tuned_blocks: TunedBlocks) -> int:
    """Returns the index of the first tuned block, in an encoder of `depth` blocks."""
    if tuned_blocks == "all":
        return 0
    if tuned_blocks > depth:
        raise ValueError(f"it has only {depth} blocks, and finetune is {tuned_blocks}")
    return depth - tuned_blocks
