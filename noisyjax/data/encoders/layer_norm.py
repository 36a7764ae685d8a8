"""The layer norm of the two transformers, BERT and DINOv2."""

import flax.linen as nn


def layer_norm(epsilon: float, name: str) -> nn.LayerNorm:
    """Returns a layer norm that takes the variance about the mean, which loses no precision."""
    return nn.LayerNorm(epsilon=epsilon, use_fast_variance=False, name=name)
