"""Synthetic incidents of unresponsive machines. No parameter was fitted to any real fleet."""

from typing import NamedTuple

import numpy as np
import pandas as pd

DEFAULT_WAIT = 10
# The median minutes of a brief loss of network.
BRIEF_MINUTES = 1.2
# Each past failure multiplies the odds that a machine is dead by this.
ODDS_FOR_EACH_FAILURE = 1.5


class Hardware(NamedTuple):
    """A kind of machine, with its usual number of VMs and a factor on its odds of dying."""

    name: str
    share: float
    reboot_minutes: float
    vms: float
    frailty: float


class Signal(NamedTuple):
    """An alarm, with the odds that its cause is a brief loss of network, a stall or a death."""

    name: str
    share: float
    brief: float
    stall: float
    dead: float


class System(NamedTuple):
    """An operating system, with the median time that its stalls last."""

    name: str
    share: float
    stall_minutes: float


HARDWARE = [
    Hardware("gen4", share=0.20, reboot_minutes=14, vms=4, frailty=2.0),
    Hardware("gen5", share=0.35, reboot_minutes=9, vms=8, frailty=1.0),
    Hardware("gen6", share=0.35, reboot_minutes=5, vms=14, frailty=0.7),
    Hardware("storage", share=0.10, reboot_minutes=22, vms=5, frailty=1.2),
]
SIGNALS = [
    Signal("heartbeat", share=0.40, brief=3, stall=2, dead=4),
    Signal("network", share=0.25, brief=7, stall=1, dead=1),
    Signal("update", share=0.15, brief=1, stall=7, dead=1),
    Signal("disk", share=0.20, brief=0.5, stall=1, dead=7),
]
SYSTEMS = [
    System("linux", share=0.6, stall_minutes=3.5),
    System("windows", share=0.4, stall_minutes=5.5),
]


def synthetic_incidents(count: int, seed: int) -> pd.DataFrame:
    """Draw incidents that were all given the default wait, and so show what any shorter costs."""
    random = np.random.default_rng(seed)
    hardware = _draw(pd.DataFrame(HARDWARE), count, random)
    signal = _draw(pd.DataFrame(SIGNALS), count, random)
    system = _draw(pd.DataFrame(SYSTEMS), count, random)
    failures = random.geometric(0.55, count) - 1

    dead_odds = signal["dead"] * (hardware["frailty"] * ODDS_FOR_EACH_FAILURE**failures)
    odds = np.array([signal["brief"], signal["stall"], dead_odds])
    cause = (random.random(count) * odds.sum(axis=0) > odds.cumsum(axis=0)).sum(axis=0)
    brief = BRIEF_MINUTES * random.lognormal(0, 0.7, count)
    stalled = system["stall_minutes"].to_numpy() * random.lognormal(0, 0.4, count)
    never = np.full(count, np.inf)
    recovery = np.choose(cause, [brief, stalled, never]).round(2)
    came_back = recovery <= DEFAULT_WAIT

    vms = np.ceil(hardware["vms"] * random.lognormal(0, 0.6, count)).astype(int)
    reboot = (hardware["reboot_minutes"] * random.lognormal(0, 0.2, count)).round(1)
    return pd.DataFrame(
        {
            "hardware": hardware["name"],
            "os": system["name"],
            "signal": signal["name"],
            "past_failures": failures,
            "vms": vms,
            "waited_min": DEFAULT_WAIT,
            "came_back": np.where(came_back, "yes", "no"),
            "recovery_min": np.where(came_back, recovery, np.nan),
            "reboot_cost_min": reboot,
        }
    )


def _draw(kinds: pd.DataFrame, count: int, random: np.random.Generator) -> pd.DataFrame:
    """Give each incident a row of `kinds`, by their shares."""
    chosen = random.choice(len(kinds), count, p=kinds["share"].to_numpy())
    return kinds.iloc[chosen].reset_index(drop=True)
