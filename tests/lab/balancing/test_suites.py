"""Quick runs of the suites that learn a balancer, on real servers."""

import pytest

import harvest


@pytest.fixture
def quick(tmp_path):
    def quick(suite, **options):
        done = harvest.run([suite], quick=True, runtime="native", out=tmp_path, **options)
        assert done.passed
        return done.table(suite).set_index("policy")

    return quick


def test_balancing_learns_from_a_users_scenario_and_beats_its_rivals(quick, tmp_path):
    (tmp_path / "mine.toml").write_text("""
        rate = 140
        servers = [{ work = 0.06, affinity = { items = 0.2 } }, { work = 0.06, affinity = { search = 0.2 } }]
        requests = [{ name = "items", spread = 0.3 }, { name = "search", spread = 0.3 }]
    """)
    online = quick("balancing", scenarios=[tmp_path / "mine.toml"])["online"]
    assert online["learned"] < 0.7 * online.drop("learned").min()


def test_drift_retrains_a_running_nginx(quick):
    rows = quick("drift")
    assert rows["late"]["frozen"] > 1.3 * rows["before"]["frozen"]


def test_hierarchy_learns_each_level(quick):
    online = quick("hierarchy")["online"]
    assert online["both"] < online["tree"]


def test_stale_reports_cost_latency(quick):
    online = quick("staleness")["online"]
    assert online["lowest"].iloc[-1] > 1.3 * online["lowest"].iloc[0]
