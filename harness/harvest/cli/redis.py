"""harvest redis ..."""

import typer

app = typer.Typer(help="Ask a trace what another eviction policy would do.", no_args_is_help=True)
