"""A pretrained network for images, compiled for all devices."""

import functools
import json
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from noisyjax.compiling import jit_for
from noisyjax.data.encoders import dinov2, resnet_encoder
from noisyjax.data.encoders.hub import find_files, unusable
from noisyjax.data.encoders.split import Split, TunedBlocks
from noisyjax.data.provenance import Encoding
from noisyjax.devices import local_devices, replicate
from noisyjax.errors import listing
from noisyjax.storage import revisions

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_SIZE = 168

_ARCHITECTURES: dict[str, Any] = {"dinov2": dinov2, "resnet": resnet_encoder}
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
# How many pixels a device takes in one batch.
_CPU_PIXELS = 2**17
_ACCELERATOR_PIXELS = 2**22


class Encoder:
    """An image encoder. Building it finds or downloads the files, but reads no weights yet.

    With `tuned_blocks`, it stops before those, and gives hidden states in place of embeddings.

    Attributes:
        encoding: Its name, its images' size and the hash of its weights.
        cache_name: Of the cache that holds its embeddings.
    """

    def __init__(self, name: str, size: int, tuned_blocks: TunedBlocks = 0) -> None:
        files = find_files(name, _FILES, advice_if_offline="train from pixels")
        self._files = files
        self._tuned_blocks = tuned_blocks
        self.encoding = Encoding(name=files.name, size=size, digest=files.weights_digest)
        kind = f"before-last-{tuned_blocks}" if tuned_blocks else "embeddings"
        self.cache_name = f"{kind}-{revisions.IMAGE_EMBEDDINGS}-{size}-{files.cache_key}"

    def compile(self) -> tuple[Callable[[np.ndarray], Array], int]:
        """Returns a function from uint8 [B, S, S, 3] to [B, D] that uses all devices, and its B."""
        size = self.encoding.size
        mesh = Mesh(local_devices(), ("rows",))
        by_row = PartitionSpec("rows")
        sharding = NamedSharding(mesh, by_row)
        device_pixels = _CPU_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_PIXELS
        images_per_device = max(device_pixels // size**2, 1)
        batch_size = mesh.size * images_per_device
        batch = jax.ShapeDtypeStruct((batch_size, size, size, 3), np.uint8, sharding=sharding)
        try:
            encode, params = self._read()
            params = replicate(mesh, params)
            on_all_devices = jax.shard_map(
                encode, mesh=mesh, in_specs=(PartitionSpec(), by_row), out_specs=by_row
            )
            traced = jit_for(mesh, on_all_devices).trace(params, batch)
        except Exception as error:  # The files are the user's, and may be wrong in any way.
            raise unusable(self.encoding.name, error) from error
        program = traced.lower().compile()

        def encode_batch(images: np.ndarray) -> Array:
            return program(params, jax.device_put(images, sharding))

        return encode_batch, batch_size

    @functools.cached_property
    def pixel_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """What is subtracted from each channel's bytes, and what then divides them."""
        mean, deviation = self._mean_and_deviation()
        return 255 * mean, 255 * deviation

    @functools.cached_property
    def split(self) -> Split:
        """The network, cut before its tuned blocks."""
        try:
            architecture, network, params = self._build()
            return architecture.split(network, params, self._tuned_blocks)
        except Exception as error:  # The files are the user's, and may be wrong in any way.
            raise unusable(self.encoding.name, error) from error

    @functools.cached_property
    def hidden_size(self) -> int:
        """How many values the frozen blocks give for an image."""
        size = self.encoding.size
        image = jax.ShapeDtypeStruct((1, size, size, 3), np.float32)
        variables = {"params": self.split.trunk_params}
        hidden_state = jax.eval_shape(self.split.trunk.apply, variables, image)
        return hidden_state.size

    def _build(self) -> tuple[Any, nn.Module, Any]:
        """Returns the Python module of the network's kind, the network and its parameters."""
        config_path, _, _ = self._files.paths
        config = json.loads(config_path.read_bytes())
        model_type = config["model_type"]
        if model_type not in _ARCHITECTURES:
            raise ValueError(
                f"its model_type is {model_type!r}, and not one of {listing(_ARCHITECTURES)}"
            )
        architecture = _ARCHITECTURES[model_type]
        weights = self._files.weights(model_type)
        network, params = architecture.build(config, weights, self.encoding.size)
        return architecture, network, params

    def _mean_and_deviation(self) -> tuple[np.ndarray, np.ndarray]:
        _, preprocessing_path, _ = self._files.paths
        preprocessing = json.loads(preprocessing_path.read_bytes())
        mean = np.array(preprocessing["image_mean"], np.float32)
        deviation = np.array(preprocessing["image_std"], np.float32)
        return mean, deviation

    def _read(self) -> tuple[Callable[[Any, Array], Array], Any]:
        """Returns a function from parameters and uint8 images to outputs, and the parameters."""
        if self._tuned_blocks:
            network = self.split.trunk
            params = self.split.trunk_params
        else:
            _, network, params = self._build()
        mean, deviation = self._mean_and_deviation()

        def encode(params: Any, images: Array) -> Any:
            x = images.astype(jnp.float32) / 255
            x = (x - jnp.broadcast_to(mean, x.shape)) / jnp.broadcast_to(deviation, x.shape)
            return network.apply({"params": params}, x)

        return encode, params
