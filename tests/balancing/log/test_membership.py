"""The addresses in a log are matched to the groups and servers in a config."""

import pytest

from harvest.balancing.log.access_log import read_access_log
from harvest.balancing.log.upstreams import one_upstream, split_upstreams

A = "10.0.0.1:80"
B = "10.0.0.2:80"


@pytest.fixture
def read(tmp_path):
    def read(upstreams, addresses):
        (tmp_path / "nginx.conf").write_text(
            f"log_format f '$msec $status $request_time $upstream_addr'; {upstreams}"
        )
        lines = [f"1800000000.000 200 0.100 {address}\n" for address in addresses]
        (tmp_path / "access.log").write_text("".join(lines))
        return read_access_log(tmp_path / "access.log", tmp_path / "nginx.conf")

    return read


@pytest.mark.parametrize(
    ("second_line", "weight"), [("weight=3", 5), ("weight=3 down", 2), ("backup", 2)]
)
def test_a_server_listed_twice_has_the_share_of_its_live_lines(read, second_line, weight):
    block = f"upstream app {{ server {A} weight=2; server {B}; server {A} {second_line}; }}"
    first, second = one_upstream(read(block, [A, B])).upstream.servers
    assert (first.address, first.weight, first.down, first.backup) == (A, weight, False, False)
    assert (second.address, second.weight) == (B, 1)


def test_a_server_given_by_name_is_found_by_its_port(read):
    blocks = "upstream app { server web:80 weight=3; } upstream api { server api:81; }"
    groups = split_upstreams(read(blocks, [A, A, "10.0.0.9:81", "10.0.0.9:82"]))
    assert {name: group.servers for name, group in groups.items()} == {
        "app": [A],
        "api": ["10.0.0.9:81"],
        "(not in the config)": ["10.0.0.9:82"],
    }
    assert groups["app"].upstream.servers[0].weight == 3
