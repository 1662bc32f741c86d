"""harvest wait, and harvest nginx timeout"""

import typer

app = typer.Typer()
nginx_app = typer.Typer()
