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

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_SIZE = 168

_BUILDERS = {"dinov2": dinov2.build, "resnet": resnet_encoder.build}
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
_RECIPE = 1  # Raise it when equal files come to give other embeddings.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**17, 2**22  # Per device and batch.


class Encoder:
    """Building it finds the files, and downloads them if need be. It reads no weights yet."""

    def __init__(self, name: str, size: int) -> None:
        self._files = files = find_files(name, _FILES, "train from pixels")
        self.encoding = Encoding(files.name, size, files.digests[-1])
        self.cache_name = "-".join(["embeddings", str(_RECIPE), str(size), files.cache_key])

    def compile(self) -> tuple[Callable[[np.ndarray], Array], int]:
        """A function from uint8 [B, S, S, 3] to [B, D] that uses all devices, and its B."""
        name, size, mesh = self.encoding.name, self.encoding.size, Mesh(local_devices(), ("rows",))
        pixels = _CPU_PIXELS if jax.default_backend() == "cpu" else _ACCELERATOR_PIXELS
        batch, by_row = mesh.size * max(pixels // size**2, 1), PartitionSpec("rows")
        try:
            network, params, mean, spread = self._read()

            def encode(params: Any, images: Array) -> Array:
                x = images.astype(jnp.float32) / 255
                x = (x - jnp.broadcast_to(mean, x.shape)) / jnp.broadcast_to(spread, x.shape)
                return network.apply({"params": params}, x)

            specs = (PartitionSpec(), by_row)
            spread_out = jax.shard_map(encode, mesh=mesh, in_specs=specs, out_specs=by_row)
            params, sharding = replicate(mesh, params), NamedSharding(mesh, by_row)
            images = jax.ShapeDtypeStruct((batch, size, size, 3), np.uint8, sharding=sharding)
            traced = jax.jit(spread_out).trace(params, images)
        except Exception as error:  # The files are the user's, and may be wrong in any way.
            raise unusable(name, error) from error
        program = traced.lower().compile()
        return lambda images: program(params, jax.device_put(images, sharding)), batch

    def _read(self) -> tuple[Any, Any, np.ndarray, np.ndarray]:
        config, scaling = (json.loads(path.read_bytes()) for path in self._files.paths[:2])
        if (kind := config["model_type"]) not in _BUILDERS:
            raise ValueError(f"its model_type is {kind!r}, and not one of {listing(_BUILDERS)}")
        weights = self._files.weights(kind)
        mean, spread = (np.array(scaling[key], np.float32) for key in ("image_mean", "image_std"))
        return *_BUILDERS[kind](config, weights, self.encoding.size), mean, spread
