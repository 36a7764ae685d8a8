"""Image files as a viewer shows them, and bringing images to one size."""

import contextlib
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 2**28
SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")  # No other decoder sees a user's file.

_DEEP_SUFFIXES = (".png", ".tif", ".tiff")
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0  # A TIFF tag, and its value.
_BRIGHTEST = 99.9  # A percentile, since one hot pixel must not darken the whole set.

Photo = Path | bytes | np.ndarray  # A file, its content, or uint8 [H, W, C].
# The values that show as black and as white, for a set's deep grey images of each of Pillow's
# types: I for integers and F for floats.
GreyLevels = Mapping[str, Sequence[float]]


class Unreadable(Exception):
    """One image cannot be used. The message says why."""


def read_bytes(photo: Photo) -> bytes:
    """All that tells one image from another."""
    if isinstance(photo, np.ndarray):
        return repr(photo.shape).encode() + photo.tobytes()
    if isinstance(photo, bytes):
        if not photo:
            raise Unreadable("its cell is empty")
        return photo
    try:
        if not photo.is_file():
            raise Unreadable("there is no such file")
        if photo.stat().st_size > MAX_FILE_BYTES:
            raise Unreadable(f"it is past the limit of {MAX_FILE_BYTES // 2**20} MiB")
        return photo.read_bytes()
    except OSError as error:
        raise Unreadable(str(error.strerror).lower()) from error


def is_image(content: bytes) -> bool:
    """Whether it begins as an image file does."""
    with contextlib.suppress(Exception), Image.open(io.BytesIO(content), formats=_FORMATS):
        return True
    return False


def grey_levels(files: Iterable[Path | bytes]) -> GreyLevels:
    """One scale for all deep grey images among these, so that their brightness still compares.

    Integers get the fewest bits that hold them, since a 12-bit scan is saved in 16.
    """
    spans: dict[str, list[float]] = {}
    for file in files:
        if isinstance(file, bytes) or file.suffix.lower() in _DEEP_SUFFIXES:
            opened = io.BytesIO(file) if isinstance(file, bytes) else file
            # A file that cannot be read is reported when its turn comes.
            with contextlib.suppress(Exception), Image.open(opened, formats=_FORMATS) as image:
                if _is_deep(image) and image.width * image.height <= MAX_PIXELS:
                    spans.setdefault(image.mode[0], []).extend(_span(_values(image)))
    return {kind: _levels(kind, min(ends), max(ends)) for kind, ends in spans.items()}


def read_image(photo: Photo, side: int, levels: GreyLevels | None = None) -> Image.Image:
    """Upright, in sRGB and on white. A large JPEG is decoded small, down to twice `side`."""
    if isinstance(photo, np.ndarray):
        return _on_white(Image.fromarray(photo[..., 0] if photo.shape[2] == 1 else photo))
    too_large = Unreadable(f"it is past the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        image: Image.Image = Image.open(io.BytesIO(read_bytes(photo)), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        image.draft(None, (2 * side, 2 * side))
        image.load()
        with contextlib.suppress(Exception):  # Viewers show a picture whose EXIF is damaged.
            ImageOps.exif_transpose(image, in_place=True)
        return _in_srgb(_in_bytes(image, levels or {}), image.info.get("icc_profile"))
    except Unreadable:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable("it is no JPEG, PNG, WebP, BMP, TIFF or GIF image: convert it") from error
    except Exception as error:  # Decoders raise all manner of errors.
        raise Unreadable(f"it is damaged ({error})") from error


def read_square(photo: Photo, size: int, levels: GreyLevels | None = None) -> np.ndarray:
    """uint8 [size, size, 3]: the centre square."""
    image = read_image(photo, size, levels)
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC))


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)


def _span(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(np.percentile(values, _BRIGHTEST, method="higher"))


def _levels(kind: str, low: float, high: float) -> tuple[float, float]:
    if kind == "I" and low >= 0:
        return 0, 2 ** max(int(high).bit_length(), 1) - 1
    return (0, 1) if low >= 0 and high <= 1 else (low, high)


def _in_bytes(image: Image.Image, levels: GreyLevels) -> Image.Image:
    """Deep grey in 8 bits. Pillow's own conversion would clip it to white."""
    if not _is_deep(image):
        return image
    values, kind = _values(image), image.mode[0]
    own = (0, 65535) if image.mode.startswith("I;16") else _levels(kind, *_span(values))
    low, high = levels.get(kind, own)
    values = np.clip((values - low) / (high - low or 1), 0, 1)
    # Pillow heeds this tag only up to 8 bits.
    if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        values = 1 - values
    return Image.fromarray((255 * values).round().astype(np.uint8))


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    flat = image if image.mode == "CMYK" else _on_white(image)
    if profile:
        with contextlib.suppress(ImageCms.PyCMSError):  # Viewers ignore a profile that misfits.
            srgb = ImageCms.createProfile("sRGB")
            flat = (
                ImageCms.profileToProfile(flat, io.BytesIO(profile), srgb, outputMode="RGB") or flat
            )
    return flat.convert("RGB")


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def grey(images: np.ndarray) -> np.ndarray:
    """uint8 [..., 3] to [..., 1], by the weights of ITU-R 601."""
    return (images @ np.array([[0.299], [0.587], [0.114]], np.float32)).round().astype(np.uint8)


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """[H, W, C] to [size, size, C], in the same type: the centre square, scaled with smoothing."""
    if image.shape[:2] == (size, size):
        return image
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, -1, 0).astype(np.float32)]
    fitted = [ImageOps.fit(plane, (size, size), Image.Resampling.BILINEAR) for plane in planes]
    result = np.stack([np.asarray(plane) for plane in fitted], axis=-1)
    return (result if image.dtype.kind == "f" else result.round()).astype(image.dtype)
