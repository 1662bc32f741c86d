"""A page is a report as one HTML file that needs nothing else: its plots are inside it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from harvest.core.files import write_whole
from harvest.report import plots
from harvest.report.findings import Findings
from harvest.report.terminal import checks_table

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("harvest.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(
    path: Path,
    sections: Sequence[Findings],
    facts: Mapping[str, object],
    failure: str | None = None,
) -> dict[str, str]:
    """Write a page, and return each plot's SVG by name for a caller that keeps those too.

    A `failure` opens the page, and the `facts` about how it was made close it.
    """
    drawings = {}
    for section in sections:
        for plot in section.plots:
            drawings[plot.name] = plots.svg(plot)
    images = {name: base64.b64encode(svg.encode()).decode() for name, svg in drawings.items()}
    page = _templates.get_template("page.html.j2").render(
        sections=sections, facts=facts, failure=failure, images=images, checks_table=checks_table
    )
    write_whole(path, page)
    return drawings
