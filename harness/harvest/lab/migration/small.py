"""SMALL's five phases: load patterns, completion times, load indices, policies, and a live run."""

import json
import time
from itertools import product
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
    Seed,
    Settings,
    delays_of,
)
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
    compared=[(100, 100), (5000, 100)],
    live=[(100, 500), (2000, 1000)],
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
    compared=[(100, 100)],
    live=[(100, 1000)],
    clusters=1,
)


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    settings = QUICK if options.quick else FULL
    settings = settings.model_copy(update={"first_seed": options.seed * settings.seeds})
    (folder / "settings.json").write_text(settings.model_dump_json(indent=2))
    seeds = settings.stored_in(folder)
    sites.collect(testbed, settings.workload, {seed.number: seed.folder for seed in seeds})
    with task("SMALL: learning") as advance:
        for done, seed in enumerate(seeds):
            advance(done / len(seeds))
            _learn(seed, settings)
            _compare_searches(seed, settings)
    for cell in settings.live:
        deployments = {seed.folder.name: _deployment(seed, settings, cell) for seed in seeds}
        sites.deploy(
            testbed, seeds[0].live(cell).parent, deployments, settings.workload.compression
        )
        for seed, deployment in zip(seeds, deployments.values(), strict=True):
            np.savetxt(seed.live(cell) / "patterns.csv", deployment.patterns, "%d", ",")
            deployment.jobs.to_csv(seed.live(cell) / "jobs.csv", index=False)


def analyse(folder: Path, quick: bool) -> Findings:
    settings = Settings.model_validate_json((folder / "settings.json").read_bytes())
    return judge(settings, settings.stored_in(folder), quick)


def _learn(seed: Seed, settings: Settings) -> None:
    """Timed from reading the table to the twelfth policy file."""
    began = time.perf_counter()
    learn_indices(seed.training, seed.number).save(seed.folder / "indices.json")
    for cell in CELLS:
        rules = learn_rules(seed.cases(seed.training, cell), settings.tests, seed.number)
        as_policy(rules, SERVERS, "arg_site").save(seed.policy_file(cell))
    (seed.folder / "learning.json").write_text(json.dumps({"seconds": time.perf_counter() - began}))


def _compare_searches(seed: Seed, settings: Settings) -> None:
    rows = [
        {"migration_ms": cell[0], "interval_ms": cell[1]} | row
        for cell in settings.compared
        for row in compare(
            seed.cases(seed.training, cell),
            seed.cases(seed.held_out, cell),
            settings.budgets,
            seed.number,
        )
    ]
    pd.DataFrame(rows).to_csv(seed.folder / "searches.csv", index=False)


def _deployment(seed: Seed, settings: Settings, cell: Cell) -> sites.Deployment:
    """In a cluster the four sites replay one held-out pattern, and their clones replay others."""
    random = np.random.default_rng([seed.number, *cell])
    held_out = seed.held_out.runs["pattern"].unique().sort().to_numpy()
    patterns = [
        [
            pattern
            for copies in COPIES
            for pattern in (own, *random.permutation(held_out[held_out != own])[: copies - 1])
        ]
        for own in random.permutation(held_out)[: settings.clusters]
    ]
    jobs = pd.DataFrame(
        [
            (cluster, *start)
            for cluster, start in product(range(len(patterns)), settings.workload.starts)
        ],
        columns=["cluster", "time", "job"],
    )
    jobs["checkpoint"] = random.permutation(len(jobs)) % CHECKPOINTS + 1
    jobs["home"] = random.permutation(len(jobs)) % len(SERVERS)
    return sites.Deployment(
        seed.folder,
        seed.indices,
        seed.policy(cell),
        delays_of(cell),
        ORIGINALS,
        np.array(patterns),
        jobs,
        seed.number,
    )


SUITE = LiveSuite(run=run, analyse=analyse)
