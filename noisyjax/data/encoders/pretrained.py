"""A pretrained network for images, compiled for all devices."""

import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from noisyjax.data.encoders import dinov2, resnet_encoder
from noisyjax.data.encoders.hub import find_files, unusable
from noisyjax.data.provenance import Encoding
from noisyjax.devices import local_devices, replicate
from noisyjax.errors import listing
from noisyjax.storage import revisions

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_SIZE = 168

_BUILDERS = {"dinov2": dinov2.build, "resnet": resnet_encoder.build}
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
# How many pixels a device takes in one batch.
_CPU_PIXELS = 2**17
_ACCELERATOR_PIXELS = 2**22


class Encoder:
    """An image encoder. Building it finds or downloads the files, but reads no weights yet.

    Attributes:
        encoding: Its name, its images' size and the hash of its weights.
        cache_name: Of the cache that holds its embeddings.
    """

    def __init__(self, name: str, size: int) -> None:
        files = find_files(name, _FILES, "train from pixels")
        self._files = files
        self.encoding = Encoding(name=files.name, size=size, digest=files.weights_digest)
        self.cache_name = f"embeddings-{revisions.IMAGE_EMBEDDINGS}-{size}-{files.cache_key}"

    def compile(self) -> tuple[Callable[[np.ndarray], Array], int]:
        """Returns a function from uint8 [B, S, S, 3] to [B, D] that uses all devices, and its B."""
        size = self.encoding.size
        mesh = Mesh(local_devices(), ("rows",))
        by_row = PartitionSpec("rows")
        sharding = NamedSharding(mesh, by_row)
        device_pixels = _CPU_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_PIXELS
        batch_size = mesh.size * max(device_pixels // size**2, 1)
        batch = jax.ShapeDtypeStruct((batch_size, size, size, 3), np.uint8, sharding=sharding)
        try:
            encode, params = self._read()
            params = replicate(mesh, params)
            on_all_devices = jax.shard_map(
                encode, mesh=mesh, in_specs=(PartitionSpec(), by_row), out_specs=by_row
            )
            traced = jax.jit(on_all_devices).trace(params, batch)
        except Exception as error:  # The files are the user's, and may be wrong in any way.
            raise unusable(self.encoding.name, error) from error
        program = traced.lower().compile()

        def encode_batch(images: np.ndarray) -> Array:
            return program(params, jax.device_put(images, sharding))

        return encode_batch, batch_size

    def _read(self) -> tuple[Callable[[Any, Array], Array], Any]:
        """Returns a function from parameters and uint8 images to embeddings, and the parameters."""
        config_path, preprocessing_path, _ = self._files.paths
        config = json.loads(config_path.read_bytes())
        preprocessing = json.loads(preprocessing_path.read_bytes())
        model_type = config["model_type"]
        if model_type not in _BUILDERS:
            raise ValueError(
                f"its model_type is {model_type!r}, and not one of {listing(_BUILDERS)}"
            )
        weights = self._files.weights(model_type)
        mean = np.array(preprocessing["image_mean"], np.float32)
        deviation = np.array(preprocessing["image_std"], np.float32)
        network, params = _BUILDERS[model_type](config, weights, self.encoding.size)

        def encode(params: Any, images: Array) -> Any:
            x = images.astype(jnp.float32) / 255
            x = (x - jnp.broadcast_to(mean, x.shape)) / jnp.broadcast_to(deviation, x.shape)
            return network.apply({"params": params}, x)

        return encode, params
