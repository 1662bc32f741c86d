"""Sites of known make, played by the calibration benchmark's simulator and read as a user's log."""

import numpy as np
import pytest

from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.upstreams import one_upstream
from harvest.lab.balancing.calibration.logs import config_text, log_text
from harvest.lab.balancing.calibration.simulator import simulate
from harvest.lab.balancing.calibration.sites import Policy, Route, Site, draw_traffic


@pytest.fixture
def read_log(tmp_path):
    def read_log(config, text):
        (tmp_path / "nginx.conf").write_text(config)
        (tmp_path / "access.log").write_text(text)
        return one_upstream(read_access_log(tmp_path / "access.log", tmp_path / "nginx.conf"))

    return read_log


@pytest.fixture
def log_of(read_log):
    """The log of these servers, whose requests have a mean work of 0.1 s."""

    def log_of(*servers, method="random", **settings):
        usual = {
            "routes": [Route("GET /", share=1, work=0.1)],
            "policy": Policy(method, (1,) * len(servers)),
            "load": 0.75,
            "requests": 5000,
            "size_spread": 0.5,
            "sizes_repeat": True,
            "whole_seconds": False,
            "wire": 0,
        }
        site = Site(list(servers), **usual | settings)
        traffic = draw_traffic(site, np.random.default_rng(0))
        exchanges = simulate(site, traffic, site.policy, seed=0)
        return read_log(config_text(site), log_text(site, exchanges))

    return log_of
