"""Turns a policy's figures in many reruns into one estimate, with intervals and a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from harvest.balancing.fit.upstream_model import UpstreamModel
from harvest.core.arrays import Floats
from harvest.core.estimates import Estimate, unknowable
from harvest.core.intervals import Interval

REPLAY = "replay"
# Keeps the logarithm of a latency of 0 finite.
TINY = 1e-9
# No model is exact, and two live runs differ by about this much.
LEAST_ERROR = 0.01
# A server that gets less than this share of the traffic need not be known.
NEGLIGIBLE_SHARE = 0.001
# A supported policy sends at most this share of requests into loads that the log does not cover.
MOST_UNCOVERED = 0.03
# A supported policy overloads a server in at most this share of reruns.
MOST_COLLAPSES = 0.05
# A policy that does so in more than this share is called overloaded.
SURE_COLLAPSE = 0.9
# An interval wider than this factor either way supports nothing.
WIDEST = 1.7
# Nor do models that miss the log's own mean by this much more than their spread explains.
MOST_MISFIT = 0.15
LEAST_DECISIONS = 300
EXPLORE = "A spell of random weights (`harvest nginx explore`) or of faults would log such loads."


@dataclass(frozen=True)
class Figures:
    """How one policy did in one rerun."""

    mean: float
    quantiles: Floats
    error_rate: float
    # The share of all requests that each server got, and got at a load that the log does not cover.
    shares: Floats
    uncovered: Floats
    # The server that could not keep up, if there was one.
    overloaded: int | None


@dataclass(frozen=True)
class Summariser:
    """Holds what an estimate needs to know of the log, beside the policy's own figures."""

    model: UpstreamModel
    servers: Sequence[str]
    decisions: int
    logged_mean: float
    # The level of each of the figures' quantiles.
    levels: Sequence[float]
    # The logarithm of the log's mean over its replayed mean, and how much of that is not chance.
    misfit: float
    unexplained: float

    def estimate(self, policy: str, runs: Sequence[Figures], comparisons: int) -> Estimate:
        """Summarise one of `comparisons` policies that are estimated together."""
        if server := self._unknown_server(runs):
            why = f"the log has too few answers from {server}. Send it some traffic."
            return unknowable(policy, REPLAY, why)
        overloads = [run.overloaded for run in runs if run.overloaded is not None]
        collapses = len(overloads) / len(runs)
        if collapses > SURE_COLLAPSE:
            server = self.servers[int(np.bincount(overloads).argmax())]
            why = f"{server} cannot keep up, so its queue would grow without bound."
            return Estimate(policy, REPLAY, "overloaded", why)

        result = Estimate(
            policy, REPLAY, "supported", "The log covers the loads that this policy causes."
        )
        self._add_figures(result, [run for run in runs if run.overloaded is None], comparisons)
        doubt = self._doubt_about_loads(runs, collapses) or self._doubt_about_models(result)
        if doubt:
            result.verdict = "extrapolated"
            result.reason = doubt
        if collapses > MOST_COLLAPSES:
            result.high = np.inf
            result.simultaneous_high = np.inf
            result.difference_high = np.inf
            result.p99_high = np.inf
        return result

    def _unknown_server(self, runs: Sequence[Figures]) -> str | None:
        shares = np.mean([run.shares for run in runs], axis=0)
        for server in np.flatnonzero(shares > NEGLIGIBLE_SHARE).tolist():
            if server not in self.model.answered and not len(self.model.known[server].outages):
                return self.servers[server]
        return None

    def _add_figures(self, result: Estimate, runs: Sequence[Figures], comparisons: int) -> None:
        means = np.array([run.mean for run in runs])
        mean = self._interval(means)
        result.mean = mean.value
        result.low = mean.low
        result.high = mean.high

        simultaneous = self._interval(means, comparisons)
        result.simultaneous_low = simultaneous.low
        result.simultaneous_high = simultaneous.high
        result.difference = mean.value - self.logged_mean
        result.difference_low = simultaneous.low - self.logged_mean
        result.difference_high = simultaneous.high - self.logged_mean

        by_level = np.array([run.quantiles for run in runs]).T
        for level, values in zip(self.levels, by_level, strict=True):
            quantile = self._interval(values)
            result.set_quantile(level, quantile.value, quantile.low, quantile.high)
        result.error_rate = float(np.mean([run.error_rate for run in runs]))

    def _interval(self, latencies: Floats, comparisons: int = 1) -> Interval:
        """Return where the latency of a live rerun would fall, judging by these.

        Latencies have a long upper tail. So this works on logarithms, takes the mean of the middle
        half for the centre, and gives each side a spread of its own.
        """
        logs = np.log(latencies + TINY)
        quarter = len(logs) // 4
        centre = np.sort(logs)[quarter : len(logs) - quarter].mean()
        few_reruns = 1 + 3 / len(logs)
        deviations = NormalDist().inv_cdf(1 - 0.025 / comparisons) * few_reruns

        def reach(one_side: Floats) -> float:
            own_spread = np.sqrt(2 * np.mean(one_side**2))
            spread = np.hypot((own_spread + logs.std()) / 2, LEAST_ERROR)
            return float(deviations * spread + self.unexplained)

        low = centre - reach(np.minimum(logs - centre, 0))
        high = centre + reach(np.maximum(logs - centre, 0))
        return Interval(float(np.exp(centre)), float(np.exp(low)), float(np.exp(high)))

    def _doubt_about_loads(self, runs: Sequence[Figures], collapses: float) -> str | None:
        uncovered = np.mean([run.uncovered for run in runs], axis=0)
        if uncovered.sum() <= MOST_UNCOVERED and collapses <= MOST_COLLAPSES:
            return None
        server = int(uncovered.argmax())
        peak = self.model.load[self.model.timeline.attempts.server == server].max(initial=0)
        doubt = (
            f"{uncovered.sum():.0%} of requests would meet more load than the log shows: "
            f"{self.servers[server]} never passed {peak + 1} open connections."
        )
        if collapses:
            doubt += f" It collapses in {collapses:.0%} of reruns."
        return f"{doubt} {EXPLORE}"

    def _doubt_about_models(self, result: Estimate) -> str | None:
        if self.unexplained > MOST_MISFIT:
            miss = abs(np.expm1(-self.misfit))
            return f"The models lack something: they miss the log's own mean by {miss:.0%}."
        if self.decisions < LEAST_DECISIONS:
            return f"Learning the servers takes a log of at least {LEAST_DECISIONS} decisions."
        assert result.low is not None and result.high is not None
        if result.high > WIDEST**2 * result.low:
            return "Plausible reruns differ too much. A longer log, with $msec, would narrow them."
        return None
