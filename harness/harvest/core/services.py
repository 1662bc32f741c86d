"""This module finds the servers' own files: config templates, Lua, C and Dockerfiles."""

import json
from pathlib import Path

import jinja2


def _find_services() -> Path:
    """A wheel carries the servers' folders inside the package. A checkout has them at its top."""
    package = Path(__file__).parents[1]
    packaged = package / "services"
    return packaged if packaged.is_dir() else package.parents[1]


def _quote(text: object) -> str:
    """JSON's quoting is also Nginx's, Redis's and Lua's, for text without control characters."""
    return json.dumps(str(text), ensure_ascii=False)


SERVICES = _find_services()

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader([SERVICES / "nginx", SERVICES / "redis"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["quote"] = _quote


def render(template: str, **values: object) -> str:
    """Fill in one of the templates under nginx/ or redis/."""
    return _templates.get_template(template).render(**values)
