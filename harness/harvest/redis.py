"""The API for Redis: `harvest.redis.inspect`, `evaluate`, `train`, `capture`, `export`, `deploy`.

`traces` are files, data frames with the columns time, key and size, or a `Trace` that was read
before. Sizes are bytes, or text such as "64mb". The options are those of `harvest redis`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harvest.core.errors import InputError
from harvest.core.progress import task
from harvest.core.specs import policy_file
from harvest.eviction.deploy import capture as capturing
from harvest.eviction.deploy import module
from harvest.eviction.deploy.address import refusing_stray_addresses
from harvest.eviction.estimate.hit_rates import HitRates, estimate
from harvest.eviction.estimate.workload import Workload, describe
from harvest.eviction.learn.training import TrainedEvictor, train_on_trace
from harvest.eviction.policy.catalogue import SIMPLE_RULES
from harvest.eviction.policy.format import EvictionPolicy
from harvest.eviction.sim import stock
from harvest.eviction.sim.memory import Memory
from harvest.eviction.sim.replay import BELADY, Evictor, Replay
from harvest.eviction.trace import readers
from harvest.eviction.trace.readers import Traces

__all__ = ["capture", "deploy", "evaluate", "export", "inspect", "read_trace", "train"]

Spec = str | Path | EvictionPolicy
USUAL_POLICIES = ("random", "lru", "lfu", "freq_size", BELADY)

capture = refusing_stray_addresses(capturing.capture)
deploy = refusing_stray_addresses(module.deploy)
export = refusing_stray_addresses(module.export)
read_trace = refusing_stray_addresses(readers.read_trace)


@refusing_stray_addresses
def inspect(traces: Traces, *, rate: float | None = None, decimal: str | None = None) -> Workload:
    """Count a trace's requests and keys, and show where its bytes are."""
    with task("Reading"):
        return describe(read_trace(traces, rate, decimal))


@refusing_stray_addresses
def evaluate(
    traces: Traces,
    *,
    capacity: int | str | None = None,
    maxmemory: int | str | None = None,
    reserved: int | str | None = None,
    count_metadata: bool = True,
    policies: Sequence[str | Path] | Mapping[str, Spec] = (),
    warmup: float = 0,
    curve: bool = True,
    config: Mapping[str, int | str] | None = None,
    rate: float | None = None,
    decimal: str | None = None,
    seed: int = 0,
) -> HitRates:
    """Predict hit rates under `policies`: SPECs, or SPECs and policies by names of your own."""
    evictors = _evictors(policies or USUAL_POLICIES)
    memory = Memory.of(capacity, maxmemory, reserved, count_metadata)
    replay = _replay(traces, memory, config, rate, decimal, seed)
    with task("Replaying"):
        return estimate(replay, evictors, warmup, curve)


@refusing_stray_addresses
def train(
    traces: Traces,
    *,
    capacity: int | str | None = None,
    maxmemory: int | str | None = None,
    reserved: int | str | None = None,
    count_metadata: bool = True,
    out: str | Path | None = None,
    current: Spec | None = None,
    effort: float = 1,
    config: Mapping[str, int | str] | None = None,
    rate: float | None = None,
    decimal: str | None = None,
    seed: int = 0,
) -> TrainedEvictor:
    """Learn and validate a policy for a cache of this size.

    The result has a `policy`, which is written to `out`, only if that is clearly `better` than
    stock Redis and than the `current` policy. By default that is the one at `out`, if there is
    one. An `effort` under 1 cuts corners.
    """
    if not 0 < effort <= 1:
        raise InputError(f"The effort is {effort:g}. Give more than 0, and at most 1.")
    running = None if current is None else _evictor(current)
    memory = Memory.of(capacity, maxmemory, reserved, count_metadata)
    replay = _replay(traces, memory, config, rate, decimal, seed)
    with task("Learning"):
        trained = train_on_trace(replay, effort, seed, running, replaced=_policy_at(out))
    if out is not None and trained.policy is not None:
        trained.policy.save(Path(out))
    return trained


def _policy_at(path: str | Path | None) -> EvictionPolicy | None:
    """Return the policy that writing to `path` would replace, if there is one."""
    if path is None:
        return None
    try:
        return policy_file(str(path), EvictionPolicy, choices="")
    except InputError:
        return None


def _replay(
    traces: Traces,
    memory: Memory,
    config: Mapping[str, int | str] | None,
    rate: float | None,
    decimal: str | None,
    seed: int,
) -> Replay:
    settings = stock.Config.of(config or {})
    if seed < 0:
        raise InputError(f"--seed is {seed}. Give 0 or more.")
    with task("Reading"):
        return Replay(read_trace(traces, rate, decimal), memory, settings, seed)


def _evictors(policies: Sequence[str | Path] | Mapping[str, Spec]) -> dict[str, Evictor]:
    if isinstance(policies, Mapping):
        return {name: _evictor(spec) for name, spec in policies.items()}
    specs = [policies] if isinstance(policies, str | Path) else policies
    return {str(spec): _evictor(spec) for spec in specs}


def _evictor(spec: Spec) -> Evictor:
    if isinstance(spec, EvictionPolicy):
        return spec
    name = str(spec).lower()
    if name in (*stock.POLICIES, BELADY):
        return name
    names = ", ".join([*stock.POLICIES, *SIMPLE_RULES, BELADY])
    return SIMPLE_RULES.get(name) or policy_file(str(spec), EvictionPolicy, names)
