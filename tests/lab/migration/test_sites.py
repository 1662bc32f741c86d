"""The sites' own code, which runs without the package."""

import json
from importlib import import_module

import numpy as np
import pytest

from harvest.core.services import SERVICES
from harvest.lab.migration.site_workload import Workload
from harvest.migration.comparator import learn_indices
from harvest.migration.load_index import indices_before
from harvest.migration.utilisation import read_measurements

CPU, DISK = 0, 1


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.syspath_prepend(SERVICES / "backends")
    return import_module


@pytest.mark.parametrize(
    ("pattern", "memory", "checkpoints"),
    [
        pytest.param([[0, 0, 0, 0, 0]], 1, [2, 6], id="idle"),
        pytest.param([[0, 1, 0, 5, 0]], 1, [4, 8], id="it shares only what it uses"),
        pytest.param([[0, 1, 0, 0, 0], [12, 0, 1, 0, 0]], 1, [3, 11], id="the load changes"),
        pytest.param([[0, 0, 0, 0, 1]], 5, [4, 12], id="paging"),
    ],
)
def test_a_job_takes_as_long_as_its_share_of_each_resource_allows(
    backend, pattern, memory, checkpoints
):
    workstation, reached = backend("workstation"), []
    site = workstation.Workstation([0.5, 0.25, 1, 10], pattern, now=10)
    site.start(
        workstation.Job(
            memory, [(CPU, 1), (DISK, 1)], [1, 2], lambda: reached.append(site.now - 10)
        ),
        10,
    )
    assert site.earliest_checkpoint() - 10 <= checkpoints[0]
    site.advance(100)
    assert reached == pytest.approx(checkpoints)


def test_a_recording_shows_jobs_slowing_each_other(backend):
    job = {"memory": 1, "bursts": [(CPU, 2)], "checkpoints": [1]}
    pattern = backend("generator").record([1, 1, 1, 4], [job | {"start": 1}, job | {"start": 2}], 9)
    assert pattern == [[0, 0, 0, 0, 0], [1, 1, 0, 0, 0.25], [2, 2, 0, 0, 0.5], [4, 1, 0, 0, 0.25], [5, 0, 0, 0, 0]]  # fmt: skip


def test_a_seed_fixes_the_workload():
    workload = Workload(patterns=2, repeats=1)
    assert workload.generate(1) == workload.generate(1) != workload.generate(2)


def test_a_running_site_computes_the_index_that_was_learned(backend, examples, tmp_path):
    measured = read_measurements(examples / "sites.csv")
    indices = learn_indices(measured)
    indices.save(tmp_path / "indices.json")
    stored, live = json.loads((tmp_path / "indices.json").read_text()), []
    for run in measured.runs.to_dicts():
        index = backend("load_index").LoadIndex(stored, measured.sites[run["site"]])
        for row in range(run["first"], run["latest"] + 1):
            index.observe(
                measured.times[row], dict(zip(measured.resources, measured.use[row], strict=True))
            )
            index.at(measured.times[row] + (row < run["latest"]))
        live.append(index.at(run["time"]))
    assert live == pytest.approx(indices_before(indices, measured, np.zeros(len(live))))
    assert min(live) == pytest.approx(0, abs=1e-9)
