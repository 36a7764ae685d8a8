"""Writing a self-contained page."""

import base64
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from noisyjax.storage.atomic import replacing

# A page has no server to import from, so its modules are joined, each after those that it needs.
_LINKAGE = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)


def write_page(path: Path, template: Path, modules: Sequence[Path] = (), **values: Any) -> None:
    """Fills in a template. All text is escaped, and only the `modules` may run."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    if code := "\n".join(_LINKAGE.sub("", source.read_text("utf-8")) for source in modules):
        values |= {"script": code, "script_hash": hashlib.sha256(code.encode()).digest()}
    with replacing(path) as partial:
        partial.write_text(templates.get_template(template.name).render(values), "utf-8")
