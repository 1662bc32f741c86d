"""least_time.py NGINX: Harvest's least_time in Lua, beside that of a stock Nginx 1.31 or later.

Both serve the same requests in every shipped scenario with one Nginx worker.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import load_scenario, shipped_scenarios
from harvest.lab.balancing.truth import read_deployment
from harvest.lab.runtime.testbed import open_testbed


class Served(NamedTuple):
    """A deployment's mean latency, and each server's share of its requests."""

    mean: float
    shares: np.ndarray


def read(folder: Path) -> Served:
    """Sum up a deployment's log."""
    log = read_deployment(folder)
    requests = np.bincount(log.decisions["server"], minlength=len(log.servers))
    return Served(log.decisions["latency"].to_numpy().mean(), requests / requests.sum())


def main() -> None:
    """Print a row for each scenario."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("nginx", type=Path)
    stock_nginx = parser.parse_args().nginx.absolute()
    # With several workers, the two differ in what the workers share.
    names = [name for name in shipped_scenarios() if load_scenario(name).nginx.workers == 1]
    deployments = {}
    for seed, name in enumerate(names):
        scenario = load_scenario(name)
        deployments[f"{name}-stock"] = Deployment(scenario, "least_time", seed, nginx=stock_nginx)
        deployments[f"{name}-lua"] = Deployment(scenario, "least_time", seed)

    with tempfile.TemporaryDirectory() as scratch, open_testbed(Path(scratch), "native") as testbed:
        folder = Path(scratch, "run")
        measure(testbed, folder, deployments, "least_time")
        print("scenario   stock s   Lua s   ratio   largest difference in a server's share")
        for name in names:
            stock = read(folder / f"{name}-stock")
            lua = read(folder / f"{name}-lua")
            gap = np.abs(stock.shares - lua.shares).max()
            ratio = lua.mean / stock.mean
            print(f"{name:10} {stock.mean:7.3f} {lua.mean:7.3f} {ratio:7.3f}   {gap:.1%}")


if __name__ == "__main__":
    main()
