from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harvest import InputError
from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.upstreams import one_upstream
from harvest.balancing.policy import catalogue
from harvest.balancing.policy.format import BalancingPolicy, ServerTerm
from harvest.core.policy_file import Lowest
from harvest.lab.balancing import servers
from harvest.lab.balancing.scenario import Server
from harvest.lab.runtime.processes import free_port

LEAST_LOADED = BalancingPolicy(
    score=[ServerTerm(weight=1, features=["connections"])], rule=Lowest()
)


def backend(work):
    return Server(work=work).model_dump() | {"database": None, "faults": []}


def get(port):
    return requests.get(f"http://127.0.0.1:{port}/group0/", timeout=10).status_code


def read(folder):
    return one_upstream(read_access_log(folder / "access.log.gz", folder / "nginx.conf"))


def test_least_connections_spreads_simultaneous_requests_and_logs_propensities(testbed, tmp_path):
    policy = LEAST_LOADED
    with (
        servers.backends(testbed, tmp_path, [backend(0.6)] * 2) as (_, ports),
        servers.proxy(testbed, tmp_path / "nginx", [ports], policy, 0) as (_, port),
        ThreadPoolExecutor(8) as pool,
    ):
        assert set(pool.map(get, [port] * 8)) == {200}
    decisions = read(tmp_path / "nginx").decisions
    assert decisions["server"].sum() == 4
    assert sorted(decisions["propensity"]) == [0.5] * 4 + [1] * 4


def test_a_retry_goes_elsewhere_and_leaks_no_count(testbed, tmp_path):
    policy = LEAST_LOADED
    with (
        servers.backends(testbed, tmp_path, [backend(0.001)]) as (_, ports),
        servers.proxy(testbed, tmp_path / "nginx", [[free_port(), *ports]], policy, 0) as (_, port),
    ):
        assert {get(port) for _ in range(20)} == {200}
    log = read(tmp_path / "nginx")
    assert len(log.attempts) > len(log.decisions) == 20
    assert set(log.decisions["seen"]) == {"0,0"}


def test_a_policy_for_other_servers_is_refused(testbed, tmp_path):
    policy = catalogue.weighted_random({"elsewhere": 1})
    with (
        pytest.raises(InputError, match="is for the servers elsewhere"),
        servers.proxy(testbed, tmp_path / "nginx", [[free_port()]], policy, 0),
    ):
        pass
