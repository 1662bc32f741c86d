"""Synthetic incidents of unresponsive machines. No parameter was fitted to any real fleet."""

import numpy as np
import pandas as pd

DEFAULT_WAIT = 10
# Share of the fleet, minutes to reboot, usual number of VMs, and a factor on the odds of dying.
HARDWARE = {
    "gen4": (0.20, 14, 4, 2.0),
    "gen5": (0.35, 9, 8, 1.0),
    "gen6": (0.35, 5, 14, 0.7),
    "storage": (0.10, 22, 5, 1.2),
}
# Share of incidents, and the odds of a brief loss of network, a stall and a dead machine.
SIGNALS = {
    "heartbeat": (0.40, 3, 2, 4),
    "network": (0.25, 7, 1, 1),
    "update": (0.15, 1, 7, 1),
    "disk": (0.20, 0.5, 1, 7),
}
# Share of the fleet, and the median minutes that a stall lasts.
SYSTEMS = {"linux": (0.6, 3.5), "windows": (0.4, 5.5)}
BRIEF_MINUTES = 1.2


def synthetic_incidents(count: int, seed: int) -> pd.DataFrame:
    """Every machine is given the default wait, so the table shows what each shorter one costs."""
    random = np.random.default_rng(seed)

    def draw(kinds: dict[str, tuple[float, ...]]) -> tuple[np.ndarray, np.ndarray]:
        figures = np.array(list(kinds.values()))
        chosen = random.choice(len(kinds), count, p=figures[:, 0])
        return np.array(list(kinds))[chosen], figures[chosen, 1:].T

    hardware, (reboot, vms, frailty) = draw(dict(HARDWARE))
    signal, odds = draw(dict(SIGNALS))
    system, (stall,) = draw(dict(SYSTEMS))
    failures = random.geometric(0.55, count) - 1
    odds[2] *= frailty * 1.5**failures
    cause = (random.random(count) * odds.sum(axis=0) > odds.cumsum(axis=0)).sum(axis=0)
    brief = BRIEF_MINUTES * random.lognormal(0, 0.7, count)
    stalled = stall * random.lognormal(0, 0.4, count)
    recovery = np.choose(cause, [brief, stalled, np.full(count, np.inf)]).round(2)
    came_back = recovery <= DEFAULT_WAIT
    return pd.DataFrame(
        {
            "hardware": hardware,
            "os": system,
            "signal": signal,
            "past_failures": failures,
            "vms": np.ceil(vms * random.lognormal(0, 0.6, count)).astype(int),
            "waited_min": DEFAULT_WAIT,
            "came_back": np.where(came_back, "yes", "no"),
            "recovery_min": np.where(came_back, recovery, np.nan),
            "reboot_cost_min": (reboot * random.lognormal(0, 0.2, count)).round(1),
        }
    )
