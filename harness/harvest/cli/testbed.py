"""The testbed's commands: `harvest run`, `harvest report` and `harvest setup`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import harvest
from harvest.cli.output import Json, print_json
from harvest.core.progress import console, task
from harvest.lab.registry import DEFAULT, SUITES
from harvest.report.findings import Table
from harvest.report.terminal import print_findings, print_tables, printable

if TYPE_CHECKING:
    from harvest.lab.folders import Run

app = typer.Typer()


@app.command()
def run(
    suites: Annotated[
        list[str] | None, typer.Argument(metavar="[SUITE]...", help="Default: table2 table3.")
    ] = None,
    list_suites: Annotated[bool, typer.Option("--list", help="List the suites.")] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Check the machinery, not accuracy.")
    ] = False,
    runtime: Annotated[
        Literal["docker", "native"] | None,
        typer.Option(help="Default: docker where an engine answers."),
    ] = None,
    out: Annotated[Path, typer.Option(help="Where runs are kept.")] = Path("results"),
    seed: Annotated[
        int, typer.Option(min=0, max=2**31, help="Seeds the load and the policies.")
    ] = 0,
    scenario: Annotated[
        list[str] | None, typer.Option(help="A shipped scenario's name, or a TOML file.")
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--input", help="Your own incidents for machine-health, or trace for eviction."
        ),
    ] = None,
    load_workers: Annotated[int, typer.Option(help="Locust processes that send HTTP load.")] = 1,
    as_json: Json = False,
) -> None:
    """Run experiments on real Nginx and Redis."""
    if list_suites:
        measures = {name: entry.measures for name, entry in SUITES.items()}
        _show_pairs("Suites", ["Name", "Measures"], measures, as_json)
        return
    finished = harvest.run(
        suites or DEFAULT,
        quick=quick,
        runtime=runtime,
        out=out,
        seed=seed,
        scenarios=scenario or (),
        inputs=inputs or (),
        load_workers=load_workers,
    )
    _show_run(finished, as_json)


@app.command()
def report(run_dir: Path, as_json: Json = False) -> None:
    """Analyse a stored run again."""
    stored = harvest.report_run(run_dir)
    if stored.failure:
        console.print(printable(stored.failure), soft_wrap=True)
    _show_run(stored, as_json)


@app.command()
def setup(as_json: Json = False) -> None:
    """Fetch Debian's Nginx and Redis for native runs. Needs no root, and starts nothing."""
    # Imported here, so that the other commands start quickly.
    from harvest.eviction.deploy.building import build_module
    from harvest.lab.runtime.debian import ensure_servers

    with task("Setting up Nginx and Redis"):
        places = {"servers": str(ensure_servers()), "module": str(build_module())}
    _show_pairs("Ready", ["What", "Where"], places, as_json)


def _show_pairs(title: str, header: list[str], pairs: dict[str, str], as_json: bool) -> None:
    if as_json:
        print_json(pairs)
    else:
        print_tables([Table(title, header, list(pairs.items()), wordy=(0, 1))])


def _show_run(finished: "Run", as_json: bool) -> None:
    """Print the findings, and exit with status 1 if a check failed."""
    if as_json:
        print_json(finished.summary())
    else:
        for findings in finished.findings.values():
            print_findings(findings)
    raise typer.Exit(0 if finished.passed else 1)
