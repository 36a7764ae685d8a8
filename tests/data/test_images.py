"""Each form of image file, beside the plain picture."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from noisyjax import InputError, load_dataset
from noisyjax.data.images import decode as images
from noisyjax.data.images.decode import Unreadable, read_image, read_square

_Y, _X = np.indices((40, 60))
RGB = np.stack([4 * _X, 6 * _Y, 200 - 2 * _X - _Y], axis=-1).astype(np.uint8)  # No symmetry.
GREY = RGB[..., 2]
AS_RGB = np.stack([GREY] * 3, axis=-1)
ALPHA = (4 * _X[..., None]).astype(np.uint8)
PALETTE = np.array([[255, 0, 0], [0, 90, 0], [10, 20, 200]], np.uint8)
INDEX = (_X // 20).astype(np.uint8)


def on_white(colours):
    return colours * (ALPHA / 255) + (255 - ALPHA)


def with_palette():
    image = Image.fromarray(INDEX)
    image.putpalette(PALETTE.tobytes())
    return image


def cmyk():
    inks = np.dstack([255 - RGB, np.zeros_like(GREY)])
    return Image.frombytes("CMYK", (60, 40), inks.tobytes())


def big_endian():
    return Image.frombytes("I;16B", (60, 40), (GREY.astype(int) * 257).astype(">u2").tobytes())


PLAIN = Image.fromarray(RGB)
FORMS = {
    **{f"a.{end}": (PLAIN, RGB) for end in ("jpg", "JPEG", "png", "PNG", "WebP", "bmp", "TIF")},
    "grey.jpg": (Image.fromarray(GREY), AS_RGB),
    "grey.png": (Image.fromarray(GREY), AS_RGB),
    "deep.png": (Image.fromarray(GREY.astype(np.uint16) * 257), AS_RGB),
    "deep.tiff": (Image.fromarray(GREY.astype(np.uint16) * 257), AS_RGB),
    "deep-big-endian.tiff": (big_endian(), AS_RGB),
    "float.tiff": (Image.fromarray(GREY / np.float32(255)), AS_RGB),
    "bits.png": (Image.fromarray(GREY > 100), 255 * (AS_RGB > 100)),
    "palette.png": (with_palette(), PALETTE[INDEX]),
    "palette.bmp": (with_palette(), PALETTE[INDEX]),
    "palette.gif": (with_palette(), PALETTE[INDEX]),
    "alpha.png": (Image.fromarray(np.dstack([RGB, ALPHA])), on_white(RGB)),
    "alpha.webp": (Image.fromarray(np.dstack([RGB, ALPHA])), on_white(RGB)),
    "grey-alpha.png": (Image.fromarray(np.dstack([GREY, ALPHA])), on_white(AS_RGB)),
    "cmyk.jpg": (cmyk(), RGB),
    "cmyk.tiff": (cmyk(), RGB),
}


def error(path, expected):
    return abs(np.asarray(read_image(path, 100), float) - expected).mean()


@pytest.mark.parametrize("name", FORMS)
def test_a_form_reads_as_the_plain_picture(tmp_path, name):
    image, expected = FORMS[name]
    image.save(tmp_path / name)
    lossy = name.lower().endswith(("jpg", "jpeg", "webp"))
    assert error(tmp_path / name, expected) < (2.5 if lossy else 0.5)


def test_a_transparent_palette_entry_is_white(tmp_path):
    with_palette().save(tmp_path / "a.png", transparency=1)
    assert error(tmp_path / "a.png", np.where(INDEX[..., None] == 1, 255, PALETTE[INDEX])) == 0


# How a camera stores the upright picture, for each EXIF orientation.
STORED = {
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


@pytest.mark.parametrize("end", ["jpg", "png", "webp", "tiff"])
def test_exif_turns_the_picture_upright(tmp_path, end):
    for orientation, stored in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(stored).save(tmp_path / f"a.{end}", exif=exif)
        assert error(tmp_path / f"a.{end}", RGB) < 2.5, orientation


def test_a_colour_profile_is_applied_and_a_broken_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    PLAIN.save(tmp_path / "a.png", icc_profile=swapped)
    assert error(tmp_path / "a.png", RGB[..., ::-1]) < 1
    PLAIN.save(tmp_path / "a.png", icc_profile=b"nonsense")
    assert error(tmp_path / "a.png", RGB) == 0


def test_the_square_is_the_centre(tmp_path):
    PLAIN.save(tmp_path / "a.png")
    assert (read_square(tmp_path / "a.png", 40) == RGB[:, 10:50]).all()


def test_what_cannot_be_read_says_why(tmp_path, monkeypatch):
    def refused(content, reason):
        (tmp_path / "a.png").write_bytes(content)
        with pytest.raises(Unreadable, match=reason):
            read_image(tmp_path / "a.png", 8)

    PLAIN.save(whole := io.BytesIO(), "PNG")
    refused(b"", "no JPEG")
    refused(whole.getvalue()[:80], "damaged")
    monkeypatch.setattr(images, "MAX_PIXELS", 2399)
    refused(whole.getvalue(), "megapixels")


@pytest.mark.parametrize(("bits", "end"), [(10, "png"), (12, "tiff"), (16, "png")])
def test_deep_grey_keeps_its_contrast_on_one_scale_for_the_set(tmp_path, bits, end):
    for name, brightest in (("dim", 50), ("bright", 200)):
        (tmp_path / name).mkdir()
        values = np.full((32, 32), round(brightest / 255 * (2**bits - 1)), np.uint16)
        Image.fromarray(values).save(tmp_path / name / f"a.{end}")
    data = load_dataset(tmp_path, encoder="none", progress=False)
    assert data.x[:, 0, 0, 0].tolist() == [200, 50]


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_white_is_zero_tiff_is_not_inverted(tmp_path, kind):
    most = np.iinfo(kind).max
    Image.fromarray(most - GREY.astype(kind) * kind(most // 255)).save(tmp_path / "a.tif")
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    content = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(content.replace(black_is_zero, black_is_zero[:-2] + b"\0\0"))
    assert error(tmp_path / "a.tif", AS_RGB) == 0


def test_resizing_counts_both_splits_and_the_copy_that_training_takes(tmp_path, monkeypatch):
    x = np.zeros((10, 4, 4, 3), np.uint8)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=np.arange(10) % 2, x_test=x, y_test=[0] * 10)
    one_split = 10 * 64 * 64 * 3
    monkeypatch.setattr("noisyjax.memory.available_bytes", lambda: 3.9 * one_split)
    with pytest.raises(InputError, match="smaller image_size"):
        load_dataset(tmp_path / "a.npz", image_size=64)
    assert load_dataset(tmp_path / "a.npz", image_size=63).x.shape == (10, 63, 63, 3)
