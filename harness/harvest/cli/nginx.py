"""harvest nginx ..."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.cli.output import Json, print_json
from harvest.report.terminal import print_tables

app = typer.Typer(
    help="Ask an access log what another balancing policy would do.", no_args_is_help=True
)

Logs = Annotated[list[str], typer.Argument(metavar="LOG...", help="Plain or gzipped; - is stdin.")]
Conf = Annotated[Path | None, typer.Option(help="nginx.conf, or the output of `nginx -T`.")]
Format = Annotated[
    str | None, typer.Option(help="A log_format in single quotes, or ingress-nginx.")
]


@app.command()
def inspect(
    logs: Logs, conf: Conf = None, log_format: Format = None, as_json: Json = False
) -> None:
    """Describe each upstream and server, and say what the log can answer."""
    found = harvest.nginx.inspect(logs, conf=conf, log_format=log_format)
    if as_json:
        print_json(found.summary())
    else:
        from harvest.report.answers import inspection_tables

        print_tables(inspection_tables(found))
