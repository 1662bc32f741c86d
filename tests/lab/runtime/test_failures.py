import json
import socket

import pytest

from harvest import RunError
from harvest.lab.balancing import servers
from harvest.lab.eviction import redis_server
from harvest.lab.runtime import locust, programs


@pytest.fixture
def busy_port(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        for module in (servers, redis_server):
            monkeypatch.setattr(module, "free_port", lambda: stranger.getsockname()[1])
        yield


def test_nginx_on_a_busy_port_says_so(testbed, tmp_path, busy_port):
    with (
        pytest.raises(RunError, match="Address already in use"),
        servers.proxy(testbed, tmp_path / "nginx", [[1]], "random"),
    ):
        pass


def test_redis_on_a_busy_port_says_so(testbed, tmp_path, busy_port):
    with (
        pytest.raises(RunError, match="Address already in use"),
        redis_server.cache(testbed, tmp_path / "redis", {}),
    ):
        pass


def test_a_missing_program_is_named_with_the_fix(tmp_path):
    with pytest.raises(RunError, match=r"no-such-server is not installed.*harvest setup"):
        programs._find("usr/sbin/no-such-server", tmp_path)


def test_a_generator_that_fell_behind_fails_the_run(tmp_path):
    (tmp_path / "load.json").write_text(json.dumps({"lag_p99": 0.4}))
    with pytest.raises(RunError, match="400 ms late"):
        locust.check_kept_up(tmp_path, most_lag=0.1)
