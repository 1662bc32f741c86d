"""Runs many scenarios in rounds, each with as many as the load generator can feed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import Scenario, load_scenario, shipped_scenarios
from harvest.lab.records import SETTINGS
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import Options

# What one core can generate with room to spare.
REQUESTS_PER_SECOND = 950
_SCENARIOS = TypeAdapter(dict[str, Scenario])

# Deployments, by name, that should run at the same time.
Group = Mapping[str, Deployment]


def choose_scenarios(folder: Path, options: Options, quick_seconds: float) -> dict[str, Scenario]:
    """Take the user's scenarios, or else all that are shipped, and keep them in the folder."""
    scenarios = dict(options.scenarios)
    if not scenarios:
        scenarios = {name: load_scenario(name) for name in shipped_scenarios()}
    if options.quick:
        brief = {"seconds": quick_seconds, "warmup": 0}
        scenarios = {name: full.model_copy(update=brief) for name, full in scenarios.items()}
    (folder / SETTINGS).write_bytes(_SCENARIOS.dump_json(scenarios, indent=2))
    return scenarios


def stored_scenarios(folder: Path) -> dict[str, Scenario]:
    """Read back what `choose_scenarios` kept."""
    return _SCENARIOS.validate_json((folder / SETTINGS).read_bytes())


def measure_in_rounds(
    testbed: Testbed, folder: Path, prefix: str, groups: Sequence[Group], label: str
) -> None:
    """Measure every deployment, with round N in `folder`/PREFIX-N."""
    rounds = _pack(groups)
    for number, deployments in enumerate(rounds, start=1):
        place = folder / f"{prefix}-{number}"
        measure(testbed, place, deployments, f"{label}: round {number} of {len(rounds)}")


def find_deployment(folder: Path, prefix: str, name: str) -> Path:
    """Return a deployment's folder, or a path that does not exist if no round has it."""
    for place in folder.glob(f"{prefix}-*"):
        if (place / name).exists():
            return place / name
    return folder / name


def _pack(groups: Sequence[Group]) -> list[dict[str, Deployment]]:
    """Fill rounds in order. A group stays together, if one round can hold it."""
    parts: list[Group] = []
    for group in groups:
        if _rate(group) <= REQUESTS_PER_SECOND:
            parts.append(group)
        else:
            parts += [{name: deployment} for name, deployment in group.items()]

    rounds: list[dict[str, Deployment]] = [{}]
    for part in parts:
        if rounds[-1] and _rate(rounds[-1]) + _rate(part) > REQUESTS_PER_SECOND:
            rounds.append({})
        rounds[-1].update(part)
    return rounds


def _rate(group: Group) -> float:
    return sum(deployment.scenario.total_rate for deployment in group.values())
