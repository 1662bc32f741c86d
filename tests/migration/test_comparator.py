import numpy as np
import pandas as pd
import pytest

from harvest.migration.comparator import learn_indices
from harvest.migration.pairing import side_by_side
from harvest.migration.replay import Delays, cases_for
from harvest.migration.scoring import picks_faster
from harvest.migration.utilisation import read_measurements


def test_each_site_learns_its_own_bottleneck_whatever_the_jobs_length():
    random, rows = np.random.default_rng(0), 2400
    table = pd.DataFrame(
        {
            "site": np.tile(["slow cpu", "slow disk"], rows // 2),
            "job": np.repeat(random.integers(5, size=rows // 2), 2),
            "cpu": random.uniform(0, 100, rows),
            "disk": random.uniform(0, 1, rows),
        }
    )
    busy = np.where(table.site == "slow cpu", table.cpu / 100, table.disk)
    table["completion"] = 3.0**table.job * (1 + 4 * busy) * random.lognormal(0, 0.02, rows)
    training, held_out = read_measurements(table).split(0.3)
    cases = cases_for(learn_indices(training), held_out, side_by_side(held_out), Delays())
    assert picks_faster(cases.own, cases.completion).mean() > 0.95
    assert np.diff(cases.own) == pytest.approx(np.diff(np.log(cases.completion)), abs=0.2)


def test_an_index_follows_a_trend_that_the_latest_sample_does_not_show():
    random, rows = np.random.default_rng(1), []
    for pattern in range(300):
        for site in "ab":
            slope = random.uniform(-0.1, 0.1)
            rows += [(pattern, site, t, 3 + slope * (t - 20), None, None) for t in range(0, 20, 2)]
            rows.append((pattern, site, 20, 3, "x", 10 + 50 * slope))
    table = pd.DataFrame(rows, columns=["pattern", "site", "time", "cpu", "job", "completion"])
    training, held_out = read_measurements(table).split(0.3)
    cases = cases_for(learn_indices(training), held_out, side_by_side(held_out), Delays())
    assert picks_faster(cases.own, cases.completion).mean() > 0.95
