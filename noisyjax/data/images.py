"""Bringing images to one size."""

import numpy as np
from PIL import Image, ImageOps


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """[H, W, C] to [size, size, C], in the same type: the centre square, scaled with smoothing."""
    if image.shape[:2] == (size, size):
        return image
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, -1, 0).astype(np.float32)]
    fitted = [ImageOps.fit(plane, (size, size), Image.Resampling.BILINEAR) for plane in planes]
    result = np.stack([np.asarray(plane) for plane in fitted], axis=-1)
    return (result if image.dtype.kind == "f" else result.round()).astype(image.dtype)
