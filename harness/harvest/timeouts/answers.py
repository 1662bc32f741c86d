"""Predicts what a proposed setting would do, in all and by class, and says what that rests on."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

import numpy as np
import polars as pl

from harvest.balancing.estimate.inspection import log_notes
from harvest.balancing.log.nginx_config import Retries
from harvest.balancing.policy.specs import BALANCERS
from harvest.core.parallel import in_parallel
from harvest.timeouts.replay import IDEMPOTENT, TimeoutStudy
from harvest.timeouts.results import ClassResult, LogFacts, TimeoutEstimate
from harvest.timeouts.routes import Setting, has_locations
from harvest.timeouts.search import why_fixed

RERUNS = 8
WORST_CASE_RERUNS = 2
# A proposal is unproven if this share of the stalls that it would retry have no evidence.
MOST_UNPROVEN = 0.1
UNPROVEN = (
    "The log does not show whether a stalled request would stall again on another server: it has "
    "too few retries, and too few repeats of their URLs. The figures assume not. Try the setting "
    "on a little traffic, and ask that log."
)


class Answers:
    """The figures for one proposal, from other reruns than those that the search saw."""

    def __init__(self, study: TimeoutStudy, proposed: Setting) -> None:
        self.study = study
        self.proposed = proposed
        self.reruns = in_parallel(study.model.rerun, range(RERUNS))
        self.replayed = study.replay(proposed, self.reruns)
        # By request: whether it is past the warm-up, and what is known of its class's stalls.
        self.counted = study.replayer.counted
        self.evidence = np.array(study.recurrence.evidence)[study.timeline.kind]

    def estimates(self, settings: Mapping[str, Setting]) -> list[TimeoutEstimate]:
        """Estimate each of these settings, under its name."""
        study = self.study
        candidates = [study.candidate(name, setting) for name, setting in settings.items()]
        results = []
        for estimate in study.replayer.estimate(candidates):
            setting = settings[estimate.policy]
            replayed = study.replay(setting, self.reruns)
            result = TimeoutEstimate(
                **asdict(estimate),
                extra_load=float(replayed.retries[:, self.counted].mean()),
                out_of_rotation=replayed.out_of_rotation,
            )
            if setting.retries and result.verdict == "supported" and self._is_unproven():
                result.verdict = "extrapolated"
                result.reason = UNPROVEN
            results.append(result)
        return results

    def by_class(self) -> list[ClassResult]:
        """Give a result for each class on each route, the busiest first."""
        requests = self.study.requests.select("class", "method").with_row_index()
        requests = requests.with_columns(place=self.study.place).filter(self.counted)
        results = [
            self._class_result(name, place, group)
            for (name, place), group in requests.group_by("class", "place")
        ]
        return sorted(results, key=lambda result: (-result.requests, result.name, result.location))

    def facts(self) -> LogFacts:
        log = self.study.log
        latency = log.decisions["latency"].to_numpy()
        return LogFacts(
            upstream=log.upstream.name,
            decisions=len(latency),
            logged_mean=float(latency.mean()),
            logged_p99=float(np.quantile(latency, 0.99)),
            stall_rate=float(self.study.stalled.mean()),
            error_rate_if_stalls_recur=self._worst_error_rate() if self.proposed.retries else None,
        )

    def notes(self) -> list[str]:
        study = self.study
        return [*self._notes_on_config(), *self._notes_on_proposal(), *log_notes(study.log.log)]

    def _is_unproven(self) -> bool:
        study = self.study
        cut_short = study.stalled & np.isin(study.place, list(self.proposed.retries))
        # Only a stall that ended in an answer has anything to lose by it.
        at_stake = cut_short & ~study.timeline.failed
        return bool((self.evidence[at_stake] == "none").sum() > MOST_UNPROVEN * cut_short.sum())

    def _worst_error_rate(self) -> float:
        worst = self.study.assuming(np.ones_like(self.study.recurrence.share))
        reruns = in_parallel(worst.rerun, range(WORST_CASE_RERUNS))
        return float(self.study.replay(self.proposed, reruns).failed.mean())

    def _class_result(self, name: str, place: int, requests: pl.DataFrame) -> ClassResult:
        study = self.study
        own = requests["index"].to_numpy()
        present = study.present[place]
        retries = self.proposed.retries.get(place, present)
        retried = self._retries_timeouts(retries, requests["method"])
        logged = study.timeline.latency[own]
        predicted = self.replayed.latency[:, own]
        return ClassResult(
            name=name,
            location=study.routes[place].location.title,
            requests=len(own),
            stall_rate=float(study.stalled[own].mean()),
            evidence=str(self.evidence[own[0]]),
            current_timeout=present.read_timeout,
            timeout=retries.read_timeout,
            tries=(retries.tries or len(study.log.servers)) if retried else 1,
            reason=why_fixed(study, place) or self._reason(own, place, retried),
            logged_mean=float(logged.mean()),
            logged_p99=float(np.quantile(logged, 0.99)),
            logged_error_rate=float(study.timeline.failed[own].mean()),
            mean=float(predicted.mean()),
            p99=float(np.quantile(predicted, 0.99)),
            error_rate=float(self.replayed.failed[:, own].mean()),
            extra_load=float(self.replayed.retries[:, own].mean()),
        )

    def _retries_timeouts(self, retries: Retries, methods: pl.Series) -> bool:
        """Whether requests with these methods get another attempt after a time-out."""
        words = retries.next_upstream
        if len(self.study.log.servers) == 1 or retries.tries == 1 or "timeout" not in words:
            return False
        return "non_idempotent" in words or methods.is_in(IDEMPOTENT).all()

    def _reason(self, own: np.ndarray, place: int, retried: bool) -> str:
        """Say why these requests get the time-out that they do, on a route that could change."""
        study = self.study
        if place in self.proposed.retries:
            return "a retry is quicker" if retried else "fails sooner, and is not retried"
        if not study.timeline.idempotent[own].all():
            return "not idempotent: no retry"
        if len(study.log.servers) == 1:
            return "no other server to try"
        if study.recurrence.share[study.timeline.kind[own]].any():
            return "a retry would stall too"
        if not study.timeline.idempotent[study.place == place].all():
            return "shares its location with writes"
        return "would gain too little, or add errors"

    def _notes_on_config(self) -> Iterator[str]:
        study = self.study
        if study.stickiness:
            yield (
                f"The upstream has `{study.stickiness}`. A time-out sends a request to another "
                "server, which may lack its session or its cache, so none is shortened. If any "
                "server can take any request, add --drop-stickiness."
            )
        if timeouts := int(study.timed_out.sum()):
            yield (
                f"{timeouts:,} attempts timed out. What a longer time-out would do cannot be known."
            )
        if not has_locations(study.log.log.config):
            yield "The config has no location, so `location /` with no settings is assumed."
        if any("non_idempotent" in retries.next_upstream for retries in study.present):
            yield "The config has non_idempotent, so Nginx may send a write twice."
        if len({route.location.server for route in study.routes}) > 1:
            yield "Several server blocks use this upstream. A path goes to the first it fits."
        if (method := study.log.upstream.method) not in BALANCERS:
            yield f"Balancing by {method} is replayed as a draw, or by load."

    def _notes_on_proposal(self) -> Iterator[str]:
        study = self.study
        ejection = self.proposed.ejection
        changed = [study.routes[place] for place in self.proposed.retries]
        if ejection and not ejection.max_fails:
            yield (
                "With max_fails=0 a dead server stays in rotation. That costs a retry if it "
                "refuses connections, and proxy_connect_timeout if it is silent: keep that short."
            )
        if changed and study.requests["body"].is_null().all():
            yield (
                "The log lacks $upstream_header_time, so a stall is taken to come before the "
                "answer begins. One in mid-answer would be cut off, and not retried."
            )
        if any(route.template is None for route in changed):
            yield "A location that is set as a whole may serve paths that this log lacks."
