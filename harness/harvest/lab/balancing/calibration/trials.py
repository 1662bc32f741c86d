"""A trial is one site's log, with the truth about each policy that Harvest is asked to predict."""

import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from harvest import nginx
from harvest.core.estimates import Evaluation
from harvest.lab.balancing.calibration.kinds import KINDS
from harvest.lab.balancing.calibration.logs import config_text, log_text
from harvest.lab.balancing.calibration.simulator import OK, Exchange, HopelessError, simulate
from harvest.lab.balancing.calibration.sites import Policy, Request, Site, draw_traffic, sent_again

TRUTH_RUNS = 2
# A server has fallen behind for good if, in this last part of a run, it always has more open
# requests than STANDING_QUEUE and three times its capacity.
LAST_PART = 0.2
STANDING_QUEUE = 10
# Candidate weights are whole numbers up to this. Mistaken ones are off by about this in the log.
LARGEST_WEIGHT = 10
WEIGHT_MISTAKE = 0.4


class Truth(NamedTuple):
    """What a policy does, as the average of some runs.

    `stable_share` is the share of runs in which no server fell behind for good.
    """

    mean: float
    p99: float
    error_rate: float
    stable_share: float


@dataclass(frozen=True)
class Trial:
    """The `truths` are by SPEC, and `logging_spec` is the one that wrote the log."""

    kind: str
    config: str
    log: str
    logging_spec: str
    truths: dict[str, Truth]


def draw_trial(kind: str, seed: int, number: int) -> Trial:
    """Draw a kind's site of that number. No kind's sites depend on which other kinds there are."""
    random = np.random.default_rng([seed, zlib.crc32(kind.encode()), number])
    site, traffic, logged = _draw_logged_site(kind, random)
    runs = [sent_again(site, traffic, random) for _ in range(TRUTH_RUNS)]
    truths = {
        _spec(site, policy): _truth(site, runs, policy, random)
        for policy in _candidates(site, random)
    }
    return Trial(kind, config_text(site), log_text(site, logged), _spec(site, site.policy), truths)


def ask_harvest(trial: Trial) -> Evaluation:
    """Evaluate the trial's policies as a user would, from the log and the config alone."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "access.log")
        log.write_text(trial.log)
        config = Path(folder, "nginx.conf")
        config.write_text(trial.config)
        return nginx.evaluate(log, conf=config, policies=list(trial.truths))


def _draw_logged_site(
    kind: str, random: np.random.Generator
) -> tuple[Site, list[Request], list[Exchange]]:
    """A site that cannot carry its own traffic to the end has no log, so another is drawn."""
    while True:
        site = KINDS[kind](random)
        traffic = draw_traffic(site, random)
        try:
            return site, traffic, simulate(site, traffic, site.policy, _seed(random))
        except HopelessError:
            continue


def _candidates(site: Site, random: np.random.Generator) -> list[Policy]:
    """The plain methods, and weights that follow the servers' capacities well and badly."""
    even = site.policy.weights
    capacities = site.capacities()
    mistaken = capacities * random.lognormal(0, WEIGHT_MISTAKE, len(capacities))
    policies = [
        site.policy,
        Policy("random", even),
        Policy("round_robin", even),
        Policy("least_conn", even),
        Policy("round_robin", _weights(capacities)),
        Policy("random", _weights(mistaken)),
    ]
    return list(dict.fromkeys(policies))


def _weights(shares: np.ndarray) -> tuple[int, ...]:
    weights = np.maximum(np.rint(LARGEST_WEIGHT * shares / shares.max()), 1).astype(int)
    return tuple((weights // np.gcd.reduce(weights)).tolist())


def _spec(site: Site, policy: Policy) -> str:
    if policy.weights == site.policy.weights:
        return policy.method
    pairs = zip(site.addresses, policy.weights, strict=True)
    return f"{policy.method}:" + ",".join(f"{address}={weight}" for address, weight in pairs)


def _truth(
    site: Site, runs: list[list[Request]], policy: Policy, random: np.random.Generator
) -> Truth:
    measured = [_measure(site, traffic, policy, _seed(random)) for traffic in runs]
    return Truth(*map(fmean, zip(*measured, strict=True)))


def _measure(site: Site, traffic: list[Request], policy: Policy, seed: int) -> Truth:
    try:
        exchanges = simulate(site, traffic, policy, seed)
    except HopelessError:
        return Truth(np.inf, np.inf, error_rate=0, stable_share=0)
    latency = np.array([exchange.latency for exchange in exchanges])
    return Truth(
        mean=float(latency.mean()),
        p99=float(np.quantile(latency, 0.99)),
        error_rate=fmean(exchange.status != OK for exchange in exchanges),
        stable_share=float(_is_stable(site, exchanges)),
    )


def _is_stable(site: Site, exchanges: list[Exchange]) -> bool:
    last = exchanges[-int(LAST_PART * len(exchanges)) :]
    attempts = [attempt for exchange in last for attempt in exchange.attempts]
    for number, server in enumerate(site.servers):
        loads = [attempt.found_open for attempt in attempts if attempt.peer.number == number]
        if min(loads, default=0) > STANDING_QUEUE + 3 * server.software.capacity():
            return False
    return True


def _seed(random: np.random.Generator) -> int:
    return int(random.integers(2**32))
