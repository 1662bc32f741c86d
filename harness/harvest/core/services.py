"""The servers' own files: config templates, Lua, C and Dockerfiles."""

import json
from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the services inside the package; a checkout has them at its top.
SERVICES = _PACKAGE / "services" if (_PACKAGE / "services").is_dir() else _PACKAGE.parents[1]

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader([SERVICES / "nginx", SERVICES / "redis"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
# JSON's quoting is also Nginx's, Redis's and Lua's, for text without control characters.
_templates.filters["quote"] = lambda text: json.dumps(str(text), ensure_ascii=False)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(**values)
