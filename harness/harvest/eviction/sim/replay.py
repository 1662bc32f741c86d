"""A replay runs a trace in a cache of some size, under any eviction policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harvest.core.parallel import Spread
from harvest.eviction.policy.catalogue import RANDOM_EVICTION
from harvest.eviction.policy.format import EvictionPolicy
from harvest.eviction.policy.records import new_record
from harvest.eviction.policy.reuse import INPUTS
from harvest.eviction.policy.state import new_cache
from harvest.eviction.sim import belady, server, stock
from harvest.eviction.sim.keyspace import ALL, new_keyspace
from harvest.eviction.sim.memory import REMEMBERED_RECORD, TABLE_ENTRY, Memory
from harvest.eviction.trace.requests import Trace

BELADY = "belady"
# A policy file, BELADY, or the name of a stock policy.
Evictor = EvictionPolicy | str

# Each thread has its own record of every key.
MOST_THREADS = 4


class Run(NamedTuple):
    """A run is a policy to replay, with `scale` times the room for keys."""

    policy: Evictor
    scale: float = 1


@dataclass(frozen=True)
class Outcome:
    """This is what one run did. `hits` has a row for each read.

    `full_at` counts the events before the first eviction. `resident` and `remembered` count keys
    at the end. `inputs` are what a reuse model saw at the rows that were watched.
    """

    hits: np.ndarray
    full_at: int | None
    resident: int
    remembered: int
    inputs: np.ndarray


class Replay:
    """A replay holds one trace, to be run many times. Runs may share it between threads."""

    def __init__(self, trace: Trace, memory: Memory, config: stock.Config, seed: int) -> None:
        self.trace = trace
        self.memory = memory
        self.config = config
        self.seed = seed
        self._spread = Spread(self._run_one, MOST_THREADS)

    @cached_property
    def stock_charges(self) -> np.ndarray:
        return self.memory.charges(self.trace, module=False)

    @cached_property
    def module_charges(self) -> np.ndarray:
        return self.memory.charges(self.trace, module=True)

    @cached_property
    def _future(self) -> belady.Oracle:
        return belady.foresee(self.trace, self.stock_charges)

    @property
    def side_by_side(self) -> int:
        """How many runs take no longer than one."""
        return self._spread.width

    def head(self, rows: int) -> "Replay":
        """Return a replay of the trace's first rows."""
        if rows >= len(self.trace):
            return self
        return Replay(self.trace.head(rows), self.memory, self.config, self.seed)

    def run_all(self, runs: Sequence[Run]) -> list[Outcome]:
        """Make several runs side by side."""
        return list(self._spread(runs))

    def run(self, policy: Evictor, scale: float = 1, watch: np.ndarray | None = None) -> Outcome:
        """Make one run. `watch` lists rows, in order, at which to keep a reuse model's inputs."""
        trace = self.trace
        redis = self._new_server(policy, self.memory.scaled(scale))
        charges = self.module_charges if isinstance(policy, EvictionPolicy) else self.stock_charges
        commands = server.Commands(
            trace.event, trace.key, trace.size, charges, trace.time, trace.ttl
        )
        watch = np.empty(0) if watch is None else watch
        hits = np.zeros(len(trace.reads), bool)
        inputs = np.zeros((len(watch), INPUTS), np.float32)

        server.serve(redis, commands, hits, np.append(watch, len(trace)).astype(np.int64), inputs)

        full_at = int(redis.status["full_at"])
        return Outcome(
            hits=hits,
            full_at=None if full_at == server.NOT_YET else full_at,
            resident=int(redis.space.totals["counts"][ALL]),
            remembered=int(redis.cache.state["absent"]),
            inputs=inputs,
        )

    def _run_one(self, run: Run) -> Outcome:
        return self.run(run.policy, run.scale)

    def _new_server(self, policy: Evictor, memory: Memory) -> server.Server:
        status = new_record(server.STATUS)
        status["room"] = memory.room(module=isinstance(policy, EvictionPolicy))
        status["is_strict"] = not memory.as_redis
        status["volatile_bytes"] = TABLE_ENTRY if memory.as_redis else 0
        status["full_at"] = server.NOT_YET

        # The evictors that are not in use stay empty.
        cache = new_cache(RANDOM_EVICTION, 0)
        stock_policy = "random"
        oracle = belady.NO_ORACLE
        if isinstance(policy, EvictionPolicy):
            status["evictor"] = server.POLICY_FILE
            status["remembered_bytes"] = REMEMBERED_RECORD if memory.counts_metadata else 0
            cache = new_cache(policy, self.trace.keys)
        elif policy == BELADY:
            status["evictor"] = server.BELADY
            oracle = belady.with_empty_heaps(self._future)
        else:
            status["evictor"] = server.STOCK
            stock_policy = policy

        samples_all = status["evictor"] == server.STOCK
        return server.Server(
            status=status,
            space=new_keyspace(self.trace.keys, self.seed, samples_all),
            cache=cache,
            stock=stock.new_stock(stock_policy, self.config, self.trace.start),
            oracle=oracle,
        )
