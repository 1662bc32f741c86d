"""Whole runs through the command line, on real servers."""

import json
import re
import shutil

import pytest


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("my results")
    return out, command.json("run", "--quick", "--runtime", "native", "--out", out)


def test_a_quick_run_gives_both_tables(finished):
    _, summary = finished
    assert all(check["passed"] for suite in summary.values() for check in suite["checks"])
    table2, table3 = ({r["policy"]: r for r in summary[s]["rows"]} for s in ("table2", "table3"))
    assert list(table2) == ["random", "least_loaded", "send_to_1", "cb"]
    assert table2["send_to_1"]["online"] > 1.4 * table2["send_to_1"]["ips"]
    assert table2["send_to_1"]["replay"] == pytest.approx(table2["send_to_1"]["online"], rel=0.15)
    assert table3["freq_size"]["online"] > table3["random"]["online"] + 0.05
    assert table3["learned"]["online"] > table3["random"]["online"] + 0.05
    assert all(row["replay"] == pytest.approx(row["online"], abs=0.04) for row in table3.values())


def test_the_folder_holds_the_summary_and_a_page_that_needs_nothing_else(finished):
    out, summary = finished
    folder = out / "table2/latest"
    assert folder.resolve() == (out / "table3/latest").resolve()
    assert json.loads((folder / "summary.json").read_text()) == summary
    page = (folder / "report.html").read_text()
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(links) == 4
    assert all(link.startswith("data:") for link in links)


def test_report_finds_the_same_from_the_raw_files(command, finished, tmp_path):
    out, summary = finished
    moved = shutil.copytree(out / "table2/latest", tmp_path / "moved")
    (moved / "summary.json").unlink()
    assert command.json("report", moved) == summary


def test_a_users_own_scenario_is_logged_estimated_and_deployed(command, tmp_path):
    (tmp_path / "=mine.toml").write_text("""
        rate = 60
        policies = ["least_time", "random:1=3,2=1"]
        servers = [{ work = 0.03, workers = 2 }, { work = 0.06, cores = 4, fails = 0.01 }]
        requests = [{ name = "items", spread = 0.3 }]
        database = { connections = 4, query = 0.002 }
        faults = { every = 5, seconds = 0.3, kinds = ["slow", "pause"] }
    """)
    scenarios = "--scenario", tmp_path / "=mine.toml", "--scenario", "gunicorn"
    found = command.json(
        "run",
        "accuracy",
        *scenarios,
        "--quick",
        "--runtime",
        "native",
        "--load-workers",
        2,
        "--out",
        tmp_path,
    )
    replays = [row for row in found["accuracy"]["rows"] if row["estimator"] == "replay"]
    assert [row["scenario"] for row in replays] == ["=mine"] * 2 + ["gunicorn"] * 4
    assert all(0.6 < row["mean"] / row["online"] < 1.6 for row in replays)
    assert len(list(tmp_path.glob("accuracy/latest/accuracy/round-1/=mine-log/faults.csv"))) == 1
    assert "\n'=mine," in (tmp_path / "accuracy/latest/accuracy.csv").read_text()


def test_bad_requests_are_refused_before_anything_starts(command, tmp_path):
    assert "table2, table3" in command.refusal("run", "table9", "--out", tmp_path)
    assert "run.json" in command.refusal("report", tmp_path)
    assert not list(tmp_path.iterdir())


def test_asking_for_docker_without_an_engine_says_so(command, tmp_path):
    nowhere = {"DOCKER_HOST": f"unix://{tmp_path}/no-engine.sock"}
    arguments = "run", "--runtime", "docker", "--out", tmp_path
    assert "No Docker engine" in command.refusal(*arguments, status=1, env=nowhere)
