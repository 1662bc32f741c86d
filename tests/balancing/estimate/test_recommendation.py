"""What `evaluate` and `train` advise on the sample log, as its config changes."""

import pytest

import harvest
from harvest.balancing.estimate.handshakes import FULL_HANDSHAKE
from harvest.balancing.learn import search

KEPT_OPEN = 'proxy_http_version 1.1; proxy_set_header Connection "";'


@pytest.fixture
def sample(examples, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "REPLAYS", 120)

    def sample(method="random;", location="proxy_pass http://app;", main=""):
        text = (examples / "nginx.conf").read_text()
        text = text.replace("random;", method).replace("proxy_pass http://app;", location)
        (tmp_path / "nginx.conf").write_text(main + text)
        return {"logs": examples / "access.log.gz", "conf": tmp_path / "nginx.conf"}

    return sample


def means(found):
    return {estimate.policy: estimate.mean for estimate in found.estimates}


def test_what_runs_is_a_candidate_though_nobody_asked_for_it(sample):
    worse = "random:127.0.0.1:41903=9,127.0.0.1:40163=10,127.0.0.1:40619=10"
    found = harvest.nginx.evaluate(**sample(), policies=[worse])
    assert found.estimates[0].verdict == "supported"
    assert found.recommended is None
    assert found.summary()["current"]["mean"] < found.estimates[0].mean


def test_a_policy_that_cannot_be_replayed_is_judged_by_its_log(sample):
    conf = sample("fair;")
    assert harvest.nginx.evaluate(**conf, policies=["random"]).recommended is None
    assert harvest.nginx.evaluate(**conf, policies=["least_time"]).recommended == "least_time"


@pytest.mark.parametrize(
    "method", ["hash $request_uri consistent;", "ip_hash;", "sticky cookie id;"]
)
def test_stickiness_is_kept_unless_it_may_go(sample, method):
    assert harvest.nginx.evaluate(**sample(method)).recommended is None
    assert harvest.nginx.evaluate(**sample(method), drop_stickiness=True).recommended


def test_train_writes_nothing_that_would_end_stickiness(sample, command, tmp_path):
    conf = sample("ip_hash;")
    out = tmp_path / "policy.json"
    done = command("nginx", "train", conf["logs"], "--conf", conf["conf"], "--out", out)
    assert (done.returncode, out.exists()) == (3, False)
    assert "Keep `ip_hash`" in done.stdout and "--drop-stickiness" in done.stdout
    assert harvest.nginx.train(**conf, drop_stickiness=True).policy


def test_train_scores_a_stock_setting_without_a_zone(sample):
    conf = sample(
        location="listen 80 reuseport; proxy_pass http://app;", main="worker_processes 8;"
    )
    found = means(harvest.nginx.train(**conf).validation)
    assert found["least_conn"] > 1.1 * found["peak_ewma"]


@pytest.mark.parametrize(
    ("method", "location", "charge"),
    [
        ("random;", "proxy_pass https://app;", FULL_HANDSHAKE),
        ("random; keepalive 8;", "proxy_pass https://app;", FULL_HANDSHAKE),
        ("random; keepalive 8;", f"proxy_pass https://app; {KEPT_OPEN}", 0),
        ("random; keepalive 8;", "grpc_pass grpcs://app;", 0),
        ("random;", "proxy_pass https://app; proxy_ssl_session_reuse off;", 0),
    ],
)
def test_lua_is_charged_for_full_tls_handshakes(sample, method, location, charge):
    policies = ["least_conn", "guarded_least_conn"]
    found = harvest.nginx.evaluate(**sample(method, location), policies=policies)
    stock, lua = means(found).values()
    assert lua - stock == pytest.approx(charge, abs=1e-4)
    assert any("TLS" in note for note in found.notes) == bool(charge)


def test_the_charge_for_tls_can_outweigh_a_gain(sample):
    policies = ["random_two", "peak_ewma"]
    assert harvest.nginx.evaluate(**sample(), policies=policies).recommended == "peak_ewma"
    over_tls = sample(location="proxy_pass https://app;")
    assert harvest.nginx.evaluate(**over_tls, policies=policies).recommended == "random_two"
