"""Writing the files that people open: self-contained pages, their pictures, and CSV tables."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from noisyjax.data.spreadsheet import guarded
from noisyjax.engine.archive import replacing

_LARGEST = (96, 96)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fills in a template of this package. All text is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("noisyjax.report", "."), autoescape=True, trim_blocks=True
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    with replacing(path) as partial:
        partial.write_text(templates.get_template(template).render(values), "utf-8")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = {
        name: pd.Series(list(map(guarded, cells)), table.index, object)
        for name, cells in table.select_dtypes(exclude="number").items()
    }
    with replacing(path) as partial:
        table.assign(**text).to_csv(partial, index=False, float_format="%.7g")


def thumbnail(image: np.ndarray) -> bytes:
    """A small PNG of [H, W, C] in any type."""
    if image.dtype != np.uint8:
        image = image.astype(float) - image.min()
        image = (255 * image / (image.max() or 1)).astype(np.uint8)
    picture = Image.fromarray(image[..., :3] if image.shape[-1] >= 3 else image[..., 0])
    picture.thumbnail(_LARGEST)
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()
