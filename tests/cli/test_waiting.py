"""`harvest wait`, its suite and `harvest nginx timeout`, on the samples that ship with the project."""

import re
import shutil

import pytest

import harvest
from harvest.lab.waiting.machines import synthetic_incidents


def test_a_saved_policy_is_scored_only_on_later_incidents(command, examples, tmp_path):
    sample, policy = examples / "incidents.csv", tmp_path / "wait.json"
    shown = command(
        "wait", sample, "--out", policy, "--wait", 2, "--wait", "6min", "--wait", 15
    ).stdout
    assert "Recommended: learned" in shown
    assert re.search("15min +cannot be known", shown)

    more = synthetic_incidents(50, seed=9).to_csv(index=False, header=False)
    found = command.json("wait", "-", "--policy", policy, stdin=sample.read_text() + more)
    assert found["incidents"] == 50
    assert found["results"][-1]["policy"] == "saved"
    with pytest.raises(harvest.InputError, match="trained on all these rows"):
        harvest.wait(sample, policy=policy)
    assert "would be overwritten" in command.refusal("wait", sample, "--out", sample)


def test_timeout_prints_lines_that_can_be_pasted(command, examples):
    stalls = examples / "stalls"
    shown = command(
        "nginx", "timeout", stalls / "access.log.gz", "--conf", stalls / "nginx.conf"
    ).stdout
    assert "Recommended: the proposed setting" in shown
    assert '\nlocation ~ "^/items$" {\n    proxy_pass http://app;\n    proxy_read_timeout ' in shown


def test_the_suite_draws_four_figures_and_calls_its_data_synthetic(tmp_path):
    done = harvest.run(["machine-health"], quick=True, out=tmp_path)
    assert done.passed
    assert len(list(done.folder.glob("figure*.svg"))) == 4
    assert all("synthetic" in table.title for table in done.findings["machine-health"].tables)

    shutil.rmtree(done.folder / "machine-health")
    assert harvest.report_run(done.folder).summary() == done.summary()


def test_the_suite_takes_a_users_table_if_it_reveals_every_wait(command, examples, tmp_path):
    sample = examples / "incidents.csv"
    found = command.json("run", "machine-health", "--quick", "--input", sample, "--out", tmp_path)
    assert not any(row["synthetic"] for row in found["machine-health"]["rows"])

    mixed = tmp_path / "mixed.csv"
    mixed.write_text(sample.read_text().replace(",10,no,", ",3,no,", 1))
    for suite, table, message in [
        ("machine-health", mixed, "needs one wait for all"),
        ("machine-health", tmp_path / "absent.csv", "is not a file"),
        ("table2", sample, "cannot take --input"),
    ]:
        with pytest.raises(harvest.InputError, match=message):
            harvest.run([suite], inputs=[table], out=tmp_path)
