"""What every command shares: `--json`."""

import json
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
