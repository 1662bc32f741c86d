"""Searches the replay for each route's time-out and tries, and a `max_fails` to go with them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from harvest.balancing.log.nginx_config import Retries
from harvest.core.parallel import in_parallel
from harvest.timeouts.replay import IDEMPOTENT, NEVER_RESENT, TimeoutStudy
from harvest.timeouts.routes import Ejection, Setting

ROUND_TIMES = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5, 10, 15, 20, 30, 60, 120)
# A time-out is at least this many times a route's usual work.
MARGIN = 1.5
# Among the round times that are long enough, those in these places are tried.
STEPS = (0, 1, 2, 4, 7)
# In order of how soon a dead server is left alone. None keeps what the config has.
EJECTIONS = (None, Ejection(3, 10), Ejection(10, 1), Ejection(0, 10))
LEAST_REQUESTS = 200
METHOD_NOT_ALLOWED = 405

# Each setting is tried on about this many requests, in other reruns than the answer comes from.
REPLAYED_REQUESTS = 90_000
FEWEST_RERUNS = 3
MOST_RERUNS = 12
FIRST_SEED = 1000

# The gentler of two settings wins unless it costs this much more.
NEAR_TIE = 0.03
# A route changes only for this much of its latency, and with no more than this rise in errors.
LEAST_GAIN = 0.1
MOST_NEW_ERRORS = 0.002


def why_fixed(study: TimeoutStudy, place: int) -> str | None:
    """Say why a route must keep its time-out, if it must."""
    route = study.routes[place]
    own = study.place == place
    if study.stickiness:
        return "a retry would break stickiness"
    if not route.settable:
        return "no location could hold a setting for these alone"
    if own.sum() < LEAST_REQUESTS:
        return f"under {LEAST_REQUESTS} requests"
    if place in study.streams:
        return "streams its answers"
    if route.location.upgrades and study.log.log.skipped.get("upgrade"):
        return "shares its location with WebSockets"
    # A queue is no reason to retry: that adds load just when there is too much.
    if not study.has_pauses and not study.stalled[own].any():
        return "no stalls that stand out"
    return None


class Score(NamedTuple):
    """Sums over requests. The `cost` is their `seconds`, and a penalty for each failure."""

    cost: float
    seconds: float
    failures: float


class Search:
    """Finds the gentlest setting that gains about as much as any."""

    def __init__(self, study: TimeoutStudy) -> None:
        self.study = study
        count = np.clip(REPLAYED_REQUESTS // len(study.place), FEWEST_RERUNS, MOST_RERUNS)
        self.reruns = in_parallel(study.model.rerun, range(FIRST_SEED, FIRST_SEED + count))
        self.requests_by_route = np.bincount(study.place, minlength=len(study.routes))

    def best(self) -> Setting:
        """Return the best setting, which is empty if nothing beats the config."""
        options = {}
        for place in range(len(self.study.routes)):
            if not why_fixed(self.study, place) and (found := self._options(place)):
                options[place] = found
        if not options:
            return Setting()

        present = self._by_route(Setting())
        settings = [self._best_under(ejection, options, present) for ejection in self._ejections()]
        finalists = [Setting(), *(setting for setting in settings if setting.retries)]
        setting = finalists[_gentlest([self._total(setting) for setting in finalists])]
        if self.study.has_pauses:
            setting = self._without_idle_changes(setting, present)
        return setting if setting.retries else Setting()

    def _ejections(self) -> Sequence[Ejection | None]:
        servers = self.study.log.upstream.servers
        # A lone server is never taken out.
        if len(servers) > 1 and any(server.max_fails for server in servers):
            return EJECTIONS
        return [None]

    def _options(self, place: int) -> list[Retries]:
        """List what a route could have, gentlest first: the longest time-out, the fewest tries."""
        present = self.study.present[place]
        requests = self.study.requests.filter(self.study.place == place)
        timeouts = self._timeouts(place, requests)
        methods = set(requests.filter(pl.col("status") != METHOD_NOT_ALLOWED)["method"])
        live = sum(not server.down for server in self.study.log.upstream.servers)

        words = [word for word in present.next_upstream if word != "non_idempotent"]
        tries = [present.tries]
        if methods - {*IDEMPOTENT, *NEVER_RESENT}:
            # Nginx would send these again, though that may not be safe.
            words = [word for word in words if word != "timeout"]
        elif methods & set(IDEMPOTENT) and live > 1:
            words = ["error" if word == "off" else word for word in words]
            words = list(dict.fromkeys([*words, "timeout"]))
            tries = [2, 3] if live > 2 else [2]
        return [
            Retries(timeout, tuple(words or ["off"]), count, present.deadline)
            for timeout in timeouts
            for count in tries
        ]

    def _timeouts(self, place: int, requests: pl.DataFrame) -> list[float]:
        """List the time-outs that are worth trying on a route's requests, longest first."""
        study = self.study
        usual = study.stalls.usual[study.timeline.kind[study.place == place]].max()
        # Once an answer has begun, a time-out cuts it off, and nothing retries it.
        usual = max(usual, requests["body"].quantile(0.999, "higher") or 0)
        present = study.present[place].read_timeout or 0
        times = [time for time in ROUND_TIMES if MARGIN * usual <= time < present]
        return [times[step] for step in reversed(STEPS) if step < len(times)]

    def _best_under(
        self,
        ejection: Ejection | None,
        options: Mapping[int, Sequence[Retries]],
        present: Sequence[Score],
    ) -> Setting:
        """Choose each route's option. Routes hardly affect each other, so they share replays."""
        unchanged = self._by_route(Setting({}, ejection)) if ejection else present
        gainers: dict[int, dict[Retries, Score]] = {place: {} for place in options}
        for turn in range(max(map(len, options.values()))):
            trial = {place: own[turn] for place, own in options.items() if turn < len(own)}
            scores = self._by_route(Setting(trial, ejection))
            for place, retries in trial.items():
                score = scores[place]
                most_cost = unchanged[place].cost - LEAST_GAIN * unchanged[place].seconds
                new_failures = MOST_NEW_ERRORS * self.requests_by_route[place]
                most_failures = present[place].failures + new_failures
                if score.cost < most_cost and score.failures <= most_failures:
                    gainers[place][retries] = score

        chosen = {}
        for place, own in gainers.items():
            if own:
                chosen[place] = list(own)[_gentlest(list(own.values()))]
        return Setting(chosen, ejection)

    def _without_idle_changes(self, setting: Setting, present: Sequence[Score]) -> Setting:
        """Drop routes that only seem to gain, since another's time-outs eject a paused server."""
        score = self._total(setting)
        for place in list(setting.retries):
            others = {other: own for other, own in setting.retries.items() if other != place}
            simpler = replace(setting, retries=others)
            simpler_score = self._total(simpler)
            if simpler_score.cost <= score.cost + NEAR_TIE * present[place].seconds:
                setting = simpler
                score = simpler_score
        return setting

    def _total(self, setting: Setting) -> Score:
        return Score(*np.sum(self._by_route(setting), axis=0))

    def _by_route(self, setting: Setting) -> list[Score]:
        study = self.study
        replayed = study.replay(setting, self.reruns)
        seconds = np.bincount(study.place, replayed.latency.mean(axis=0), len(study.routes))
        failures = np.bincount(study.place, replayed.failed.mean(axis=0), len(study.routes))
        return list(map(Score, seconds + study.failure_penalty * failures, seconds, failures))


def _gentlest(scores: Sequence[Score]) -> int:
    """Return the place of the first score that is nearly as good as the best."""
    best = min(scores)
    enough = best.cost + NEAR_TIE * best.seconds
    return next(place for place, score in enumerate(scores) if score.cost <= enough)
