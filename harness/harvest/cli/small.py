"""harvest small ..."""

import typer

app = typer.Typer(help="Learn load indices and a migration policy.", no_args_is_help=True)
