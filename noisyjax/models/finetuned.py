"""The last blocks of a pretrained encoder, and a new output layer, as a `Network`.

The pretrained weights never change, so all runs share one copy of them. A run's own parameters are
the output layer, under `head`, and its changes to the encoder, under `backbone`. Those are either
added to the pretrained weights, or are low-rank adapters (LoRA; Hu et al. 2022). Both start as no
change, and weight decay draws them back towards that.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.models.network import Variables

BACKBONE = "backbone"
LORA_RANK = 8
_ADAPTED_LAYERS = ("query", "value")
_TABLE_UNITS = 256
_HEAD_SPREAD = 0.02  # Of its first weights. Larger ones would send noise back into the encoder.


class _Head(nn.Module):
    """A linear layer on the embedding. A table's other features first pass a layer of their own."""

    classes: int

    @nn.compact
    def __call__(self, embedding: Array, table: Array) -> Array:
        has_table_features = table.shape[1] > 0
        if has_table_features:
            table_units = nn.relu(nn.Dense(_TABLE_UNITS, name="table")(table))
            embedding = jnp.hstack([embedding, table_units])
        first_weights = nn.initializers.normal(_HEAD_SPREAD)
        return nn.Dense(self.classes, kernel_init=first_weights, name="output")(embedding)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finetuned:
    """It takes rows of a table's features and then a hidden state, or images if it has a trunk.

    Attributes:
        name: It tells the pretrained weights and their split from any others.
        top: `top(weights, hidden, train=...)` gives the embeddings [B, D] of hidden states.
        trunk: The frozen module that makes those of images, if the rows are images.
        frozen: The pretrained weights, under `top` and `trunk`.
        has_adapters: Whether the changes are adapters.
        table_features: How many values of a row come before its hidden state.
        classes: The number of logits.
    """

    name: str
    top: Callable[..., Array]
    trunk: nn.Module | None = dataclasses.field(compare=False, repr=False)
    frozen: dict[str, Any] = dataclasses.field(compare=False, repr=False)
    has_adapters: bool
    table_features: int
    classes: int

    def init(self, key: Array, x: Array) -> Variables:
        head_key, adapter_key = jax.random.split(key)
        if self.has_adapters:
            changes = _new_adapters(adapter_key, self.frozen["top"])
        else:
            changes = jax.tree.map(lambda weights: jnp.zeros(weights.shape), self.frozen["top"])
        embedding, table = jax.eval_shape(self._head_inputs, self.frozen, changes, x)
        head = _Head(self.classes).lazy_init(head_key, embedding, table)
        return Variables(params={BACKBONE: changes, "head": head["params"]}, buffers=())

    def apply(self, variables: Variables, x: Array, key: Array | None) -> tuple[Array, Any]:
        # Unless they come as an argument, the pretrained weights are compiled into the program.
        frozen = self.frozen if variables.frozen is None else variables.frozen
        inputs = self._head_inputs(frozen, variables.params[BACKBONE], x, train=key is not None)
        logits: Any = _Head(self.classes).apply({"params": variables.params["head"]}, *inputs)
        return logits, ()

    def _head_inputs(
        self, frozen: dict[str, Any], changes: Any, x: Array, train: bool = True
    ) -> tuple[Array, Array]:
        """Returns the embeddings [B, D], and the table's features [B, table_features].

        `frozen` holds the pretrained weights, and `changes` the run's own changes to them.
        """
        if self.trunk is None:
            rows = x
        else:  # `x` holds images, which the trunk turns into rows of hidden states.
            trunk_output: Any = self.trunk.apply({"params": frozen["trunk"]}, x)
            rows = trunk_output.reshape(len(x), -1)
        if self.has_adapters:
            weights = _with_adapters(frozen["top"], changes)
        else:
            weights = jax.tree.map(jnp.add, frozen["top"], changes)
        table, hidden = jnp.split(rows, [self.table_features], axis=1)
        return self.top(weights, hidden, train=train), table


def _new_adapters(key: Array, weights: Any) -> list[dict[str, Any]]:
    """Returns the adapters of each of a transformer's blocks.

    An adapter changes a layer by the product of two matrices, `down` [width, rank] and `up`
    [rank, width]. `up` starts at zero, so at first nothing is changed.
    """
    blocks = weights["blocks"]
    width = len(blocks[0]["query"]["kernel"])
    shape = (len(blocks), len(_ADAPTED_LAYERS), width, LORA_RANK)
    all_downs = jax.random.normal(key, shape) / math.sqrt(width)
    up = jnp.zeros((LORA_RANK, width))
    adapters = []
    for downs_of_block in all_downs:
        named_downs = zip(_ADAPTED_LAYERS, downs_of_block, strict=True)
        adapters.append({name: {"down": down, "up": up} for name, down in named_downs})
    return adapters


def _with_adapters(weights: Any, adapters: list[dict[str, Any]]) -> Any:
    """Returns a transformer's weights, with each adapter beside the kernel that it adapts."""
    blocks = []
    for block, block_adapters in zip(weights["blocks"], adapters, strict=True):
        adapted = {name: block[name] | adapter for name, adapter in block_adapters.items()}
        blocks.append(block | adapted)
    return weights | {"blocks": blocks}
