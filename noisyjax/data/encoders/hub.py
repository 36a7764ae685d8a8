"""Finding a pretrained model's files, on Hugging Face or in a folder."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy

from noisyjax.data.provenance import Encoding
from noisyjax.errors import InputError, listing

NO_ENCODER = "none"  # In place of an encoder's name.


class ModelFiles(NamedTuple):
    """A model's files on this machine. The last of them holds the weights."""

    name: str  # On Hugging Face, or else the folder's absolute path.
    paths: list[Path]
    digests: list[str]  # A short hash of each file.

    @property
    def weights_digest(self) -> str:
        """The hash of the weights, which are the last of the files."""
        return self.digests[-1]

    @property
    def cache_key(self) -> str:
        """A name for the embeddings of these very files.

        An accelerator multiplies in fewer bits than a CPU, so its embeddings are kept apart.
        """
        key = "-".join(self.digests)
        backend = jax.default_backend()
        return key if backend == "cpu" else f"{key}-{backend}"

    def weights(self, prefix: str) -> Mapping[str, np.ndarray]:
        """Reads the weights as float32, without the `prefix` that some models give their names."""
        weights_path = self.paths[-1]
        return {
            key.removeprefix(f"{prefix}."): array.astype(np.float32, copy=False)
            for key, array in safetensors.numpy.load_file(weights_path).items()
        }


def find_files(name: str, files: Sequence[str], advice_if_offline: str) -> ModelFiles:
    """Finds these files of a model, and downloads them if need be.

    `advice_if_offline` says what the user could do with no encoder, such as "train from pixels". It
    is part of the message when a download fails.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
        paths = [folder / file for file in files]
        missing = [path.name for path in paths if not path.is_file()]
        if missing:
            raise InputError(f"The encoder's folder {name} lacks {listing(missing)}.")
    else:
        advice = (
            f"Check the name and the network, or put {listing(files)} in a folder and give that as "
            f"encoder, or {advice_if_offline} with encoder {NO_ENCODER}."
        )
        paths = [_from_hub(name, file, advice) for file in files]
    return ModelFiles(name=name, paths=paths, digests=[_digest(path) for path in paths])


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def check_weights(wanted: Encoding, digest: str | None) -> None:
    """Refuses an encoder whose weights, of this digest, are not those that a model trained with."""
    if digest != wanted.digest:
        raise InputError(
            f"{wanted.name} lacks the weights that the model trained with. Give their folder as "
            "encoder."
        )


def unusable(name: str, error: Exception) -> InputError:
    """Returns the error for files that describe no network which we can build."""
    cause = f"{error} is missing" if isinstance(error, KeyError) else error
    return InputError(f"Cannot use the encoder {name}: {cause}.")


def _from_hub(name: str, file: str, advice: str) -> Path:
    """Returns the file's path. A cached one is never updated, so that results do not change."""
    import huggingface_hub as hub  # It is slow to import, and most jobs never need it.

    try:
        cached = hub.try_to_load_from_cache(name, file)
        if isinstance(cached, str):  # A file that is not in the cache gives None or a marker.
            return Path(cached)
        return Path(hub.hf_hub_download(name, file))
    except hub.errors.HFValidationError as error:
        raise InputError(f"The encoder {name!r} is no folder, and no Hugging Face name.") from error
    except Exception as error:  # Its HTTP client's own errors come through too.
        raise InputError(
            f"Cannot get {file} of the encoder {name} from Hugging Face ({type(error).__name__}). "
            f"{advice}"
        ) from error
