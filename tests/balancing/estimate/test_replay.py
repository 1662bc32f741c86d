"""From a log's text to a verdict, on pools that this file simulates in its own few lines."""

import heapq
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import harvest
from harvest import InputError

A, B = SERVERS = "192.0.2.1:80", "192.0.2.2:80"
WORKERS, WORK, RATE, COUNT, EPOCH = (2, 4), (0.1, 0.25), 22, 6000, 1.8e9


def simulate(policy, traffic=1, slow_after=np.inf, pause=(0, 0)):
    random = np.random.default_rng(0)
    arrivals = random.exponential(1 / RATE / traffic, COUNT).cumsum()
    free, ends, rows = [[0.0] * count for count in WORKERS], ([], []), []
    for turn, (now, size, luck) in enumerate(
        zip(arrivals, random.lognormal(-0.125, 0.5, COUNT), random.random(COUNT), strict=True)
    ):
        for open_ in ends:
            while open_ and open_[0] <= now:
                heapq.heappop(open_)
        server = {
            "random": int(luck < 0.5),
            "mostly_a": int(luck < 0.4),
            "round_robin": turn % 2,
            "least_conn": int(len(ends[1]) + luck - 0.5 < len(ends[0])),
        }[policy]
        begin = max(now, heapq.heappop(free[server]))
        end = begin + size * WORK[server] * (1.5 if server == 0 and begin > slow_after else 1)
        if server == 0 and end > pause[0] and begin < pause[1]:
            end += pause[1] - max(begin, pause[0])
        heapq.heappush(free[server], end)
        heapq.heappush(ends[server], end)
        rows.append((end, end - now, server))
    return sorted(rows)


def truth(policy, **changes):
    return np.mean([row[1] for row in simulate(policy, **changes)])


@pytest.fixture
def ask(tmp_path):
    def ask(
        logging,
        policies,
        whole_seconds=False,
        upstream_model=None,
        rows=None,
        method=None,
        **options,
    ):
        stamp = (
            (lambda t: datetime.fromtimestamp(int(t), UTC).isoformat())
            if whole_seconds
            else "{:.3f}".format
        )
        rows = rows or simulate(logging, **upstream_model or {})
        (tmp_path / "log").write_text(
            "".join(f"{stamp(EPOCH + end)} 200 {took:.3f} {SERVERS[s]}\n" for end, took, s in rows)
        )
        method = {"round_robin": ""}.get(logging, f"{logging};") if method is None else method
        (tmp_path / "conf").write_text(f"""
            log_format f '{"$time_iso8601" if whole_seconds else "$msec"} $status $request_time $upstream_addr';
            upstream app {{ {method} server {A}; server {B}; server 192.0.2.3:80 down; }}""")
        return harvest.nginx.evaluate(
            tmp_path / "log", conf=tmp_path / "conf", policies=policies, **options
        )

    return ask


@pytest.mark.parametrize(
    ("logging", "whole_seconds"),
    [("random", False), ("random", True), ("round_robin", False), ("least_conn", False)],
)
def test_it_finds_the_pools_and_predicts_other_policies(ask, logging, whole_seconds):
    found = ask(
        logging, ["least_conn", "round_robin", f"random:{A}=3,{B}=2", f"only:{B}"], whole_seconds
    )
    assert [s["model"] for s in found.facts["replay"]["servers"]] == [
        f"a pool of {n} worker(s)" for n in WORKERS
    ]
    for estimate, policy in zip(
        found.estimates, ["least_conn", "round_robin", "mostly_a"], strict=False
    ):
        assert estimate.mean == pytest.approx(truth(policy), rel=0.06)
        assert estimate.low < truth(policy) < estimate.high
    assert (found.estimates[3].verdict, found.estimates[3].mean) == ("overloaded", None)
    assert found.recommended == "least_conn"


def test_more_traffic_and_fewer_servers(ask):
    (more,) = ask("random", ["least_conn"], traffic=1.3).estimates
    assert more.mean == pytest.approx(truth("least_conn", traffic=1.3), rel=0.06)
    assert ask("random", ["least_conn"], without=[A]).estimates[0].verdict == "overloaded"


@pytest.mark.parametrize(
    ("upstream_model", "incident"),
    [({"slow_after": 150}, "speed_changes"), ({"pause": (100, 103)}, "pauses")],
)
def test_incidents_are_found_and_replayed(ask, upstream_model, incident):
    found = ask("random", ["least_conn"], upstream_model=upstream_model)
    assert found.facts["replay"]["servers"][0][incident] == 1
    assert found.estimates[0].mean == pytest.approx(truth("least_conn", **upstream_model), rel=0.05)


def test_a_collapse_that_load_caused_is_not_replayed_as_bad_luck(ask):
    random, ends, rows = np.random.default_rng(0), ([], []), []
    for now in random.exponential(1 / 30, COUNT).cumsum():
        server = 0 if 150 < now < 165 else int(random.random() < 0.5)
        ends[server][:] = [end for end in ends[server] if end > now]
        crowd = 1 + 0.03 * max(len(ends[server]) - 11, 0) ** 2
        took = min(0.36 * random.lognormal(0, 0.2) * crowd, 10)
        ends[server].append(now + took)
        rows.append((now + took, took, server))
    found = ask("random", ["least_conn"], rows=sorted(rows))
    assert found.facts["logged_mean"] > 1
    assert found.estimates[0].mean == pytest.approx(0.37, rel=0.08)


def test_faults_caused_on_purpose_are_left_out_of_the_answer(ask):
    faults = pd.DataFrame(
        {
            "server": [A],
            "kind": ["slow"],
            "start": [EPOCH + 150],
            "end": [EPOCH + 999],
            "factor": [1.5],
        }
    )
    (estimate,) = ask(
        "random", ["least_conn"], upstream_model={"slow_after": 150}, faults=faults
    ).estimates
    assert estimate.mean == pytest.approx(truth("least_conn"), rel=0.04)


def test_loads_and_servers_that_the_log_never_saw_are_never_recommended(ask):
    flat = [(end, WORK[server], server) for end, _, server in simulate("random")]
    found = ask("random", ["random", "random:192.0.2.3:80=1"], rows=flat, traffic=3)
    beyond, unseen = found.estimates
    assert beyond.verdict == "extrapolated"
    assert "harvest nginx explore" in beyond.reason
    assert unseen.reason.startswith("cannot be known")
    assert found.recommended is None


def test_a_server_that_answers_errors_at_once_never_wins(tmp_path):
    lines = [
        f"{EPOCH + end:.3f} " + (f"500 0.001 {A}" if server == 0 else f"200 0.050 {B}")
        for end, _, server in simulate("random")
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    found = harvest.nginx.evaluate(
        tmp_path / "log",
        log_format="$msec $status $request_time $upstream_addr",
        policies=["least_conn", f"only:{A}", f"only:{B}"],
    )
    greedy, broken, sound = (estimate.error_rate for estimate in found.estimates)
    assert greedy > 0.55
    assert (broken, sound) == (pytest.approx(1, abs=0.01), 0)
    assert found.recommended in (None, f"only:{B}")


def test_bandit_estimators_miss_the_queue_and_say_so(ask):
    found = ask("random", [f"only:{A}"], estimators=["ips", "sequence_is", "sequence_dr"])
    ips, sequence, robust = found.estimates
    assert found.facts["probabilities"] == "config"
    assert ips.mean < sequence.mean < 1
    assert [ips.verdict, sequence.verdict, robust.verdict] == [
        "extrapolated",
        "extrapolated",
        "overloaded",
    ]


@pytest.mark.parametrize(
    ("logging", "method", "source", "words"),
    [
        ("round_robin", None, "none", "not a coin flip"),
        ("least_conn", None, "none", "not a coin flip"),
        ("round_robin", "sticky;", "none", "take turns"),
        ("mostly_a", "random;", "regression", "do not match the weights"),
        ("random", "hash $request_uri;", "regression", "Hashing counts as random"),
    ],
)
def test_no_probability_is_invented(ask, logging, method, source, words):
    found = ask(logging, ["random"], method=method, estimators=["ips"])
    assert found.facts["probabilities"] == source
    assert words in " ".join(found.notes)
    assert (found.estimates[0].mean is None) == (source == "none")


@pytest.mark.parametrize("count", [1, 5, 40, 200])
def test_a_tiny_log_supports_nothing(ask, count):
    found = ask(
        "random", [], rows=simulate("random")[:count], estimators=["replay", "dr", "sequence_dr"]
    )
    assert "supported" not in set(found.results["verdict"])


@pytest.mark.parametrize(
    "spec", ["fastest", "only:nowhere", f"random:{A}=-1", f"random:{A}=0,{B}=0"]
)
def test_a_bad_policy_is_named(ask, spec):
    with pytest.raises(InputError, match=spec):
        ask("random", [spec], rows=simulate("random")[:50])
