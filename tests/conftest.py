"""What all tests share: real servers, the examples, and the `harvest` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from harvest.lab.runtime.testbed import open_testbed

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

HARVEST = str(Path(sys.executable).with_name("harvest"))
# These run suites, which fail if their load is late.
TIMED_FILES = ("test_suites", "test_runs")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem in TIMED_FILES:
            item.add_marker("timed")


@pytest.fixture(scope="session")
def testbed(tmp_path_factory):
    with open_testbed(tmp_path_factory.getbasetemp(), "native") as opened:
        yield opened


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"


class Command:
    """Runs `harvest` in a process of its own, as a user would."""

    path = HARVEST

    def __call__(self, *arguments, stdin="", env=None):
        return subprocess.run(
            [HARVEST, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            env=os.environ | (env or {}),
            timeout=300,
        )

    def json(self, *arguments, **options):
        """Expect success, and return what `--json` printed."""
        done = self(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *arguments, status=2, **options):
        """Expect a failure with no traceback, and return its message."""
        done = self(*arguments, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr


@pytest.fixture(scope="session")
def command():
    return Command()
