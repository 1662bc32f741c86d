"""The how-to's commands, on the samples that ship with the project."""

import pytest

import harvest
from harvest.core.estimates import Estimate, Evaluation


@pytest.fixture(scope="module")
def sample(examples):
    return examples / "access.log.gz", "--conf", examples / "nginx.conf"


def test_inspect_prints_every_server(command, sample):
    shown = command("nginx", "inspect", *sample).stdout
    assert all(
        server["server"] in shown for server in command.json("nginx", "inspect", *sample)["servers"]
    )


def test_evaluate_recommends_and_writes_a_page(command, sample, tmp_path):
    found = command.json("nginx", "evaluate", *sample, "--html", tmp_path / "report.html")
    means = {row["policy"]: row["mean"] for row in found["results"]}
    assert means[found["recommended"]] < 0.9 * found["logged_mean"]
    assert "pool of" in (tmp_path / "report.html").read_text()
    assert f"Recommended: {found['recommended']}" in command("nginx", "evaluate", *sample).stdout


def test_the_table_commands_print(command, examples):
    assert "only:origin" in command("evaluate", examples / "decisions.csv").stdout
    assert "1,000,000" in command("plan").stdout


def test_a_users_text_stays_text_in_a_page(tmp_path):
    name = "<script>alert(1)</script> $x^$"
    facts = {"outcome": "cost", "logged_mean": 1.0, "decisions": 1, "context": [name]}
    harvest.write_report(
        Evaluation([Estimate(name, "dr", "supported", "", 1.0)], name, facts, []), tmp_path / "page"
    )
    assert "<script>" not in (tmp_path / "page").read_text()
