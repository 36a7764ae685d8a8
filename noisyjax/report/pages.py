"""Writing a self-contained page."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2

from noisyjax.storage.files import replacing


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
