"""Logs of servers with no queues, where what a time-out would do can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest

from harvest.balancing.log.nginx_config import Retries
from harvest.timeouts.api import timeout
from harvest.timeouts.report import edits_text, timeout_tables
from harvest.timeouts.results import TimeoutEstimate
from harvest.timeouts.routes import Setting
from harvest.timeouts.search import Search

COUNT = 2500
CONF = """
log_format t '$msec "$request" $status $request_time "$upstream_addr" "$upstream_status" "$upstream_response_time" "$upstream_header_time"';
upstream app { SERVERS }
server { location / { proxy_pass http://app; INSIDE } }
"""


def traffic(seed=0):
    """Requests of about 50 ms for 200 URLs, of which one in 25 stalls for 4 s."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "arrival": 1.8e9 + np.sort(random.uniform(0, COUNT / 20, COUNT)),
            "method": "GET",
            "url": [f"/items/{n}" for n in random.integers(200, size=COUNT)],
            "work": 0.05 * random.lognormal(0, 0.3, COUNT),
            "stall": 4.0 * (random.random(COUNT) < 0.04),
            "body": 0.0,
            "status": 200,
        }
    )


@pytest.fixture
def ask(tmp_path):
    def ask(requests, servers=3, inside="", method="", **options):
        lines = []
        for number, r in enumerate(requests.itertuples()):
            took, server = r.work + r.stall + r.body, f"192.0.2.{number % servers}:80"
            lines.append(f'{r.arrival + took:.3f} "{r.method} {r.url} HTTP/1.1" {r.status} {took:.3f} "{server}" "{r.status}" "{took:.3f}" "{took - r.body:.3f}"\n')  # fmt: skip
        (tmp_path / "access.log").write_text("".join(sorted(lines)))
        upstream = method + " ".join(f"server 192.0.2.{n};" for n in range(servers))
        (tmp_path / "nginx.conf").write_text(
            CONF.replace("SERVERS", upstream).replace("INSIDE", inside)
        )
        return timeout(tmp_path / "access.log", conf=tmp_path / "nginx.conf", **options)

    return ask


def test_stalls_that_are_bad_luck_are_retried_and_writes_are_not(ask):
    requests = traffic()
    requests.loc[::5, ["method", "url"]] = "POST", "/orders"
    found = ask(requests, inside="proxy_next_upstream error timeout non_idempotent;")
    reads, writes = found.class_rows
    assert found.recommended == "proposed"
    assert (reads["class"], reads["tries"], writes["timeout"]) == ("GET /items/*", 3, 60)
    stalls = reads["stall_rate"]
    assert reads["mean"] == pytest.approx(0.0523 + stalls * reads["timeout"], rel=0.05)
    assert reads["extra_load"] == pytest.approx(stalls, rel=0.2)
    assert writes["extra_load"] == 0
    assert not any(word in found.edits[-1].text for word in ("non_idempotent", "orders"))

    # Under the default max_fails, each time-out would take a server out for 10 s.
    _, proposed, ejecting = found.estimates
    assert found.edits[0].text.startswith("max_fails=")
    assert proposed.error_rate < 0.001 < 0.2 < ejecting.error_rate
    assert "need the change to max_fails" in timeout_tables(found.summary())[0].notes[1]


def test_requests_that_are_slow_in_themselves_are_left_to_finish(ask):
    requests = traffic()
    requests["stall"] = 4.0 * requests.url.str.fullmatch("/items/[0-7]")
    found = ask(requests)
    assert (found.edits, found.class_rows[0]["reason"]) == ([], "a retry would stall too")


def test_a_stall_on_every_server_at_once_is_not_retried(ask):
    requests = traffic()
    requests["stall"] = 4.0 * (requests.arrival % 50 < 2)
    assert ask(requests).edits == []


def test_a_log_that_cannot_tell_the_two_apart_proves_nothing(ask):
    found = ask(traffic().assign(url=[f"/items/{n}" for n in range(COUNT)]))
    assert (found.recommended, found.estimates[1].verdict) == (None, "extrapolated")
    assert found.facts["error_rate_if_stalls_recur"] == pytest.approx(0.04, abs=0.015)
    assert edits_text(found.summary()).count("# Not recommended.") == len(found.edits) > 0


@pytest.mark.parametrize("method", ["ip_hash;", "hash $cookie_id consistent;"])
def test_no_retry_leaves_a_sticky_server_unless_the_user_allows_it(ask, method):
    found = ask(traffic(), method=method)
    assert (found.recommended, found.edits) == (None, [])
    assert "--drop-stickiness" in found.notes[0]
    assert ask(traffic(), method=method, drop_stickiness=True).recommended == "proposed"


def test_a_choice_of_the_search_that_loses_in_fresh_reruns_is_not_offered(ask, monkeypatch):
    # Under the default max_fails this is quick only because it takes every server out.
    monkeypatch.setattr(Search, "best", lambda _: Setting({0: Retries(0.2, tries=2)}))
    found = ask(traffic())
    assert (found.recommended, found.edits, len(found.estimates)) == (None, [], 1)
    assert found.class_rows[0]["timeout"] == 60


@pytest.mark.parametrize(
    ("current", "proposed", "wins"),
    [
        ((0.2, 0), (0.1, 0), True),
        ((0.2, 0), (0.199, 0), False),
        ((0.2, 0), (0.1, 0.004), False),
        ((0.01, 0.8), (0.1, 0), True),
        ((0.2, 0), (None, None), False),
    ],
)
def test_a_fast_failure_never_wins(current, proposed, wins):
    def estimate(mean, error_rate):
        return TimeoutEstimate("", "replay", "supported", "", mean=mean, error_rate=error_rate)

    assert estimate(*proposed).beats(estimate(*current), failure_penalty=60) == wins


def test_a_read_keeps_its_time_out_if_writes_share_its_path(ask):
    requests = traffic()
    requests.loc[::3, "method"] = "POST"
    found = ask(requests)
    assert found.edits == []
    assert "shares its location with writes" in found.class_rows[0]["reason"]


def test_a_slow_body_is_not_cut_off(ask):
    requests = traffic()
    assert ask(requests.assign(body=requests.stall, stall=0)).edits == []


def test_a_lone_server_fails_sooner_only_what_would_fail_anyway(ask):
    requests = traffic()
    assert ask(requests, servers=1).edits == []

    hung = requests.stall > 0
    requests.loc[hung, ["work", "stall", "status"]] = 0, 5, 504
    found = ask(requests, servers=1, inside="proxy_read_timeout 5s;")
    (edit,), (now, proposed) = found.edits, found.estimates
    assert "tries" not in edit.text
    assert proposed.p99 < 2.1 and now.p99 == pytest.approx(5, rel=0.01)
    assert proposed.error_rate == pytest.approx(now.error_rate, abs=0.002)
    assert proposed.extra_load == 0
