"""A learned policy replaces a file only if it beats what runs, and then leaves the file as it was set up."""

import json
import stat

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import harvest
from harvest.cli.main import app
from harvest.core.errors import NOTHING_BETTER, InputError
from harvest.lab.waiting.machines import synthetic_incidents

OLD = "what runs today"


def run(*words):
    done = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


@pytest.fixture
def out(tmp_path):
    path = tmp_path / "policy.json"
    path.write_text(OLD)
    return path


@pytest.fixture
def saved(tmp_path):
    def save(table):
        table.to_csv(tmp_path / "table.csv", index=False)
        return tmp_path / "table.csv"

    return save


def two_actions(outcome, advantage_of_b):
    random = np.random.default_rng(0)
    is_b = random.random(2000) < 0.5
    value = random.normal(5, 1, 2000) + advantage_of_b * is_b
    return pd.DataFrame({"action": np.where(is_b, "B", "A"), outcome: value, "probability": 0.5})


@pytest.mark.parametrize("outcome", ["cost", "reward"])
def test_train_keeps_the_file_where_no_action_is_better(outcome, saved, out):
    status, found = run("train", saved(two_actions(outcome, 0)), "--out", out)
    assert (status, out.read_text()) == (NOTHING_BETTER, OLD)
    assert "was not written" in found["notes"][-1]


@pytest.mark.parametrize(("outcome", "best"), [("cost", "A"), ("reward", "B")])
def test_train_replaces_the_file_where_one_is(outcome, best, saved, out):
    table = two_actions(outcome, 1)
    assert run("train", saved(table), "--out", out)[0] == 0
    assert set(harvest.decide(harvest.load_policy(out), table)) == {best}


def test_wait_keeps_the_file_where_the_logged_wait_is_best(saved, out):
    recovery = np.random.default_rng(0).uniform(0, 10.5, 300)
    table = pd.DataFrame(
        {"waited_min": 10, "recovery_min": np.where(recovery < 10, recovery, None)}
    )
    path = saved(table.assign(reboot_cost_min=30))
    status, found = run("wait", path, "--out", out)
    assert (status, out.read_text()) == (NOTHING_BETTER, OLD)
    assert found["recommended"] is None
    assert run("wait", path)[0] == 0


def test_wait_keeps_the_file_where_incidents_are_too_few_to_learn_from(saved, out):
    status, found = run("wait", saved(synthetic_incidents(30, seed=0)), "--out", out)
    assert (status, out.read_text()) == (NOTHING_BETTER, OLD)
    assert found["results"]


def test_wait_must_beat_the_saved_policy_as_well_as_the_log(saved, out, tmp_path):
    running = tmp_path / "running.json"
    harvest.wait(synthetic_incidents(3000, seed=1)).policy.save(running)
    later = saved(synthetic_incidents(400, seed=2))
    status, found = run("wait", later, "--policy", running, "--out", out)
    assert found["results"][-1]["difference_high"] < 0
    assert (status, out.read_text()) == (NOTHING_BETTER, OLD)


def sites(slow_down, jobs=600):
    """On each of two like sites, a job takes longer by `slow_down` times the load."""
    random = np.random.default_rng(0)
    load = random.random(2 * jobs)
    seconds = 10 * (1 + slow_down * load) * random.lognormal(0, 0.3, 2 * jobs)
    return pd.DataFrame({"site": ["a", "b"] * jobs, "job": "x", "cpu": load, "completion": seconds})


def small_train(table, out, *options):
    files = "--out", out, "--indices", out.with_name("indices.json")
    return run("small", "train", table, *files, "--tests", 10_000, *options)


def test_small_writes_neither_file_where_moving_only_flatters_the_speed_up(saved, out):
    status, found = small_train(saved(sites(slow_down=0)), out)
    speed_up = {row["policy"]: row["speed_up"] for row in found["results"]}
    assert speed_up["learned"] > 1
    assert (status, out.read_text()) == (NOTHING_BETTER, OLD)
    assert not out.with_name("indices.json").exists()


def test_small_keeps_an_earlier_policy_that_it_does_not_beat(saved, out):
    table = sites(slow_down=4)
    assert small_train(saved(table), out)[0] == 0
    earlier = out.with_name("indices.json").read_text()

    # Most of the loads that it learns from are now recorded wrongly.
    table.loc[:800, "cpu"] = np.abs(table.cpu[:801] - 0.2)
    status, found = small_train(saved(table), out)
    assert (status, out.with_name("indices.json").read_text()) == (NOTHING_BETTER, earlier)
    assert "the earlier policy" in found["notes"][-1]


def test_small_replaces_an_earlier_policy_that_is_the_same_worse_or_for_other_sites(saved, out):
    table = sites(slow_down=4)
    inverted = table.assign(cpu=1 - table.cpu)
    renamed = inverted.replace({"a": "c"})
    for later in (table, table, inverted, renamed):
        assert small_train(saved(later), out)[0] == 0
    assert set(harvest.load_policy(out).servers) == {"b", "c"}


def test_small_writes_both_files_or_neither(out, tmp_path):
    found = harvest.small.train(sites(slow_down=4), tests=10_000)
    with pytest.raises(FileNotFoundError):
        found.save_if_better(indices=out, policy=tmp_path / "absent" / "policy.json")
    assert out.read_text() == OLD


@pytest.mark.parametrize("name", ["train", "wait", "small"])
def test_a_replaced_file_keeps_its_mode_and_its_symlink(name, saved, out, examples):
    out.chmod(0o640)
    link = out.with_name("link.json")
    link.symlink_to(out)
    if name == "small":
        status, _ = small_train(saved(sites(slow_down=4)), link)
    elif name == "wait":
        status, _ = run("wait", examples / "incidents.csv", "--out", link)
    else:
        status, _ = run("train", saved(two_actions("cost", 1)), "--out", link)
    assert status == 0
    assert link.is_symlink()
    assert harvest.load_policy(out)
    assert stat.S_IMODE(out.stat().st_mode) == 0o640


@pytest.mark.parametrize("target", ["link.json", "absent/policy.json"])
def test_a_symlink_that_leads_nowhere_is_refused_before_the_work(target, tmp_path):
    link = tmp_path / "link.json"
    link.symlink_to(tmp_path / target)
    with pytest.raises(InputError, match="cannot be written"):
        run("train", tmp_path / "unread.csv", "--out", link)
