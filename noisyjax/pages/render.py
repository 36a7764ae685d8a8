"""Writing a self-contained HTML page, which needs no server and no network."""

import base64
import functools
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from noisyjax.storage.atomic import replacing

# A whole statement such as `import { f } from "./f.js";`, or the first word of `export const x`.
_IMPORT_OR_EXPORT = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)


def write_page(path: Path, template: Path, modules: Sequence[Path] = (), **values: Any) -> None:
    """Writes the page that `render_page` returns."""
    page = render_page(template, modules, **values)
    with replacing(path) as temporary_path:
        temporary_path.write_text(page, "utf-8")


def render_page(template: Path, modules: Sequence[Path] = (), **values: Any) -> str:
    """Fills in a template that extends page.html. All text in the values is escaped.

    Args:
        template: A Jinja template. It may include the files beside it, and those of this package.
        modules: JavaScript files, each after those that it imports. The page's security policy
            names their hash, so no other script can run in it.
        **values: The template's variables.
    """
    script = _joined_modules(modules)
    if script:
        values["script"] = script
        values["script_hash"] = hashlib.sha256(script.encode()).digest()
    return _environment(template.parent).get_template(template.name).render(values)


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
    """Returns the same environment each time, so that a template is compiled only once."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, Path(__file__).parent]),
        autoescape=True,
        trim_blocks=True,
    )
    environment.filters["base64"] = _as_base64
    return environment


def _joined_modules(modules: Sequence[Path]) -> str:
    """Returns the modules as one script, since a page has no server to import them from."""
    texts = [module.read_text("utf-8") for module in modules]
    return "\n".join(_IMPORT_OR_EXPORT.sub("", text) for text in texts)


def _as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
