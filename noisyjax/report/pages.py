"""Writing the files that people open: self-contained pages, and CSV tables."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from noisyjax.data.spreadsheet import guarded
from noisyjax.files import replacing


def write_page(path: Path, template: str, script: str | None = None, **values: Any) -> None:
    """Fills in a template of this package. All text is escaped, and only `script` may run."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("noisyjax.report", "."), autoescape=True, trim_blocks=True
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    if script:
        code = Path(__file__).with_name(script).read_text("utf-8")
        values |= {"script": code, "script_hash": hashlib.sha256(code.encode()).digest()}
    with replacing(path) as partial:
        partial.write_text(templates.get_template(template).render(values), "utf-8")


def write_csv(path: Path, table: pd.DataFrame, digits: int | None = 7) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = {
        name: pd.Series(list(map(guarded, cells)), table.index, object)
        for name, cells in table.select_dtypes(exclude="number").items()
    }
    table = table.assign(**text).rename(columns=guarded)
    with replacing(path) as partial:
        table.to_csv(partial, index=False, float_format=digits and f"%.{digits}g")
