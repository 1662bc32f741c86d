"""What a proposed setting of time-outs would do, in all and by class, and what that rests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harvest.balancing.estimate.inspection import log_notes
from harvest.balancing.policy.specs import BALANCERS
from harvest.core.estimates import Estimate
from harvest.core.parallel import in_parallel
from harvest.timeouts.replay import IDEMPOTENT, Replayed, TimeoutStudy
from harvest.timeouts.routes import Setting, has_locations

RERUNS = 8
# A proposal is unproven if this share of the stalls that it would retry have no evidence.
MOST_UNPROVEN = 0.1
UNPROVEN = (
    "The log does not show whether a stalled request would stall again on another server: it has "
    "too few retries, and too few repeats of their URLs. The figures assume not. Try the setting "
    "on a little traffic, and ask that log."
)


@dataclass
class TimeoutEstimate(Estimate):
    """`extra_load` is retries for each request. `out_of_rotation` is the share of servers that
    `max_fails` has taken out."""

    extra_load: float | None = None
    out_of_rotation: float | None = None


class Answers:
    """These reruns are not those that the search saw."""

    def __init__(self, study: TimeoutStudy, proposed: Setting) -> None:
        self.study, self.proposed, self.counted = study, proposed, study.replayer.counted
        self.reruns = in_parallel(study.upstream_model.rerun, range(RERUNS))
        self.replayed = study.replay(proposed, self.reruns)
        timeline = study.upstream_model.timeline
        self.stalled = study.stalled
        self.evidence = np.array(study.recurrence.evidence)[timeline.kind]
        # Only a stall that ended in an answer has anything to lose by being cut short.
        self.at_stake = self.stalled & ~timeline.failed & np.isin(study.place, [*proposed.retries])

    def estimates(self, settings: Mapping[str, Setting]) -> list[TimeoutEstimate]:
        study, results = self.study, []
        candidates = [study.candidate(name, setting) for name, setting in settings.items()]
        changed = self.stalled & np.isin(study.place, [*self.proposed.retries])
        unproven = (self.evidence[self.at_stake] == "none").sum() > MOST_UNPROVEN * changed.sum()
        for found, setting in zip(
            study.replayer.estimate(candidates), settings.values(), strict=True
        ):
            result, replayed = TimeoutEstimate(**vars(found)), study.replay(setting, self.reruns)
            result.extra_load = float(replayed.retries[:, self.counted].mean())
            result.out_of_rotation = replayed.out_of_rotation
            if setting.retries and unproven and result.verdict == "supported":
                result.verdict, result.reason = "extrapolated", UNPROVEN
            results.append(result)
        return results

    def by_class(self, fixed: Sequence[str | None]) -> list[dict[str, Any]]:
        """A row for each class and route, busiest first. `fixed` says why a route cannot change."""
        study, timeline = self.study, self.study.upstream_model.timeline
        keys = study.requests.select("class", "method").with_columns(place=study.place)
        groups = keys.with_row_index().filter(self.counted).group_by("class", "place")
        rows = []
        for (name, place), group in groups:
            own, present = group["index"].to_numpy(), study.present[place]
            retries = self.proposed.retries.get(place, present)
            retried = (
                len(study.log.servers) > 1
                and "timeout" in retries.next_upstream
                and retries.tries != 1
                and (
                    "non_idempotent" in retries.next_upstream
                    or group["method"].is_in(IDEMPOTENT).all()
                )
            )
            rows.append(
                {
                    "class": name,
                    "location": study.routes[place].location.title,
                    "requests": len(own),
                    "stall_rate": float(self.stalled[own].mean()),
                    "evidence": str(self.evidence[own[0]]),
                    "current_timeout": present.read_timeout,
                    "timeout": retries.read_timeout,
                    "tries": (retries.tries or len(study.log.servers)) if retried else 1,
                    "reason": fixed[place] or self._reason(own, place, retried),
                    "logged_mean": float(timeline.latency[own].mean()),
                    "logged_p99": float(np.quantile(timeline.latency[own], 0.99)),
                    "logged_error_rate": float(timeline.failed[own].mean()),
                }
                | _figures(self.replayed, own)
            )
        return sorted(rows, key=lambda row: (-row["requests"], row["class"], row["location"]))

    def _reason(self, own: np.ndarray, place: int, retried: bool) -> str:
        study = self.study
        if place in self.proposed.retries:
            return "a retry is quicker" if retried else "fails sooner, and is not retried"
        if not study.upstream_model.timeline.idempotent[own].all():
            return "not idempotent: no retry"
        if len(study.log.servers) == 1:
            return "no other server to try"
        if study.recurrence.heavy[study.upstream_model.timeline.kind[own]].any():
            return "a retry would stall too"
        if not study.upstream_model.timeline.idempotent[study.place == place].all():
            return "shares its location with writes"
        return "would gain too little, or add errors"

    def facts(self) -> dict[str, Any]:
        study, decisions = self.study, self.study.log.decisions
        latency = decisions["latency"].to_numpy()
        facts = {
            "upstream": study.log.upstream.name,
            "decisions": len(decisions),
            "logged_mean": float(latency.mean()),
            "logged_p99": float(np.quantile(latency, 0.99)),
            "stall_rate": float(self.stalled.mean()),
            "error_rate_if_stalls_recur": None,
        }
        if self.proposed.retries:
            worst = study.assuming(np.ones(len(study.recurrence.heavy)))
            replayed = study.replay(self.proposed, in_parallel(worst.rerun, range(2)))
            facts["error_rate_if_stalls_recur"] = float(replayed.failed.mean())
        return facts

    def notes(self) -> list[str]:
        study, ejection, notes = self.study, self.proposed.ejection, []
        method, changed = (
            study.log.upstream.method,
            [study.routes[n] for n in self.proposed.retries],
        )
        if timeouts := int(study.timed_out.sum()):
            notes.append(
                f"{timeouts:,} attempts timed out. What a longer time-out would do cannot be known."
            )
        if not has_locations(study.log.log.config):
            notes.append("The config has no location, so `location /` with no settings is assumed.")
        if any("non_idempotent" in retries.next_upstream for retries in study.present):
            notes.append("The config has non_idempotent, so Nginx may send a write twice.")
        if ejection and ejection[0] == 0:
            notes.append(
                "With max_fails=0 a dead server stays in rotation. That costs a retry if it "
                "refuses connections, and proxy_connect_timeout if it is silent: keep that short."
            )
        if changed and study.requests["body"].is_null().all():
            notes.append(
                "The log lacks $upstream_header_time, so a stall is taken to come before the "
                "answer begins. One in mid-answer would be cut off, and not retried."
            )
        if any(route.template is None for route in changed):
            notes.append("A location that is set as a whole may serve paths that this log lacks.")
        if len({route.location.server for route in study.routes}) > 1:
            notes.append(
                "Several server blocks use this upstream. A path goes to the first it fits."
            )
        if method not in BALANCERS:
            notes.append(f"Balancing by {method} is replayed as a draw, or by load.")
        return notes + log_notes(study.log.log)


def _figures(replayed: Replayed, own: np.ndarray) -> dict[str, float]:
    latency = replayed.latency[:, own]
    return {
        "mean": float(latency.mean()),
        "p99": float(np.quantile(latency, 0.99)),
        "error_rate": float(replayed.failed[:, own].mean()),
        "extra_load": float(replayed.retries[:, own].mean()),
    }
