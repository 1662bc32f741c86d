"""From a log to a config and back, on real Nginx."""

import json

import pytest

import harvest


def test_a_quick_run_deploys_the_lines_that_it_proposed(tmp_path):
    done = harvest.run(["timeout"], quick=True, runtime="native", out=tmp_path)
    rows = done.table("timeout").set_index("policy")
    assert done.passed
    assert rows.online["proposed"] < 0.8 * rows.online["current"]
    assert rows.online_extra_load["proposed"] == pytest.approx(
        rows.extra_load["proposed"], abs=0.04
    )

    folder = done.folder / "timeout"
    config = " ".join((folder / "online/proposed/nginx.conf").read_text().split())
    edits = json.loads((folder / "prediction.json").read_text())["edits"]
    assert [" ".join(edit["text"].split()) in config for edit in edits] == [True, True]
