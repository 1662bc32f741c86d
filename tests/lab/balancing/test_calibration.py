"""The calibration benchmark's quick form, and checks that its simulator and scores are right."""

import dataclasses
import math

import numpy as np
import pytest

from harvest.core.estimates import Estimate, Evaluation
from harvest.lab.balancing.calibration import software
from harvest.lab.balancing.calibration.kinds import KINDS
from harvest.lab.balancing.calibration.logs import log_text
from harvest.lab.balancing.calibration.scores import score_site, summarise
from harvest.lab.balancing.calibration.simulator import simulate
from harvest.lab.balancing.calibration.sites import Policy, Route, Server, Site, Spell, draw_traffic
from harvest.lab.balancing.calibration.trials import Trial, Truth, ask_harvest, draw_trial

# The first site of one kind from each group: a model that Harvest has, one that it lacks,
# failures, an incident, and traffic.
QUICK_KINDS = ("pools", "oversubscribed", "flaky", "slowdown", "classes")


def test_quick_calibration():
    trials = [draw_trial(kind, seed=0, number=0) for kind in QUICK_KINDS]
    figures = summarise([score_site(trial, ask_harvest(trial)) for trial in trials])
    assert figures.predictions >= 15
    assert figures.median_error <= 0.025
    assert figures.error_90th <= 0.12
    assert figures.supported >= 0.7
    assert figures.coverage >= 0.9
    assert figures.confidently_wrong == 0


def site_of(*servers, method="random", requests=20_000, **settings):
    """Work has a mean of 1 and, like an exponential, a mean square of 2."""
    return Site(
        list(servers),
        [Route("GET /", share=1, work=1)],
        Policy(method, (1,) * len(servers)),
        load=0.5,
        requests=requests,
        size_spread=math.sqrt(math.log(2)),
        sizes_repeat=True,
        whole_seconds=False,
        wire=0,
        **settings,
    )


def play(site):
    return simulate(site, draw_traffic(site, np.random.default_rng(0)), site.policy, seed=0)


@pytest.mark.parametrize(
    "program", [software.Pool(1), software.Stack(1), software.Sharing(1), software.Lanes(2)]
)
def test_the_simulator_agrees_with_queueing_theory(program):
    """At half load, Pollaczek and Khinchine give a mean of 2 for each of these queues."""
    exchanges = play(site_of(Server(program, slowness=[1])))
    assert np.mean([exchange.latency for exchange in exchanges]) == pytest.approx(2, rel=0.06)


def test_a_stopped_server_is_retried_elsewhere_and_taken_out():
    stopped = Server(software.Pool(50), [1], spells=[Spell(0, 2, fault="reset")])
    site = site_of(stopped, Server(software.Pool(100), [1]), requests=2000, max_fails=1)
    exchanges = play(site)
    assert {exchange.status for exchange in exchanges} == {200}
    # It is tried once in each fail_timeout, which Nginx's whole seconds make 11 long.
    retried = log_text(site, exchanges).count('"192.0.2.1:80, 192.0.2.2:80" "502, 200"')
    assert retried == pytest.approx(exchanges[-1].end / 11, abs=1.5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_fixes_a_site(kind):
    first, again, other = (KINDS[kind](np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert 0 < first.rate() < math.inf


HEALTHY = Truth(mean=1, p99=3, error_rate=0, stable_share=1)
RIGHT = Estimate("other", "replay", "supported", "", mean=1.02, low=0.95, high=1.1, p99=3)


@pytest.mark.parametrize(
    ("truth", "changes", "recommended", "wrong"),
    [
        (HEALTHY, {}, "other", 0),
        (HEALTHY._replace(mean=2), {}, None, 1),
        (HEALTHY._replace(mean=2), {"verdict": "extrapolated"}, None, 0),
        (HEALTHY._replace(mean=2), {"high": 2.5}, None, 0),
        (HEALTHY._replace(mean=1.2), {}, "other", 1),
        (HEALTHY._replace(error_rate=0.2), {}, "other", 1),
        (HEALTHY._replace(stable_share=0), {}, None, 1),
        (HEALTHY, {"verdict": "overloaded", "mean": None}, None, 1),
    ],
)
def test_what_counts_as_confidently_wrong(truth, changes, recommended, wrong):
    trial = Trial("pools", "", "", "logging", {"logging": HEALTHY, "other": truth})
    answer = Evaluation([dataclasses.replace(RIGHT, **changes)], recommended, {}, [])
    assert len(score_site(trial, answer).confidently_wrong) == wrong
