"""Files that earlier versions wrote still open, and still say what they said then."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import harvest
from harvest.eviction.trace.module_log import find_evictions, read_events

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.name)
def test_a_policy_file_loses_nothing(path):
    stored = json.loads(path.read_text())
    assert harvest.load_policy(path).model_dump(mode="json", exclude_unset=True) == stored


@pytest.mark.parametrize(("version", "hits", "evictions"), [(1, 251, 99), (2, 253, 96)])
def test_a_module_log_gives_what_its_server_counted(version, hits, evictions):
    log = STORED / f"module-log-format-{version}.log.gz"
    facts = harvest.redis.inspect(log).facts
    assert facts["reads"] == 401
    assert facts["logged_hit_rate"] == pytest.approx(hits / 401)
    assert len(find_evictions(read_events(log)).propensity) == evictions


@pytest.mark.parametrize("name", ["run-format-1", "table3-run-format-1"])
def test_a_run_is_reported_with_the_figures_that_it_had(name, tmp_path):
    shutil.unpack_archive(STORED / f"{name}.tar.gz", tmp_path)
    suites = json.loads((tmp_path / "run.json").read_text())["finished"]
    released = {suite: pd.read_csv(tmp_path / f"{suite}.csv") for suite in suites}

    run = harvest.report_run(tmp_path)
    assert run.passed
    for suite, table in released.items():
        pd.testing.assert_frame_equal(run.table(suite)[table.columns], table)
