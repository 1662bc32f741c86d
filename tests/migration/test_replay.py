import numpy as np
import pandas as pd
import pytest

from harvest.core.errors import InputError
from harvest.migration.pairing import side_by_side
from harvest.migration.policy import LoadIndices, Network
from harvest.migration.replay import Cases, Delays, cases_for
from harvest.migration.rules import at_random, least_index, stay_home
from harvest.migration.scoring import picks_faster
from harvest.migration.utilisation import read_measurements


def test_speed_up_is_local_time_over_remote_time_with_overhead():
    loads = np.array([[3.0, 1, 2]])
    cases = Cases(loads, loads, np.array([[12.0, 3, 2]]), migration=1.0)
    assert cases.outcomes(least_index(3)).speed_up.tolist() == [3, 1, 0.5]
    assert cases.outcomes(at_random(3)).speed_up[0] == pytest.approx((1 + 3 + 4) / 3)
    assert cases.outcomes(stay_home(3)).seconds.tolist() == [12, 3, 2]
    assert cases.best_possible().speed_up.tolist() == [4, 1, 1]


def test_remote_indices_are_older_and_none_sees_what_follows_the_start():
    samples = [(site, t / 10, t / 10, None, None) for site in "ab" for t in range(700)]
    runs = [(site, t + 0.05, None, "x", 1) for site in "ab" for t in range(10, 60, 10)]
    table = pd.DataFrame(samples + runs, columns=["site", "time", "clock", "job", "completion"])
    measured, latest = read_measurements(table), Network(hidden=[[0, 0]], output=[0, 1, 0])
    indices = LoadIndices(resources={"clock": 1}, spans=[], sites=dict.fromkeys("ab", latest))
    cases = cases_for(indices, measured, side_by_side(measured), Delays(5, 1, 2))
    age = np.arange(10, 60, 10)[:, None] - np.expm1(cases.own)
    assert ((age > -1e-9) & (age <= 1 + 1e-9)).all()
    assert np.expm1(cases.own) - np.expm1(cases.remote) == pytest.approx(7)


def test_clones_run_the_same_job_under_other_loads(examples):
    measured = read_measurements(examples / "sites.csv")
    runs = side_by_side(measured, [4, 4, 3, 2])
    job, site, pattern = (
        measured.runs[name].to_numpy()[runs] for name in ("job", "site", "pattern")
    )
    assert (job == job[:, :1]).all()
    assert (site == np.repeat(range(4), [4, 4, 3, 2])).all()
    assert (pattern[:, [4, 8, 11]] == pattern[:, :1]).all()
    assert all(len(set(row)) == 13 for row in runs.tolist())


def test_jobs_that_did_not_run_everywhere_cannot_be_compared():
    table = pd.DataFrame({"site": ["a", "b"] * 20, "job": range(40), "cpu": 1, "completion": 1})
    with pytest.raises(InputError, match="Run the same jobs on all sites"):
        side_by_side(read_measurements(table))


def test_a_misspelt_site_is_named(examples):
    table = pd.read_csv(examples / "sites.csv")
    table.loc[0, "site"] = "diskfull"
    with pytest.raises(InputError, match="'diskfull' has the fewest there, 0"):
        side_by_side(read_measurements(table))


def test_a_tie_is_half_right():
    index, completion = np.array([[1.0, 2, 3], [1, 1, 0]]), np.array([[1.0, 3, 2], [5, 6, 1]])
    assert picks_faster(index, completion) == pytest.approx([2 / 3, 2.5 / 3])
