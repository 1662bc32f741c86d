import json

import pandas as pd
import pytest

from harvest.lab.migration import searches


def test_a_quick_run_learns_on_real_sites_and_moves_jobs_behind_nginx(command, tmp_path):
    found = command.json("run", "small", "--quick", "--runtime", "native", "--out", tmp_path)
    rows = found["small"]["rows"]
    assert len(rows) == 12
    assert all(1 < row["speed_up"] < row["best_possible"] for row in rows)
    (live,) = [row for row in rows if "live" in row]
    assert live["live_moved"] == pytest.approx(live["offline_moved"], abs=0.25)
    assert live["live"] == pytest.approx(live["same_jobs_offline"], rel=0.3)
    assert json.loads((tmp_path / "small/latest/summary.json").read_text()) == found


def test_the_tests_that_a_search_needs_are_read_between_budgets():
    curve = pd.Series([1.0, 2.0, 1.5], index=[100, 400, 1600])
    assert [searches.tests_to_reach(curve, level) for level in (0.5, 1.5, 3)] == pytest.approx(
        [100, 200, 3200]
    )
