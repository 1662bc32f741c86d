"""This is the entry point, and the one place where errors become messages and exit codes."""

import atexit
import gc
import os
import signal
import sys
from functools import partial
from typing import Annotated, NoReturn

import typer

import harvest
from harvest.cli import (
    decisions,
    nginx,
    nginx_server,
    passwords,
    redis,
    redis_server,
    small,
    testbed,
    waiting,
)
from harvest.core import progress
from harvest.core.errors import HarvestError
from harvest.report.terminal import printable

ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
STDOUT = 1
STDERR = 2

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


def _show_version(asked: bool) -> None:
    if asked:
        print(f"harvest {harvest.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Declare the options that come before a command."""


def main() -> None:
    """Run the command that the process was started with."""
    passwords.hide_on_stderr(sys.argv[1:])
    progress.console.quiet = False
    _collect_garbage_rarely()
    _unwind_on_signals()
    try:
        app()
    except HarvestError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        _fail(message, HarvestError.exit_code)


def _collect_garbage_rarely() -> None:
    # Collecting as often as Python would adds a tenth to the time of importing the libraries,
    # and collecting them at the end as much again.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _unwind_on_signals() -> None:
    """Make each signal that asks us to stop raise KeyboardInterrupt, so that clean-up runs."""
    # SIGINT is set too, since a shell starts its background jobs with it ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Under nohup, the user has asked that a hang-up stop nothing.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        terminals = [descriptor for descriptor in (STDOUT, STDERR) if os.isatty(descriptor)]
        signal.signal(signal.SIGHUP, partial(_hang_up, terminals))


def _hang_up(terminals: list[int], number: int, frame: object) -> NoReturn:
    # A closing terminal sends two, the shell's and the kernel's. The second must not cut short
    # the clean-up that the first began.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Nor must a write to that terminal, which fails once it has gone.
    for descriptor in terminals:
        if not os.isatty(descriptor):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    raise KeyboardInterrupt


def _fail(message: str, exit_code: int) -> NoReturn:
    print(f"harvest: {printable(message)}", file=sys.stderr)
    sys.exit(exit_code)
