"""Runs many scenarios, as many at a time as the load generator can feed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Scenario, load_scenario, shipped_scenarios
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import Options

# What one core can generate with room to spare.
REQUESTS_PER_SECOND = 950
_SETTINGS = TypeAdapter(dict[str, Scenario])


def choose_scenarios(folder: Path, options: Options, quick_seconds: float) -> dict[str, Scenario]:
    """The user's, or else all that are shipped. They are kept in the folder."""
    scenarios = dict(options.scenarios) or {n: load_scenario(n) for n in shipped_scenarios()}
    if options.quick:
        brief = {"seconds": quick_seconds, "warmup": 0}
        scenarios = {name: s.model_copy(update=brief) for name, s in scenarios.items()}
    (folder / "settings.json").write_bytes(_SETTINGS.dump_json(scenarios, indent=2))
    return scenarios


def stored_scenarios(folder: Path) -> dict[str, Scenario]:
    return _SETTINGS.validate_json((folder / "settings.json").read_bytes())


def measure_in_rounds(
    testbed: Testbed,
    folder: Path,
    prefix: str,
    groups: Sequence[Mapping[str, Deployment]],
    label: str,
) -> None:
    """Into `folder`/PREFIX-N. A group stays together, if one round can hold it."""
    rounds: list[dict[str, Deployment]] = [{}]
    for group in groups:
        fits = _rate(group) <= REQUESTS_PER_SECOND
        for part in [group] if fits else [{name: group[name]} for name in group]:
            if rounds[-1] and _rate(rounds[-1]) + _rate(part) > REQUESTS_PER_SECOND:
                rounds.append({})
            rounds[-1] |= part
    for count, batch in enumerate(rounds, start=1):
        measure(
            testbed, folder / f"{prefix}-{count}", batch, f"{label}: round {count} of {len(rounds)}"
        )


def find_deployment(folder: Path, prefix: str, name: str) -> Path:
    """A path that does not exist, if no round has it."""
    places = (place / name for place in folder.glob(f"{prefix}-*"))
    return next(filter(Path.exists, places), folder / name)


def _rate(deployments: Mapping[str, Deployment]) -> float:
    return sum(d.scenario.rate * d.scenario.replicas for d in deployments.values())
