"""Decoding image files as a viewer shows them, and bringing images to one size.

A *deep* grey image has more than 8 bits for each pixel, as scans and microscopes save them.
"""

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
_PHOTOMETRIC_TAG = 262  # In a TIFF file, it says what the values mean.
_WHITE_IS_ZERO = 0
_BRIGHTEST_PERCENTILE = 99.9  # One hot pixel must not darken the whole set.
_GREY_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)  # Those of ITU-R 601.

Photo = Path | bytes | np.ndarray  # A file, its content, or uint8 [H, W, C].
# The values that show as black and as white, for a set's deep grey images of each of Pillow's
# types: I for integers and F for floats.
GreyLevels = Mapping[str, Sequence[float]]


class Unreadable(Exception):
    """One image cannot be used. The message says why."""


def read_bytes(photo: Photo) -> bytes:
    """Returns the file's content or, for an array, its shape and its values."""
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
    """Returns whether the content begins as an image file does."""
    with contextlib.suppress(Exception), Image.open(io.BytesIO(content), formats=_FORMATS):
        return True
    return False


def grey_levels(files: Iterable[Path | bytes]) -> GreyLevels:
    """Returns the values to show as black and white, in the grey images of over 8 bits a pixel.

    All such images of a type share one pair of values, so that their brightness still compares.
    For integers the values, and not the type, decide white: it is 4095 for a 12-bit scan, even
    though that is saved in 16 bits.
    """
    extremes: dict[str, list[float]] = {}
    for file in files:
        may_be_deep = isinstance(file, bytes) or file.suffix.lower() in _DEEP_SUFFIXES
        if not may_be_deep:
            continue
        source = io.BytesIO(file) if isinstance(file, bytes) else file
        # A file that cannot be read is reported when its turn comes.
        with contextlib.suppress(Exception), Image.open(source, formats=_FORMATS) as image:
            if _is_deep_grey(image) and image.width * image.height <= MAX_PIXELS:
                darkest, brightest = _value_range(_finite_pixels(image))
                extremes.setdefault(_value_type(image), []).extend([darkest, brightest])
    return {
        value_type: _black_and_white(value_type, min(values), max(values))
        for value_type, values in extremes.items()
    }


def read_image(photo: Photo, side: int, levels: GreyLevels | None = None) -> Image.Image:
    """Returns the image upright, in sRGB, and with any transparency on white.

    A large JPEG is decoded at a smaller size, which is still at least twice `side`.
    """
    if isinstance(photo, np.ndarray):
        pixels = photo[..., 0] if photo.shape[2] == 1 else photo
        return _on_white(Image.fromarray(pixels))
    too_large = Unreadable(f"it is past the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        image: Image.Image = Image.open(io.BytesIO(read_bytes(photo)), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        image.draft(mode=None, size=(2 * side, 2 * side))
        image.load()
        with contextlib.suppress(Exception):  # Viewers show a picture whose EXIF is damaged.
            ImageOps.exif_transpose(image, in_place=True)
        profile = image.info.get("icc_profile")
        if _is_deep_grey(image):
            image = _in_8_bits(image, levels or {})
        return _in_srgb(image, profile)
    except Unreadable:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        raise Unreadable("it is no JPEG, PNG, WebP, BMP, TIFF or GIF image: convert it") from error
    except Exception as error:  # Decoders raise all manner of errors.
        raise Unreadable(f"it is damaged ({error})") from error


def read_square(photo: Photo, size: int, levels: GreyLevels | None = None) -> np.ndarray:
    """Returns the image's centre square as uint8 [size, size, 3]."""
    image = read_image(photo, size, levels)
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC))


def _value_type(image: Image.Image) -> str:
    """Returns the first letter of Pillow's mode, which is I for integers and F for floats."""
    return image.mode[0]


def _is_deep_grey(image: Image.Image) -> bool:
    """Returns whether it is grey with over 8 bits a pixel: Pillow's integers (I) or floats (F)."""
    return _value_type(image) in ("I", "F")


def _finite_pixels(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)


def _value_range(values: np.ndarray) -> tuple[float, float]:
    brightest = np.percentile(values, _BRIGHTEST_PERCENTILE, method="higher")
    return float(values.min()), float(brightest)


def _black_and_white(value_type: str, darkest: float, brightest: float) -> tuple[float, float]:
    """Returns the values that show as black and as white.

    They are 0 and 2^bits - 1 for integers, or 0 and 1 for fractions, if that range holds the
    values. Otherwise they are `darkest` and `brightest` themselves.
    """
    are_integers = value_type == "I"
    if are_integers and darkest >= 0:
        bits = max(int(brightest).bit_length(), 1)
        return 0, 2**bits - 1
    if darkest >= 0 and brightest <= 1:
        return 0, 1
    return darkest, brightest


def _in_8_bits(image: Image.Image, levels: GreyLevels) -> Image.Image:
    """Scales a grey image of more bits down to 8. Pillow's conversion would clip it to white."""
    values = _finite_pixels(image)
    value_type = _value_type(image)
    if value_type in levels:
        black, white = levels[value_type]
    elif image.mode.startswith("I;16"):  # Unsigned integers of 16 bits.
        black = 0
        white = 2**16 - 1
    else:
        darkest, brightest = _value_range(values)
        black, white = _black_and_white(value_type, darkest, brightest)
    span = white - black if white != black else 1
    brightness = np.clip((values - black) / span, 0, 1)
    tiff_tags = getattr(image, "tag_v2", {})
    if tiff_tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:  # Pillow heeds it only up to 8 bits.
        brightness = 1 - brightness
    return Image.fromarray((255 * brightness).round().astype(np.uint8))


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode != "CMYK":  # CMYK has no transparency, and its profile needs the four channels.
        image = _on_white(image)
    if profile:
        with contextlib.suppress(ImageCms.PyCMSError):  # Viewers ignore a profile that misfits.
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            if converted is not None:
                image = converted
    return image.convert("RGB")


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def grey(images: np.ndarray) -> np.ndarray:
    """Converts uint8 [..., 3] in colour to [..., 1] in grey."""
    return (images @ _GREY_WEIGHTS).round().astype(np.uint8)


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """Returns the centre square of [H, W, C], smoothly scaled to [size, size, C], in its type."""
    if image.shape[:2] == (size, size):
        return image
    channels = []
    for channel in np.moveaxis(image, -1, 0).astype(np.float32):
        fitted = ImageOps.fit(Image.fromarray(channel), (size, size), Image.Resampling.BILINEAR)
        channels.append(np.asarray(fitted))
    resized = np.stack(channels, axis=-1)
    if image.dtype.kind != "f":
        resized = resized.round()
    return resized.astype(image.dtype)
