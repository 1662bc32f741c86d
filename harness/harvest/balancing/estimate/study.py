"""A study is one upstream's log, and the conditions under which policies are compared on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from harvest.balancing.estimate.advice import Advice, advise, best_change
from harvest.balancing.estimate.answer import UpstreamEvaluation, UpstreamFacts, names_in_lua
from harvest.balancing.estimate.bandit_log import BanditLog
from harvest.balancing.estimate.baseline import Baseline
from harvest.balancing.estimate.candidates import Candidate, Candidates
from harvest.balancing.estimate.current import current_candidate
from harvest.balancing.estimate.estimators import ESTIMATORS
from harvest.balancing.estimate.estimators.base import Question
from harvest.balancing.estimate.handshakes import handshake_notes
from harvest.balancing.estimate.inspection import log_notes
from harvest.balancing.estimate.replayed import Prediction, Replayer
from harvest.balancing.estimate.verdicts import REPLAY
from harvest.balancing.fit.bottleneck import find_bottleneck
from harvest.balancing.fit.description import ModelDescription, describe_model, model_notes
from harvest.balancing.fit.incidents import Incidents
from harvest.balancing.fit.routing import FoundRouting, find_routing
from harvest.balancing.fit.timeline import read_timeline
from harvest.balancing.fit.upstream_model import UpstreamModel
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.specs import DEFAULT_SPECS, GUARDED, GUARDED_NAMES, spec_name
from harvest.bandits.estimators import check_estimators
from harvest.bandits.quantiles import check_levels
from harvest.core.errors import InputError
from harvest.core.estimates import Estimate, unknowable
from harvest.core.specs import find_name

MOST_SERVERS = 1000
MOST_WORKERS = 1024
# The name, in an answer, of a policy that spreads requests as the log's unknown one did.
LIKE_THE_LOG = "like the log"


@dataclass
class Study:
    """The fields are the options of `harvest nginx evaluate`. `injected` is its `--faults`."""

    log: UpstreamLog
    traffic: float = 1
    without: Sequence[str] = ()
    workers: int | None = None
    warmup: float = 0
    quantiles: Sequence[float] = ()
    injected: Sequence[Incidents] | None = None
    drop_stickiness: bool = False

    def __post_init__(self) -> None:
        if not 0.01 <= self.traffic <= 100:
            raise InputError("--traffic is a factor from 0.01 to 100, such as 1.5.")
        if self.workers is not None and not 1 <= self.workers <= MOST_WORKERS:
            raise InputError(f"--workers is a count from 1 to {MOST_WORKERS}.")
        check_levels(self.quantiles)
        if len(self.log.servers) > MOST_SERVERS:
            raise InputError(f"The upstream has over {MOST_SERVERS} servers. Give a shorter log.")
        if self.warmup < 0 or not self.log.after(self.warmup).any():
            raise InputError("--warmup must be from 0 seconds to less than the log's length.")
        self.without = [find_name("--without", name, self.log.servers) for name in self.without]

    @cached_property
    def candidates(self) -> Candidates:
        """Turns SPECs and policies into candidates on this upstream."""
        return Candidates(self.log, self.without, proxies=self.workers or 1)

    @cached_property
    def upstream_model(self) -> UpstreamModel:
        """What the log says of the servers. Asking for the `replayer` fits it."""
        retries = self.log.upstream.next_upstream
        return UpstreamModel(read_timeline(self.log), len(self.log.servers), retries, self.injected)

    @cached_property
    def replayer(self) -> Replayer:
        """Fit the servers, and get ready to replay policies on them."""
        model = self.upstream_model
        workers, routing = self._routing
        logging = Candidates(self.log).stock(self._logging_method)
        logging = replace(logging, proxy=logging.proxy_with(routing.workers if routing else 1))
        model.fit(routing)
        find_bottleneck(model, routing, logging.program, logging.proxy)
        if self.workers:
            workers = [self.workers]
        follows_load = routing is not None
        return Replayer(
            self.log, model, logging, workers, follows_load, self.warmup, self.quantiles
        )

    @cached_property
    def _routing(self) -> FoundRouting:
        return find_routing(self.log, self.upstream_model)

    @property
    def _logging_method(self) -> str:
        """A stock method that follows load as the logging policy did, if it did."""
        _, routing = self._routing
        return routing.name if routing else "random"

    def evaluate(
        self, specs: Sequence[str] = (), estimators: Sequence[str] = ()
    ) -> UpstreamEvaluation:
        """Estimate each policy by each estimator, and say whether to change to one of them."""
        check_estimators(estimators, list(ESTIMATORS))
        names = list(dict.fromkeys(estimators)) or [REPLAY]
        if (self.traffic != 1 or self.without) and names != [REPLAY]:
            raise InputError("Only the replay estimator answers --traffic and --without.")
        methods = [ESTIMATORS[name] for name in names]
        candidates = [
            self.candidates.from_spec(spec) for spec in dict.fromkeys(specs or DEFAULT_SPECS)
        ]
        bandit_log = BanditLog(self.log, self.warmup, len(candidates), self.quantiles)
        questions = [Question(candidate, bandit_log) for candidate in candidates]
        facts = self.facts()
        notes = log_notes(self.log.log)
        advice = Advice(stickiness=self.stickiness)

        if any(method.needs_replay for method in methods):
            if self.upstream_model.posteriors:
                predictions = self.replayer.predict(candidates, self.traffic)
                questions = [
                    Question(found.candidate, bandit_log, found.estimate, self.replayer)
                    for found in predictions
                ]
                advice = self._advise(predictions, were_named=bool(specs))
                facts["replay"] = self._describe_replay()
                notes += model_notes(facts["replay"]) + self.cost_notes(candidates)
            else:
                questions = [_unanswerable(question) for question in questions]
        if any(method.needs_propensities for method in methods):
            propensities = bandit_log.off_policy.propensities
            facts["probabilities"] = propensities.source
            notes.append(propensities.explanation)

        estimates = [method.estimate(question) for question in questions for method in methods]
        recommended = self._recommended(advice, estimates)
        in_lua = names_in_lua(candidates, advice)
        return UpstreamEvaluation(estimates, recommended, facts, notes, advice, in_lua)

    def baseline(self, predictions: Sequence[Prediction]) -> Baseline:
        """Return what runs today. It is replayed too, unless it is among these predictions."""
        current = current_candidate(self.candidates)
        replayer = self.replayer
        # Under other conditions than the log's, the log's own mean is nothing to compare with.
        if current is None and (self.traffic != 1 or self.without or self.injected is not None):
            current = self.candidates.stock(self._logging_method, LIKE_THE_LOG)
        replayed = self._predict(current, predictions) if current else None
        if replayed and replayed.estimate.is_unknowable:
            replayed = None
        return Baseline(
            replayed,
            logged_mean=replayer.logged_mean * replayer.typical,
            logged_error_rate=float(self.log.decisions["failed"].to_numpy().mean()),
            stickiness=self.stickiness,
        )

    @property
    def stickiness(self) -> str:
        """The directive that keeps clients on one server, unless the user lets that go."""
        return "" if self.drop_stickiness else self.log.upstream.stickiness

    def facts(self) -> UpstreamFacts:
        """Describe the log and the question."""
        facts = UpstreamFacts(
            upstream=self.log.upstream.name,
            method=self.log.upstream.method,
            decisions=len(self.log.decisions),
            logged_mean=float(self.log.decisions["latency"].to_numpy().mean()),
            traffic=self.traffic,
            without=list(self.without),
        )
        if self.log.upstream.stickiness:
            facts["stickiness"] = self.log.upstream.stickiness
        return facts

    def cost_notes(self, candidates: Sequence[Candidate]) -> list[str]:
        """Say what a change to one of these candidates would take, and what is counted."""
        notes = []
        if directive := self.log.upstream.stickiness:
            notes.append(
                f"The figures leave out what `{directive}` is worth: they take every cache to stay "
                "as warm, and every session to be found, on any server."
            )
        if any(candidate.in_lua for candidate in candidates) and not self.candidates.has_addresses:
            notes.append("To export a policy in Lua, first give each server as IP:port.")
        if any(candidate.added_latency for candidate in candidates):
            notes += handshake_notes(self.log)
        return notes

    def _advise(self, predictions: Sequence[Prediction], were_named: bool) -> Advice:
        """A policy with no guard is eligible only if the user asked for it by name."""
        baseline = self.baseline(predictions)
        eligible = [found for found in predictions if were_named or not found.candidate.unguarded]
        winner = best_change(baseline, eligible)
        change = winner
        if winner and (guarded := self._with_guard(winner.candidate)):
            change = best_change(baseline, [self._predict(guarded, predictions)]) or winner
        return advise(baseline, predictions, winner, change)

    def _with_guard(self, candidate: Candidate) -> Candidate | None:
        """Return the guarded form of a stock method that would bring a new risk."""
        is_new = spec_name(candidate.spec) != self.log.upstream.method
        spec = GUARDED + candidate.spec
        if candidate.unguarded and is_new and spec_name(spec) in GUARDED_NAMES:
            return self.candidates.from_spec(spec)
        return None

    def _predict(self, candidate: Candidate, known: Sequence[Prediction]) -> Prediction:
        for prediction in known:
            if prediction.name == candidate.spec:
                return prediction
        return self.replayer.predict([candidate], self.traffic, comparisons=len(known))[0]

    def _recommended(self, advice: Advice, estimates: Sequence[Estimate]) -> str | None:
        """With no change to make, that is the row of what runs, if it has a supported one."""
        if advice.winner:
            return advice.winner
        upstream = self.log.upstream
        supported = {estimate.policy for estimate in estimates if estimate.verdict == "supported"}
        if upstream.method in supported and not upstream.stickiness:
            return upstream.method
        return None

    def _describe_replay(self) -> ModelDescription:
        misfit = float(np.expm1(-self.replayer.misfit))
        return describe_model(self.upstream_model, self.log.servers, misfit, self.replayer.workers)


def _unanswerable(question: Question) -> Question:
    why = "the log has too few answers from any server."
    return replace(question, replayed=unknowable(question.candidate.spec, REPLAY, why))
