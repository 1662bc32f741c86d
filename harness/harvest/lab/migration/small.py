"""SMALL's five phases: load patterns, completion times, load indices, policies, and a live run."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harvest.core.progress import task
from harvest.lab.migration import sites
from harvest.lab.migration.findings import judge
from harvest.lab.migration.searches import compare
from harvest.lab.migration.site_workload import CHECKPOINTS, Workload
from harvest.lab.migration.stored import (
    CELLS,
    COPIES,
    ORIGINALS,
    SERVERS,
    Cell,
    Learning,
    Seed,
    Settings,
)
from harvest.lab.records import load_settings, save_record, save_settings
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.migration.comparator import learn_indices
from harvest.migration.rules import as_policy
from harvest.migration.tuning import TESTS, learn_rules
from harvest.report.findings import Findings

FULL = Settings(
    workload=Workload(),
    seeds=5,
    tests=TESTS,
    budgets=[4500 * 2**power for power in range(8)],
    compared=[Cell(100, 100), Cell(5000, 100)],
    live=[Cell(100, 500), Cell(2000, 1000)],
    clusters=4,
)
QUICK = Settings(
    workload=Workload(
        patterns=10,
        held_out=4,
        repeats=1,
        spacing=20,
        warmup=30,
        tail=60,
        compression=100,
        trials_a_second=1000,
    ),
    seeds=2,
    tests=20_000,
    budgets=[4500, 9000],
    compared=[Cell(100, 100)],
    live=[Cell(100, 1000)],
    clusters=1,
)


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Time the test jobs, learn from those times, and run some of the policies live."""
    settings = QUICK if options.quick else FULL
    settings = settings.model_copy(update={"first_seed": options.seed * settings.seeds})
    save_settings(folder, settings)
    seeds = settings.stored_in(folder)
    sites.collect(testbed, settings.workload, {seed.number: seed.folder for seed in seeds})
    with task("SMALL: learning") as advance:
        for done, seed in enumerate(seeds):
            advance(done / len(seeds))
            _learn(seed, settings)
            _compare_searches(seed, settings)
    for cell in settings.live:
        _run_live(testbed, seeds, settings, cell)


def analyse(folder: Path, quick: bool) -> Findings:
    """Score the indices and policies on the held-out patterns, and read the live runs."""
    settings = load_settings(folder, Settings)
    return judge(settings, settings.stored_in(folder), quick)


def _learn(seed: Seed, settings: Settings) -> None:
    """Timed from reading the table to the twelfth policy file."""
    began = time.perf_counter()
    learn_indices(seed.training, seed.number).save(seed.folder / "indices.json")
    for cell in CELLS:
        rules = learn_rules(seed.cases(seed.training, cell), settings.tests, seed.number)
        as_policy(rules, SERVERS, "arg_site").save(seed.policy_file(cell))
    save_record(seed.folder / "learning.json", Learning(time.perf_counter() - began))


def _compare_searches(seed: Seed, settings: Settings) -> None:
    rows = []
    for cell in settings.compared:
        training = seed.cases(seed.training, cell)
        held_out = seed.cases(seed.held_out, cell)
        for point in compare(training, held_out, settings.budgets, seed.number):
            rows.append(cell._asdict() | point._asdict())
    pd.DataFrame(rows).to_csv(seed.folder / "searches.csv", index=False)


def _run_live(testbed: Testbed, seeds: Sequence[Seed], settings: Settings, cell: Cell) -> None:
    deployments = {seed.folder.name: _deployment(seed, settings, cell) for seed in seeds}
    folder = seeds[0].live(cell).parent
    sites.deploy(testbed, folder, deployments, settings.workload.compression)
    for name, deployment in deployments.items():
        np.savetxt(folder / name / "patterns.csv", deployment.patterns, "%d", ",")
        deployment.jobs.to_csv(folder / name / "jobs.csv", index=False)


def _cluster_patterns(own: int, held_out: np.ndarray, random: np.random.Generator) -> list[int]:
    """In a cluster the four sites replay one held-out pattern, and their clones replay others."""
    others = held_out[held_out != own]
    patterns = []
    for copies in COPIES:
        patterns += [own, *random.permutation(others)[: copies - 1]]
    return patterns


def _deployment(seed: Seed, settings: Settings, cell: Cell) -> sites.Deployment:
    random = np.random.default_rng([seed.number, *cell])
    held_out = seed.held_out.runs["pattern"].unique().sort().to_numpy()
    chosen = random.permutation(held_out)[: settings.clusters]
    patterns = [_cluster_patterns(own, held_out, random) for own in chosen]
    starts = [
        (cluster, second, job)
        for cluster in range(len(patterns))
        for second, job in settings.workload.starts
    ]
    jobs = pd.DataFrame(starts, columns=["cluster", "time", "job"])
    jobs["checkpoint"] = random.permutation(len(jobs)) % CHECKPOINTS + 1
    jobs["home"] = random.permutation(len(jobs)) % len(SERVERS)
    return sites.Deployment(
        seed.folder,
        seed.indices,
        seed.policy(cell),
        cell.delays,
        ORIGINALS,
        np.array(patterns),
        jobs,
        seed.number,
    )


SUITE = LiveSuite(run=run, analyse=analyse)
