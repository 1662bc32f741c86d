"""Following the advice of `evaluate` and `train` does a live Nginx no harm."""

import asyncio
import gzip
import json
import subprocess

import numpy as np
import pytest

import harvest
from harvest.balancing.learn import search
from harvest.balancing.learn.scores import Price

SAMPLE_SERVERS = ("127.0.0.1:41903", "127.0.0.1:40163", "127.0.0.1:40619")


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(search, "REPLAYS", 120)


@pytest.fixture
def sample(site, examples):
    """The sample log and its config, as if the site's servers had written them."""
    log = gzip.decompress((examples / "access.log.gz").read_bytes()).decode()
    conf = (examples / "nginx.conf").read_text()
    for number, old in enumerate(SAMPLE_SERVERS):
        log = log.replace(old, f"@{number}@")
        conf = conf.replace(old, f"@{number}@")
    for number, new in enumerate((site.a, site.b, site.c)):
        log = log.replace(f"@{number}@", new)
        conf = conf.replace(f"@{number}@", new)
    (site.folder / "sample.log").write_text(log)
    (site.folder / "sample.conf").write_text(conf)
    return {"logs": site.folder / "sample.log", "conf": site.folder / "sample.conf"}


def failed_share(site, path, count, rate):
    """Send requests at seeded random times, each on a connection of its own."""

    async def status(delay):
        await asyncio.sleep(delay)
        reader, writer = await asyncio.open_connection("127.0.0.1", site.front)
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        answer = await reader.read()
        writer.close()
        return int(answer.split()[1])

    async def statuses():
        delays = np.random.default_rng(0).exponential(1 / rate, count).cumsum()
        return await asyncio.gather(*map(status, delays))

    return np.mean(np.array(asyncio.run(statuses())) >= 500)


def with_a_broken_server(site):
    """The share of requests that fail when one server of three answers 500 at once."""
    broken = site.ports[0]
    backend = f"""if ($server_port = {broken}) {{ return 500; }}
        location / {{ content_by_lua_block"""
    site.conf.write_text(
        site.conf.read_text().replace("location / { content_by_lua_block", backend)
    )
    site.conf.write_text(
        site.conf.read_text().replace("$harvest_propensity $harvest_connections", "")
    )
    return failed_share(site.start(), "/?sleep=0.1", count=240, rate=80)


def test_unguarded_least_conn_sends_most_requests_to_a_broken_server(site):
    site.configure().export("least_conn")
    assert with_a_broken_server(site) > 0.6


@pytest.mark.parametrize("policies", [[], ["round_robin", "least_conn"], ["random_two"]])
def test_what_evaluate_advises_shuns_a_broken_server(site, sample, policies):
    found = harvest.nginx.evaluate(**sample, policies=policies).summary()
    site.configure().export(found.get("export", found["recommended"]))
    assert with_a_broken_server(site) < 0.12


def test_a_learned_policy_shuns_a_broken_server(site, sample):
    trained = harvest.nginx.train(**sample)
    assert trained.recommended == "learned"
    site.configure().export(trained.policy)
    assert with_a_broken_server(site) < 0.12


def test_a_stock_setting_that_train_chooses_shuns_a_broken_server(site, sample, monkeypatch):
    # A learned policy that avoids the best server leaves the stock setting the winner.
    monkeypatch.setattr(
        "harvest.balancing.learn.training.tune_price",
        lambda study, objective, scores, seed: scores.policy(Price(), np.array([9, 1, 1])),
    )
    trained = harvest.nginx.train(**sample)
    assert "least_conn" in trained.recommended
    site.configure().export(trained.policy)
    assert with_a_broken_server(site) < 0.12


def test_train_leaves_a_deployed_policy_alone_when_the_log_supports_nothing(site, command):
    site.run(f"guarded_least_conn:{site.c}=0")
    assert failed_share(site, "/?sleep=0.01", count=1000, rate=400) == 0
    out = site.folder / "policy.json"
    out.write_text("the last good policy")
    log = site.folder / "access.log"
    done = command("nginx", "train", log, "--conf", site.conf, "--out", out, "--json")
    assert done.returncode == 3, done.stderr
    assert out.read_text() == "the last good policy"
    answer = json.loads(done.stdout)
    assert (answer["recommended"], answer["out"]) == (None, None)
    assert answer["current"]["policy"] == "deployed"


def test_a_deployed_policy_is_the_one_to_beat(site, sample):
    learned = harvest.nginx.train(**sample, features=["arg_size"]).policy
    conf = sample["conf"]
    harvest.nginx.export(learned, conf=conf, out=site.include)
    before, _, rest = conf.read_text().partition("upstream app {")
    conf.write_text(f'{before} include "{site.include}"; {rest.partition("}")[2]}')

    found = harvest.nginx.evaluate(**sample)
    assert found.recommended is None
    assert found.advice.current.policy == "deployed"
    assert found.advice.current.mean < found.results["mean"].min()
    again = harvest.nginx.train(**sample)
    assert (again.policy, again.recommended) == (None, None)
    assert again.candidate.servers == learned.servers


def test_each_policy_is_scored_where_export_puts_it(site, sample):
    specs = [
        *("round_robin", "random", "least_conn", "random_two", "least_time", "peak_ewma"),
        *("guarded_least_conn", f"only:{site.a}", f"least_conn:{site.a}=2"),
    ]
    trained = harvest.nginx.train(**sample).policy
    stock = trained.model_copy(update={"requests": None, "score": ()})
    for name, policy in {"learned.json": trained, "stock.json": stock}.items():
        policy.save(site.folder / name)
        specs.append(str(site.folder / name))
    site.configure()
    in_lua = [spec for spec in specs if site.export(spec)["method"] == "lua"]
    assert harvest.nginx.evaluate(**sample, policies=specs).in_lua == in_lua


def test_limits_without_a_zone_are_scored_for_each_worker(site):
    """Four workers with max_conns=1 have twelve connections between them, and not three."""
    block = " ".join(f"server {server} max_conns=1;" for server in (site.a, site.b, site.c))
    site.configure(block, workers=4).start_stock()
    load = {"path": "/?sleep=0.1", "count": 400, "rate": 60}
    logged = failed_share(site, **load)
    log = site.folder / "access.log"
    (predicted,) = harvest.nginx.evaluate(log, conf=site.conf, policies=["peak_ewma"]).estimates

    site.export("peak_ewma")
    site.adopt()
    assert "zone" not in site.include.read_text().partition("upstream app")[2].partition("}")[0]
    assert predicted.error_rate == pytest.approx(failed_share(site, **load), abs=0.12)
    assert predicted.error_rate == pytest.approx(logged, abs=0.12)


TLS_BACKEND = """server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem;
    return 200 $ssl_session_reused;
}}"""


def test_lua_resumes_no_tls_session(site):
    openssl = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=app -keyout tls.pem -out tls.pem"
    subprocess.run(openssl.split(), cwd=site.folder, check=True, capture_output=True)
    site.configure(
        f"server 127.0.0.1:{site.dead};",
        http=TLS_BACKEND.format(port=site.dead),
        locations="location /tls { proxy_pass https://app; }",
    ).start_stock()
    assert [site.ask("/tls").text for _ in range(3)] == [".", "r", "r"]
    site.export("guarded_least_conn")
    site.adopt()
    assert [site.ask("/tls").text for _ in range(3)] == [".", ".", "."]
