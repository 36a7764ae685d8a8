"""BERT (Devlin et al. 2019) in Flax, from weights in the layout of Hugging Face's transformers."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from noisyjax.core.activations import gelu
from noisyjax.core.attention import attend, by_head
from noisyjax.data.encoders.layer_norm import layer_norm
from noisyjax.data.encoders.split import Split, TunedBlocks, first_tuned_block
from noisyjax.data.encoders.tuned_transformer import TunedTransformer

# The names of a block's layers here, and in Hugging Face's weights.
_DENSE_LAYERS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "out": "attention.output.dense",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
}
_NORM_LAYERS = {"norm1": "attention.output.LayerNorm", "norm2": "output.LayerNorm"}


class _Block(nn.Module):
    """Attention, then two dense layers. Each is added to its input, and the sum is normalised."""

    heads: int
    hidden_width: int
    epsilon: float

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> tuple[Array, None]:
        """Takes [B, T, W], and a mask [B, T, T]. `nn.scan` wants a second result, which is None."""
        width = x.shape[-1]
        query = by_head(nn.Dense(width, name="query")(x), self.heads)
        key = by_head(nn.Dense(width, name="key")(x), self.heads)
        value = by_head(nn.Dense(width, name="value")(x), self.heads)
        attended = attend(query, key, value, mask).reshape(x.shape)
        x += nn.Dense(width, name="out")(attended)
        x = layer_norm(self.epsilon, "norm1")(x)
        hidden = gelu(nn.Dense(self.hidden_width, name="fc1")(x))
        x += nn.Dense(width, name="fc2")(hidden)
        return layer_norm(self.epsilon, "norm2")(x), None


class Bert(nn.Module):
    """Takes word vectors [B, T, W] to those of the last layer.

    A row may hold several texts, end to end. `positions` [B, T] counts from 0 within each of them,
    and a token attends only to its own text.

    If it `starts_midway`, it has only blocks, and takes the output of earlier ones.
    """

    layers: int
    heads: int
    hidden_width: int
    epsilon: float
    max_tokens: int
    starts_midway: bool = False

    @nn.compact
    def __call__(self, x: Array, positions: Array) -> Array:
        text_numbers = jnp.cumsum(positions == 0, axis=1)  # [B, T]. Each 0 starts a new text.
        is_same_text = text_numbers[:, :, None] == text_numbers[:, None, :]  # [B, T, T]
        if not self.starts_midway:
            shape = (1, self.max_tokens, x.shape[-1])
            position_vectors = self.param("positions", nn.initializers.zeros, shape)
            x = layer_norm(self.epsilon, "norm")(x + position_vectors[0, positions])
        if self.layers == 0:
            return x
        # The blocks' parameters are stacked along a first axis, so one block is compiled.
        stack = nn.scan(
            _Block, variable_axes={"params": 0}, in_axes=nn.broadcast, length=self.layers
        )
        blocks = stack(self.heads, self.hidden_width, self.epsilon, name="blocks")
        x, _ = blocks(x, is_same_text)
        return x


class BertWithHiddenStates(nn.Module):
    """BERT in two parts: first the `trunk`, and then the `top`, which has the last blocks.

    It gives [B, T, 2 W]. For each token, the first half is the top's output, and the second half
    is the trunk's, which is the hidden state.
    """

    trunk: Bert
    top: Bert

    def __call__(self, words: Array, positions: Array) -> Array:
        hidden = self.trunk(words, positions)
        return jnp.concatenate([self.top(hidden, positions), hidden], axis=-1)


def build(
    config: Mapping[str, Any], weights: Mapping[str, np.ndarray]
) -> tuple[Bert, dict[str, Any], np.ndarray]:
    """Returns the network, its parameters, and the word vectors [V, W], which stay on the host."""
    if config["model_type"] != "bert":
        raise ValueError(f"its model_type is {config['model_type']!r}, and text needs bert")
    has_absolute_positions = config.get("position_embedding_type", "absolute") == "absolute"
    if config["hidden_act"] != "gelu" or not has_absolute_positions:
        raise ValueError("only the variants with a GELU layer and absolute positions are supported")
    layers = config["num_hidden_layers"]
    # Checkpoints that came from TensorFlow keep its names for a norm's scale and bias.
    weights = {
        key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): array
        for key, array in weights.items()
    }

    def stacked(name: str) -> np.ndarray:
        """Stacks this weight of all blocks, transposed since PyTorch's kernels are [out, in]."""
        return np.stack([weights[f"encoder.layer.{layer}.{name}"].T for layer in range(layers)])

    blocks = {}
    for name, source in _DENSE_LAYERS.items():
        blocks[name] = {"kernel": stacked(f"{source}.weight"), "bias": stacked(f"{source}.bias")}
    for name, source in _NORM_LAYERS.items():
        blocks[name] = {"scale": stacked(f"{source}.weight"), "bias": stacked(f"{source}.bias")}

    position_vectors = weights["embeddings.position_embeddings.weight"]
    # Every token of a single text is of the first type, so its vector joins each position's.
    first_type_vector = weights["embeddings.token_type_embeddings.weight"][0]
    params = {
        "positions": (position_vectors + first_type_vector)[None],
        "norm": {
            "scale": weights["embeddings.LayerNorm.weight"],
            "bias": weights["embeddings.LayerNorm.bias"],
        },
        "blocks": blocks,
    }
    network = Bert(
        layers=layers,
        heads=config["num_attention_heads"],
        hidden_width=config["intermediate_size"],
        epsilon=config["layer_norm_eps"],
        max_tokens=len(position_vectors),
    )
    return network, params, weights["embeddings.word_embeddings.weight"]


def with_hidden_states(
    network: Bert, params: dict[str, Any], tuned_blocks: int
) -> tuple[BertWithHiddenStates, dict[str, Any]]:
    """Returns a network that gives the hidden states beside its output, with its parameters.

    The hidden states are the vectors that enter the first of the tuned blocks.
    """
    first = first_tuned_block(network.layers, tuned_blocks)
    both = BertWithHiddenStates(
        trunk=network.clone(layers=first),
        top=network.clone(layers=tuned_blocks, starts_midway=True),
    )
    return both, {
        "trunk": params | {"blocks": _blocks_at(params, slice(first))},
        "top": {"blocks": _blocks_at(params, slice(first, None))},
    }


def _blocks_at(params: dict[str, Any], index: int | slice) -> dict[str, Any]:
    """Returns the parameters of one block or of several, out of the stack of all blocks."""
    return jax.tree.map(lambda stacked: stacked[index], params["blocks"])


def split(network: Bert, params: dict[str, Any], tuned_blocks: TunedBlocks) -> Split:
    """Cuts the network before its tuned blocks."""
    first = first_tuned_block(network.layers, tuned_blocks)
    top = TunedTransformer(
        width=params["positions"].shape[-1],
        heads=network.heads,
        epsilon=network.epsilon,
        norm_first=False,
    )
    tuned = [_blocks_at(params, layer) for layer in range(first, network.layers)]
    return Split(
        trunk=network.clone(layers=first),
        trunk_params=params | {"blocks": _blocks_at(params, slice(first))},
        top=top,
        top_weights={"blocks": tuned},
        depth=network.layers - first,
    )
