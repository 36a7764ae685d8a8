"""A pretrained model's files, from Hugging Face or from a folder."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy

from noisyjax.errors import InputError, listing

NO_ENCODER = "none"  # In place of an encoder's name.


class ModelFiles(NamedTuple):
    """The last of the files holds the weights."""

    name: str
    paths: list[Path]
    digests: list[str]

    @property
    def cache_key(self) -> str:
        """An accelerator multiplies in fewer bits than a CPU, so its embeddings are kept apart."""
        return "-".join([*self.digests, jax.default_backend()]).removesuffix("-cpu")

    def weights(self, prefix: str) -> Mapping[str, np.ndarray]:
        """As float32, by their names without the prefix that a model with a head gives them."""
        return {
            key.removeprefix(f"{prefix}."): array.astype(np.float32, copy=False)
            for key, array in safetensors.numpy.load_file(self.paths[-1]).items()
        }


def find_files(name: str, files: Sequence[str], without: str) -> ModelFiles:
    """Downloads them if need be. `without` says what the user gets with no encoder."""
    if (folder := Path(name).expanduser()).is_dir():
        name, paths = str(folder.resolve()), [folder / file for file in files]
        if missing := [path.name for path in paths if not path.is_file()]:
            raise InputError(f"The encoder's folder {name} lacks {listing(missing)}.")
    else:
        way_on = f"put {listing(files)} in a folder and give that as encoder, or {without}"
        paths = [_from_hub(name, file, way_on) for file in files]
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest()[:16])
    return ModelFiles(name, paths, digests)


def unusable(name: str, error: Exception) -> InputError:
    """The refusal of files that describe no network which we can build."""
    cause = f"{error} is missing" if isinstance(error, KeyError) else error
    return InputError(f"Cannot use the encoder {name}: {cause}.")


def _from_hub(name: str, file: str, way_on: str) -> Path:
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
            f"Check the name and the network, or {way_on} with encoder {NO_ENCODER}."
        ) from error
