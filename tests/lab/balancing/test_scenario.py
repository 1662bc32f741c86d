import pytest

from harvest import InputError
from harvest.lab.balancing.scenario import load_scenario, shipped_scenarios


@pytest.mark.parametrize("name", shipped_scenarios())
def test_shipped_scenarios_load_and_their_load_is_seeded(name):
    scenario = load_scenario(name)
    times = scenario.arrivals(1)[0]
    assert (times == scenario.arrivals(1)[0]).all()
    assert 0.9 < len(times) / scenario.seconds / scenario.rate < 1.3
    assert scenario.fault_schedule(1) == scenario.fault_schedule(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rate = ", "not TOML"),
        ("rate = 5\nservers = [{ work = 0.1, wrokers = 2 }]", "servers.0.wrokers"),
        ("rate = 1e6\nservers = [{ work = 0.1 }]", "limited to"),
        ("rate = 5\nservers = [{ work = 0.1 }]\npolicies = ['only:2']", "only:2"),
        ("rate = 5\nservers = [{ work = 0.1 }]\nrequests = [{ name = 'a b' }]", "requests.0.name"),
    ],
)
def test_a_bad_scenario_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_scenario(tmp_path / "mine.toml")
