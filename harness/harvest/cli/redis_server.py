"""The commands of harvest redis that concern a server."""

import typer

app = typer.Typer()
