"""The entry point, and the one place where errors become exit codes."""

import atexit
import gc
import signal
import sys
from typing import NoReturn

import typer

from harvest.cli import decisions, nginx, nginx_server, redis, redis_server, small, testbed, waiting
from harvest.core import progress
from harvest.core.errors import HarvestError
from harvest.report.terminal import printable

app = typer.Typer(
    help="Predict, learn and test Nginx and Redis policies from logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(testbed.app)
app.add_typer(decisions.app)
app.add_typer(waiting.app)
app.add_typer(nginx.app, name="nginx")
app.add_typer(redis.app, name="redis")
app.add_typer(small.app, name="small")
nginx.app.add_typer(nginx_server.app)
nginx.app.add_typer(waiting.nginx_app)
redis.app.add_typer(redis_server.app)


def main() -> None:
    progress.console.quiet = False
    # Collecting as often as Python would adds a tenth to the time of importing the libraries,
    # and collecting them at the end as much again.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A shell starts background jobs deaf to SIGINT. Both signals should unwind and clean up.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        app()
    except HarvestError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), 1)


def _fail(message: str, exit_code: int) -> NoReturn:
    print(f"harvest: {printable(message)}", file=sys.stderr)
    sys.exit(exit_code)
