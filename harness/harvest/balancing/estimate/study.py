"""Answers questions about one upstream, by whichever estimator is asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
import polars as pl

from harvest.balancing.estimate import replayed, sequences
from harvest.balancing.estimate.decisions import as_decisions, find_propensities
from harvest.balancing.estimate.inspection import log_notes
from harvest.balancing.estimate.replayed import Candidate, Replayer
from harvest.balancing.fit.bottleneck import find_bottleneck
from harvest.balancing.fit.description import describe_model, model_notes
from harvest.balancing.fit.incidents import Incidents
from harvest.balancing.fit.proxies import proxy_for
from harvest.balancing.fit.routing import find_routing
from harvest.balancing.fit.timeline import read_timeline
from harvest.balancing.fit.upstream_model import UpstreamModel
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.format import BalancingPolicy, StockMethod
from harvest.balancing.policy.interpreter import along_log
from harvest.balancing.policy.programs import program_for
from harvest.balancing.policy.specs import BALANCERS, balancing_spec
from harvest.balancing.sim import engine
from harvest.bandits.estimators import WeightedLog, check_estimators
from harvest.bandits.off_policy import OffPolicy
from harvest.bandits.quantiles import check_levels
from harvest.core.errors import InputError
from harvest.core.estimates import Estimate, Evaluation, recommend, unknowable
from harvest.core.specs import find_name

MOST_SERVERS = 1000
IGNORES_QUEUES = "It assumes that queues would stay as logged. The replay estimator does not."


@dataclass
class Study:
    """`traffic` multiplies the arrival rate, and `without` takes servers away."""

    log: UpstreamLog
    traffic: float = 1
    without: Sequence[str] = ()
    workers: int | None = None
    warmup: float = 0
    quantiles: Sequence[float] = ()
    injected: Sequence[Incidents] | None = None
    comparisons: int = field(default=1, init=False)

    def __post_init__(self) -> None:
        if not 0.01 <= self.traffic <= 100:
            raise InputError("--traffic is a factor from 0.01 to 100, such as 1.5.")
        if self.workers is not None and not 1 <= self.workers <= 1024:
            raise InputError("--workers is a count from 1 to 1024.")
        check_levels(self.quantiles)
        if len(self.log.servers) > MOST_SERVERS:
            raise InputError(f"The upstream has over {MOST_SERVERS} servers. Give a shorter log.")
        if self.warmup < 0 or not self.log.after(self.warmup).any():
            raise InputError("--warmup must be from 0 seconds to less than the log's length.")
        self.without = [find_name("--without", name, self.log.servers) for name in self.without]

    def evaluate(self, specs: Sequence[str] = (), estimators: Sequence[str] = ()) -> Evaluation:
        check_estimators(estimators, [replayed.NAME, *sequences.NAMES])
        estimators = list(dict.fromkeys(estimators)) or [replayed.NAME]
        if (self.traffic != 1 or self.without) and estimators != [replayed.NAME]:
            raise InputError("Only the replay estimator answers --traffic and --without.")
        candidates = [self.named(spec, self.without) for spec in dict.fromkeys(specs or BALANCERS)]
        self.comparisons = len(candidates)
        facts = self.facts()
        notes, reruns = log_notes(self.log.log), {}
        if {replayed.NAME, "sequence_dr"} & set(estimators):
            reruns = {estimate.policy: estimate for estimate in self._replay(candidates)}
            if self.upstream_model.posteriors:
                misfit = float(np.expm1(-self.replayer.misfit))
                facts["replay"] = describe_model(
                    self.upstream_model, self.log.servers, misfit, self.replayer.workers
                )
                notes += model_notes(facts["replay"])
        if estimators != [replayed.NAME]:
            facts["probabilities"] = self.off_policy.propensities.source
            notes.append(self.off_policy.propensities.explanation)

        estimates = [
            reruns[candidate.spec]
            if name == replayed.NAME
            else self._reweigh(candidate, name, reruns)
            for candidate in candidates
            for name in estimators
        ]
        errors = self.log.decisions["failed"].to_numpy().mean()
        return Evaluation(
            estimates,
            recommend(list(reruns.values()) or estimates, errors, self.log.upstream.method),
            facts,
            notes,
        )

    def facts(self) -> dict[str, Any]:
        return {
            "upstream": self.log.upstream.name,
            "method": self.log.upstream.method,
            "decisions": len(self.log.decisions),
            "logged_mean": float(self.log.decisions["latency"].to_numpy().mean()),
            "traffic": self.traffic,
            "without": list(self.without),
        }

    def named(self, spec: str, without: Sequence[str] = ()) -> Candidate:
        policy, drained = balancing_spec(spec, self.weights)
        if drained | set(without) == set(self.weights):
            raise InputError(f"With --without, the policy {spec!r} has no server left.")
        if policy.reads("reported") or policy.rule.kind == "thresholds":
            raise InputError(f"{spec} needs the servers' own reports, which no access log has.")
        in_lua = spec.partition(":")[0] not in (*get_args(StockMethod), "only")
        return self.candidate(spec, policy, {*drained, *without}, shares_counts=in_lua)

    def candidate(
        self, name: str, policy: BalancingPolicy, drained: Collection[str], shares_counts: bool
    ) -> Candidate:
        """The Lua balancer and a `zone` share counts among workers, but not among proxies."""
        program = program_for(policy, self.log.servers, self.log.decisions)
        proxy = proxy_for(self.log, drained)
        return Candidate(name, program, proxy, (self.workers or 1) if shares_counts else None)

    @property
    def weights(self) -> dict[str, float]:
        return {s.address: s.weight * (not s.down) for s in self.log.upstream.servers}

    @cached_property
    def upstream_model(self) -> UpstreamModel:
        retries = self.log.upstream.next_upstream
        return UpstreamModel(read_timeline(self.log), len(self.log.servers), retries, self.injected)

    @cached_property
    def replayer(self) -> Replayer:
        log, upstream_model = self.log, self.upstream_model
        workers, routing = find_routing(log, upstream_model)
        logging = self.named(routing.name if routing else "random")
        logging = replace(
            logging, proxy=logging.proxy._replace(workers=routing.workers if routing else 1)
        )
        upstream_model.fit(routing)
        find_bottleneck(upstream_model, routing, logging.program, logging.proxy)
        workers = [self.workers] if self.workers else workers
        return Replayer(
            log, upstream_model, logging, workers, routing is not None, self.warmup, self.quantiles
        )

    def _replay(self, candidates: Sequence[Candidate]) -> list[Estimate]:
        if not self.upstream_model.posteriors:
            why = "the log has too few answers from any server."
            return [unknowable(candidate.spec, replayed.NAME, why) for candidate in candidates]
        return self.replayer.estimate(candidates, self.traffic)

    @cached_property
    def off_policy(self) -> OffPolicy:
        counted, decisions = self.log.after(self.warmup), as_decisions(self.log)
        found = find_propensities(self.log, decisions)
        chosen = None if found.chosen is None else found.chosen[counted]
        return OffPolicy(
            decisions.rows(counted),
            replace(found, chosen=chosen, possible=found.possible[counted]),
            self.comparisons,
            self.quantiles,
            failed=self.log.decisions["failed"].to_numpy()[counted].astype(float),
        )

    @cached_property
    def _history(self) -> tuple[np.ndarray, np.ndarray]:
        """When each request was sent, and how the attempts that a policy would hear of ended."""
        log = self.log
        ended = log.attempts.filter(pl.col("status").is_not_null()).sort("replica", "end")
        endings = [
            log.clock(ended, "end") / 1000,
            ended["server"],
            (ended["end"] - ended["start"]) / 1000,
            ended["status"] >= 500,
        ]
        return log.clock(log.decisions, "sent") / 1000, np.column_stack(endings)

    def _reweigh(self, candidate: Candidate, name: str, reruns: dict[str, Estimate]) -> Estimate:
        log, off_policy, counted = self.log, self.off_policy, self.log.after(self.warmup)
        available = candidate.proxy.servers[:, engine.ROLE] == engine.PRIMARY
        target = along_log(
            candidate.program, log.connections, available=available, history=self._history
        )[counted]

        result = off_policy.estimate(
            candidate.spec, target, "snips" if name in sequences.NAMES else name
        )
        decisions, chosen = off_policy.decisions, off_policy.propensities.chosen
        if result.mean is None or chosen is None:
            return replace(result, estimator=name)
        trial = WeightedLog(decisions.action, chosen, target)
        if name == "sequence_dr":
            return sequences.sequence_dr(reruns[candidate.spec], *self._residuals(trial, counted))
        if name == "sequence_is":
            assert off_policy.failed is not None
            result = sequences.sequence_is(candidate.spec, trial, decisions.cost, off_policy.failed)
        elif result.verdict == "supported":
            result.verdict, result.reason = "extrapolated", IGNORES_QUEUES
        # Only the policy that wrote the log is sure to leave the queues as they were.
        if (
            candidate.spec == log.upstream.method == "random"
            and len(decisions) >= replayed.LEAST_DECISIONS
        ):
            result.verdict, result.reason = "supported", "This is the policy that wrote the log."
        return result

    def _residuals(self, trial: WeightedLog, counted: np.ndarray) -> tuple[WeightedLog, np.ndarray]:
        """The replay's error on each decision that it covered."""
        residual, timeline = np.full(len(counted), np.nan), self.upstream_model.timeline
        if self.upstream_model.posteriors:
            served = timeline.decision >= 0
            residual[timeline.decision[served]] = (
                timeline.latency - self.replayer.expected_latency
            )[served]
        known = ~np.isnan(residual[counted])
        return WeightedLog(
            trial.action[known], trial.propensity[known], trial.target[known]
        ), residual[counted][known]
