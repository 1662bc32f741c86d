"""least_time.py NGINX: Harvest's least_time in Lua, beside that of a stock Nginx 1.31 or later.

Both serve the same requests in every shipped scenario with one Nginx worker.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from harvest.lab.balancing import truth
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import load_scenario, shipped_scenarios
from harvest.lab.runtime.testbed import open_testbed

builds = {"stock": Path(sys.argv[1]).absolute(), "lua": None}
scenarios = {name: load_scenario(name) for name in shipped_scenarios()}
# Without a zone, stock workers count alone, and the Lua balancer's never do.
scenarios = {name: scenario for name, scenario in scenarios.items() if scenario.nginx.workers == 1}

with tempfile.TemporaryDirectory() as scratch, open_testbed(Path(scratch), "native") as testbed:
    deployments = {
        f"{name}-{build}": Deployment(scenario, "least_time", seed, nginx=nginx)
        for seed, (name, scenario) in enumerate(scenarios.items())
        for build, nginx in builds.items()
    }
    measure(testbed, Path(scratch, "run"), deployments, "least_time")
    print("scenario   stock s   Lua s   ratio   largest difference in a server's share")
    for name in scenarios:
        stock, lua = (
            truth.read_deployment(Path(scratch, "run", f"{name}-{b}")).decisions for b in builds
        )
        means = [log["latency"].to_numpy().mean() for log in (stock, lua)]
        shares = [np.bincount(log["server"], minlength=3) / len(log) for log in (stock, lua)]
        gap = np.abs(shares[0] - shares[1]).max()
        print(f"{name:10} {means[0]:7.3f} {means[1]:7.3f} {means[1] / means[0]:7.3f}   {gap:.1%}")
