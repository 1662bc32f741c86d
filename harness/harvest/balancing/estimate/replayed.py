"""The replay estimator: a policy's figures over many plausible reruns, and a verdict on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from harvest.balancing.fit.upstream_model import Rerun, UpstreamModel
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.programs import Program
from harvest.balancing.sim import engine
from harvest.core.arrays import Floats
from harvest.core.estimates import Estimate, unknowable
from harvest.core.parallel import in_parallel

NAME = "replay"
REPLAYED_REQUESTS = 500_000
FEWEST_RERUNS, MOST_RERUNS = 12, 48
# No model is exact, and two live runs differ by about this much.
LEAST_ERROR = 0.01
# The log covers a load if this many attempts met at least as much.
ATTEMPTS_TO_COVER = 3
ATTEMPTS_AT_LIMIT = 10
WELL_PAST = 1.25
QUEUE_REACH = 2
# A supported policy sends at most this share of requests into loads beyond that.
MOST_UNCOVERED = 0.03
# Shares of reruns that collapse: the most under a supported policy, and an overloaded one's least.
MOST_COLLAPSES, SURE_COLLAPSE = 0.05, 0.9
# An interval wider than this factor either way, or a misfit this large, supports nothing.
WIDEST = 1.7
MOST_MISFIT = 0.15
LEAST_DECISIONS = 300
EXPLORE = "A spell of random weights (`harvest nginx explore`) or of faults would log such loads."


@dataclass(frozen=True)
class Candidate:
    """`workers` keep separate counts; None is as many as seem to have written the log."""

    spec: str
    program: Program
    proxy: engine.Proxy
    workers: int | None = None


@dataclass(frozen=True)
class Figures:
    """Of one policy in one rerun. `uncovered` and `shares` are by server."""

    mean: float
    quantiles: Floats
    error_rate: float
    uncovered: Floats
    shares: Floats
    overloaded: int | None


class Replayer:
    """`logging` is the policy that wrote the log, or one like it."""

    def __init__(
        self,
        log: UpstreamLog,
        upstream_model: UpstreamModel,
        logging: Candidate,
        workers: Sequence[int],
        follows_load: bool,
        warmup: float = 0,
        levels: Sequence[float] = (),
    ) -> None:
        # The log is not kept, since a cluster's workers are sent all that this holds.
        self.names, self.decisions = log.servers, len(log.decisions)
        self.upstream_model, self.levels = upstream_model, [0.99, *levels]
        timeline = upstream_model.timeline
        self.counted = timeline.phase >= warmup
        self.reruns = int(
            np.clip(REPLAYED_REQUESTS // len(timeline.arrival), FEWEST_RERUNS, MOST_RERUNS)
        )
        self.workers = list(workers)
        self.covered = np.zeros(upstream_model.width)
        for server, own in upstream_model.answered.items():
            loads, posteriors = np.sort(upstream_model.load[own]), upstream_model.posteriors[server]
            # Once a log has shown a server well past its limit, a longer queue is more of the same.
            limited = [
                WELL_PAST * fit.model.limit <= loads[-ATTEMPTS_AT_LIMIT] for fit in posteriors.fits
            ]
            reach = QUEUE_REACH if np.average(limited, weights=posteriors.support) > 0.8 else 1
            self.covered[server] = reach * loads[-ATTEMPTS_TO_COVER]

        # The check that matters most: with the logged choices, is the replay the log again?
        as_logged = np.array(
            in_parallel(
                lambda seed: self._as_logged(logging, follows_load, seed), range(self.reruns)
            )
        )
        self.expected_latency = as_logged.mean(axis=0)
        self.baselines = np.log(as_logged[:, self.counted].mean(axis=1) + 1e-9)
        self.logged_mean = float(timeline.latency[self.counted].mean())
        self.misfit = float(np.log(self.logged_mean + 1e-9) - np.median(self.baselines))
        self.unexplained = max(0.0, abs(self.misfit) - 1.5 * float(self.baselines.std()))
        # Where only stretches were replayed, the whole log says how typical they were.
        sampled = len(timeline.arrival) < len(log.decisions)
        whole = log.decisions["latency"].to_numpy().mean()
        self.typical = whole / timeline.latency.mean() if sampled else 1.0

    def _as_logged(self, candidate: Candidate, follows_load: bool, seed: int) -> Floats:
        rerun = self.upstream_model.rerun(seed, as_logged=True, redeal=True)
        outcome = self.upstream_model.run(
            rerun, candidate.program, candidate.proxy, logged_choices=not follows_load
        )
        latency = np.empty(len(rerun.order))
        latency[rerun.order] = outcome.latency + rerun.outside
        return latency

    def estimate(self, candidates: Sequence[Candidate], traffic: float = 1) -> list[Estimate]:
        return self.summarise(candidates, self.run(candidates, traffic))

    def run(self, candidates: Sequence[Candidate], traffic: float = 1) -> list[Sequence[Figures]]:
        """By candidate, and then by rerun. All candidates meet the same reruns."""

        def run_all(seed: int) -> list[Figures]:
            rerun = self.upstream_model.rerun(seed, traffic)
            return [self._figures(candidate, rerun) for candidate in candidates]

        return list(zip(*in_parallel(run_all, range(self.reruns)), strict=True))

    def summarise(
        self, candidates: Sequence[Candidate], by_policy: Sequence[Sequence[Figures]]
    ) -> list[Estimate]:
        return [
            self._summarise(c, runs, len(candidates))
            for c, runs in zip(candidates, by_policy, strict=True)
        ]

    def _figures(self, candidate: Candidate, rerun: Rerun) -> Figures:
        workers = candidate.workers or self.workers[rerun.seed // 2 % len(self.workers)]
        upstream_model, proxy = self.upstream_model, candidate.proxy._replace(workers=workers)
        outcome = upstream_model.run(rerun, candidate.program, proxy)
        counted, routed = self.counted[rerun.order], outcome.server >= 0
        latency = (outcome.latency + rerun.outside)[counted] * self.typical
        server = outcome.server[routed]
        beyond = outcome.load[routed] > self.covered[server]
        return Figures(
            mean=float(latency.mean()),
            quantiles=np.quantile(latency, self.levels),
            error_rate=float(outcome.failed[counted].mean()),
            uncovered=np.bincount(server, beyond, upstream_model.width) / max(len(server), 1),
            shares=np.bincount(server, minlength=upstream_model.width) / max(len(server), 1),
            overloaded=self._overloaded(outcome, rerun),
        )

    def _overloaded(self, outcome: engine.Outcome, rerun: Rerun) -> int | None:
        """A server whose queue never clears, is still growing, and dwarfs the work itself."""
        if outcome.burst:
            return int(outcome.server[outcome.load.argmax()])
        phase = self.upstream_model.timeline.phase[rerun.order]
        phase = phase / max(phase.max(), 1e-9)
        for server in np.unique(outcome.server[outcome.load > 20]).tolist():
            own = outcome.server == server
            earlier, last = own & (phase > 0.55) & (phase < 0.7), own & (phase > 0.85)
            if earlier.any() and last.any():
                work = (
                    rerun.requests.size[last]
                    * rerun.servers.work[server, rerun.requests.kind[last]]
                )
                if (
                    np.quantile(outcome.load[own & (phase > 0.7)], 0.02) > 10
                    and outcome.load[last].mean() > 1.2 * outcome.load[earlier].mean()
                    and np.median(outcome.latency[last]) > 8 * np.median(work)
                ):
                    return int(server)
        return None

    def _summarise(
        self, candidate: Candidate, runs: Sequence[Figures], comparisons: int
    ) -> Estimate:
        names, spec = self.names, candidate.spec
        for server in np.flatnonzero(np.mean([run.shares for run in runs], axis=0) > 0.001):
            if server not in self.upstream_model.answered and not len(
                self.upstream_model.known[server].outages
            ):
                return unknowable(
                    spec,
                    NAME,
                    f"the log has too few answers from {names[server]}. Send it some traffic.",
                )
        swamped = [run.overloaded for run in runs if run.overloaded is not None]
        if len(swamped) > SURE_COLLAPSE * len(runs):
            name = names[int(np.bincount(swamped).argmax())]
            return Estimate(
                spec,
                NAME,
                "overloaded",
                f"{name} cannot keep up, so its queue would grow without bound.",
            )

        stable = [seed for seed, run in enumerate(runs) if run.overloaded is None]
        means = np.log([runs[seed].mean + 1e-9 for seed in stable])
        result = Estimate(
            spec, NAME, "supported", "The log covers the loads that this policy causes."
        )
        result.mean, result.low, result.high = mean, _, _ = self._interval(means, 1)
        _, result.simultaneous_low, result.simultaneous_high = self._interval(means, comparisons)
        result.difference = mean - self.logged_mean * self.typical
        result.difference_low = result.simultaneous_low - self.logged_mean * self.typical
        result.difference_high = result.simultaneous_high - self.logged_mean * self.typical
        tails = np.log(np.array([runs[seed].quantiles for seed in stable]) + 1e-9)
        for level, values in zip(self.levels, tails.T, strict=True):
            result.set_quantile(level, *self._interval(values, 1))
        result.error_rate = float(np.mean([runs[seed].error_rate for seed in stable]))
        if doubt := self._doubt(result, runs, len(swamped)):
            result.verdict, result.reason = "extrapolated", doubt
        if len(swamped) > MOST_COLLAPSES * len(runs):
            result.high = result.simultaneous_high = result.difference_high = result.p99_high = (
                np.inf
            )
        return result

    def _interval(self, logs: Floats, comparisons: int) -> tuple[float, float, float]:
        """Latencies have a long upper tail, so each side has a spread of its own."""
        centre = np.sort(logs)[len(logs) // 4 : len(logs) - len(logs) // 4].mean()
        sides = [
            np.sqrt(2 * np.mean(side(logs - centre, 0) ** 2)) for side in (np.minimum, np.maximum)
        ]
        spreads = np.hypot((np.array(sides) + logs.std()) / 2, LEAST_ERROR)
        below, above = (
            NormalDist().inv_cdf(1 - 0.025 / comparisons) * (1 + 3 / len(logs)) * spreads
            + self.unexplained
        )
        return float(np.exp(centre)), float(np.exp(centre - below)), float(np.exp(centre + above))

    def _doubt(self, result: Estimate, runs: Sequence[Figures], swamped: int) -> str | None:
        uncovered = np.mean([run.uncovered for run in runs], axis=0)
        server = int(uncovered.argmax())
        if uncovered.sum() > MOST_UNCOVERED or swamped > MOST_COLLAPSES * len(runs):
            collapse = f" It collapses in {swamped / len(runs):.0%} of reruns." if swamped else ""
            peak = self.upstream_model.load[
                self.upstream_model.timeline.attempts.server == server
            ].max(initial=0)
            return (
                f"{uncovered.sum():.0%} of requests would meet more load than the log shows: "
                f"{self.names[server]} never passed {peak + 1} open connections."
                f"{collapse} {EXPLORE}"
            )
        if self.unexplained > MOST_MISFIT:
            miss = abs(np.expm1(-self.misfit))
            return f"The models lack something: they miss the log's own mean by {miss:.0%}."
        if self.decisions < LEAST_DECISIONS:
            return f"Learning the servers takes a log of at least {LEAST_DECISIONS} decisions."
        assert result.low is not None and result.high is not None
        if result.high > WIDEST**2 * result.low:
            return "Plausible reruns differ too much. A longer log, with $msec, would narrow them."
        return None
