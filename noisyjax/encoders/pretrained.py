"""An encoder's files, from Hugging Face or a folder, and the network that they describe."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from noisyjax.data.source import Encoding
from noisyjax.devices import local_devices, replicate
from noisyjax.encoders import dinov2, resnet
from noisyjax.errors import InputError, listing

DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_SIZE = 168

_BUILDERS = {"dinov2": dinov2.build, "resnet": resnet.build}
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
_RECIPE = 1  # Raise it when equal files come to give other embeddings.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**17, 2**22  # Per device and batch.


class Encoder:
    """Building it finds the files, and downloads them if need be. It reads no weights yet."""

    def __init__(self, name: str, size: int) -> None:
        folder = Path(name).expanduser()
        if folder.is_dir():
            name, self._files = str(folder.resolve()), [folder / file for file in _FILES]
            if missing := [path.name for path in self._files if not path.is_file()]:
                raise InputError(f"The encoder's folder {name} lacks {listing(missing)}.")
        else:
            self._files = [_from_hub(name, file) for file in _FILES]
        digests = []
        for path in self._files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest()[:16])
        self.encoding = Encoding(name, size, digests[-1])
        self.cache_name = "-".join(["embeddings", str(_RECIPE), str(size), *digests])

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
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"Cannot use the encoder {name}: {cause}.") from error
        program = traced.lower().compile()
        return lambda images: program(params, jax.device_put(images, sharding)), batch

    def _read(self) -> tuple[Any, Any, np.ndarray, np.ndarray]:
        config, scaling = (json.loads(path.read_bytes()) for path in self._files[:2])
        if (kind := config["model_type"]) not in _BUILDERS:
            raise ValueError(f"its model_type is {kind!r}, and not one of {listing(_BUILDERS)}")
        weights = {
            key.removeprefix(f"{kind}."): array.astype(np.float32, copy=False)
            for key, array in safetensors.numpy.load_file(self._files[2]).items()
        }
        mean, spread = (np.array(scaling[key], np.float32) for key in ("image_mean", "image_std"))
        return *_BUILDERS[kind](config, weights, self.encoding.size), mean, spread


def _from_hub(name: str, file: str) -> Path:
    """A cached file is used as it is, so that results do not change under the user."""
    import huggingface_hub as hub  # It is slow to import, and most jobs never need it.

    try:
        cached = hub.try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(name, file))
    except hub.errors.HFValidationError as error:
        raise InputError(f"The encoder {name!r} is no folder, and no Hugging Face name.") from error
    except Exception as error:  # Its HTTP client's own errors come through too.
        raise InputError(
            f"Cannot get {file} of the encoder {name} from Hugging Face ({type(error).__name__}). "
            f"Check the name and the network, or put {listing(_FILES)} in a folder and give that "
            "as encoder, or train from pixels with encoder none."
        ) from error
