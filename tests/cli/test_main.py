"""The entry point: the version, passwords in messages, and signals."""

import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import harvest
from harvest.cli.passwords import HIDDEN, password_pattern

# Runs the real entry point, with one more command that waits for a line and then cleans up.
WAITING_COMMAND = """
import sys
from harvest.cli.main import app, main

@app.command()
def linger():
    try:
        print("ready", flush=True)
        sys.stdin.readline()
    finally:
        print("a progress bar ends", file=sys.stderr, flush=True)
        print("cleaning", flush=True)
        sys.stdin.readline()
        print("clean", flush=True)

main()
"""


def test_the_version_is_the_projects(command):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert harvest.__version__ == project["version"]
    assert command("--version").stdout == f"harvest {project['version']}\n"


def test_help_imports_no_numerical_library():
    script = "import sys, harvest.cli.main; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "polars", "pandas", "pydantic", "numba"} & set(imported)


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["redis", "inspect", "redis://:s3cret@127.0.0.1"], id="as a file"),
        pytest.param(["redis://:s3cret@127.0.0.1"], id="as a command"),
        pytest.param(["plan", "rediss://me:s3cret@127.0.0.1"], id="as an extra argument"),
        pytest.param(["plan", "--", "--to=redis://:s3cret@127.0.0.1"], id="after an equals sign"),
        pytest.param(["train", "-", "--out", "redis://:s3c//ret@127.0.0.1"], id="as a path"),
    ],
)
def test_no_message_shows_a_password(command, arguments):
    message = command.refusal(*arguments)
    assert "s3c" not in message
    assert "@127.0.0.1" in message or "A server's address stands where" in message


@pytest.mark.parametrize(
    ("typed", "message", "shown"),
    [
        ("redis://:a@b@host", "redis://:a@b@host is down", "redis://:***@host is down"),
        ("redis://token@host", "redis://token@host", "redis://***@host"),
        ("me:word@host:6379", "me:word@host:6379", "me:***@host:6379"),
        ("unix:///r?db=1&password=pw", "unix:///r?db=1&password=pw", "unix:///r?db=1&password=***"),
        ("redis://:a\\b@host", r"'redis://:a\\b@host'", "'redis://:***@host'"),
        ("redis://:a%21@host", "redis://:a!@host", "redis://:***@host"),
        ("redis://:abc/d@host", "The port is 'abc'", "The port is '***'"),
        ("redis://:redis@host", "No redis at 'redis://:redis@host'", "No redis at 'redis://:***@host'"),
    ],
)  # fmt: skip
def test_a_password_is_hidden_however_it_is_quoted(typed, message, shown):
    assert password_pattern([typed]).sub(HIDDEN, message) == shown


def test_arguments_without_a_password_hide_nothing():
    assert password_pattern(["redis://host:6379/0", "only:A", "me@2x.csv"]) is None


def start_waiting(hang_up, stderr=None):
    process = subprocess.Popen(
        [sys.executable, "-c", WAITING_COMMAND, "linger"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, hang_up),
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_stop_unwinds_and_cleans_up(stop):
    with start_waiting(signal.SIG_DFL) as process:
        process.send_signal(stop)
        assert process.stdout.readline() == "cleaning\n"
        if stop == signal.SIGHUP:
            # A closing terminal sends a second one.
            process.send_signal(stop)
        assert process.communicate("\n")[0] == "clean\n"
    assert process.returncode == 130


def test_a_terminal_that_has_gone_does_not_break_the_clean_up():
    window, terminal = os.openpty()
    with start_waiting(signal.SIG_DFL, terminal) as process:
        os.close(terminal)
        os.close(window)
        process.send_signal(signal.SIGHUP)
        assert process.stdout.readline() == "cleaning\n"
        assert process.communicate("\n")[0] == "clean\n"


def test_a_hang_up_stops_nothing_under_nohup():
    with start_waiting(signal.SIG_IGN) as process:
        process.send_signal(signal.SIGHUP)
        process.communicate("\n\n")
    assert process.returncode == 0
