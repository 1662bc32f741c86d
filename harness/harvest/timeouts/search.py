"""Searches the replay for each route's time-out and tries, and a `max_fails` to go with them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from harvest.balancing.log.locations import READ_TIMEOUT
from harvest.balancing.log.nginx_config import Retries
from harvest.core.parallel import in_parallel
from harvest.timeouts.replay import IDEMPOTENT, NEVER_RESENT, TimeoutStudy
from harvest.timeouts.routes import Setting

ROUND_TIMES = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 1.5, 2, 3, 5, 7.5, 10, 15, 20, 30, 60, 120)
# Among the round times that leave this much room above a route's usual work, these are tried.
MARGIN, STEPS = 1.5, (0, 1, 2, 4, 7)
LEAST_REQUESTS = 200
# Every server's (max_fails, fail_timeout), in order of how soon a dead one is left alone.
EJECTIONS = (None, (3, 10), (10, 1), (0, 10))
REPLAYED_REQUESTS, FEWEST_RERUNS, MOST_RERUNS, FIRST_SEED = 90_000, 3, 12, 1000
# The gentler of two settings wins unless it costs this much more.
NEAR_TIE = 0.03
LEAST_GAIN = 0.1
MOST_NEW_ERRORS = 0.002


def why_fixed(study: TimeoutStudy, place: int) -> str | None:
    """Why a route must keep its time-out, if it must."""
    route = study.routes[place]
    if not route.settable:
        return "no location could hold a setting for these alone"
    if (study.place == place).sum() < LEAST_REQUESTS:
        return f"under {LEAST_REQUESTS} requests"
    if place in study.streams:
        return "streams its answers"
    if route.location.upgrades and study.log.log.skipped.get("upgrade"):
        return "shares its location with WebSockets"
    # A queue is no reason to retry: that adds load just when there is too much.
    if not study.has_pauses and not study.stalled[study.place == place].any():
        return "no stalls that stand out"
    return None


class Score(NamedTuple):
    """Sums over requests. The `cost` of a failure is the longest time-out more than its
    `seconds`, so none is cheap."""

    cost: float
    seconds: float
    failures: float


def _gentlest(scores: Sequence[Score]) -> int:
    """The first that is nearly as good as the best."""
    best = min(scores)
    return next(n for n, s in enumerate(scores) if s.cost <= best.cost + NEAR_TIE * best.seconds)


class Search:
    def __init__(self, study: TimeoutStudy) -> None:
        self.study = study
        count = np.clip(REPLAYED_REQUESTS // len(study.place), FEWEST_RERUNS, MOST_RERUNS)
        self.reruns = in_parallel(study.upstream_model.rerun, range(FIRST_SEED, FIRST_SEED + count))
        self.penalty = max(READ_TIMEOUT, *(own.read_timeout or 0 for own in study.present))
        self.sizes = np.bincount(study.place, minlength=len(study.routes))

    def best(self) -> Setting:
        study = self.study
        places = [place for place in range(len(study.routes)) if not why_fixed(study, place)]
        options = {place: found for place in places if (found := self._options(place))}
        if not options:
            return Setting()
        now = self._by_route(Setting())
        settings = [self._under(ejection, options, now) for ejection in self._ejections()]
        tried = [Setting(), *(setting for setting in settings if setting.retries)]
        scores = [self._total(setting) for setting in tried]
        chosen = _gentlest(scores)
        setting, score = tried[chosen], scores[chosen]
        # A route may seem to gain when it is another's time-outs that eject a paused server.
        for place in list(setting.retries) if study.has_pauses else []:
            others = {n: retries for n, retries in setting.retries.items() if n != place}
            simpler = self._total(replace(setting, retries=others))
            if simpler.cost <= score.cost + NEAR_TIE * now[place].seconds:
                setting, score = replace(setting, retries=others), simpler
        return setting if setting.retries else Setting()

    def _ejections(self) -> list[tuple[int, int] | None]:
        """A lone server is never taken out."""
        servers = self.study.log.upstream.servers
        ejects = len(servers) > 1 and any(server.max_fails for server in servers)
        return list(EJECTIONS) if ejects else [None]

    def _options(self, place: int) -> list[Retries]:
        """The gentlest first: the longest time-out, and the fewest tries."""
        study = self.study
        own, present = study.place == place, study.present[place]
        requests = study.requests.filter(own)
        usual = study.stalls.usual[study.upstream_model.timeline.kind[own]].max()
        # Once an answer has begun, a time-out cuts it off, and nothing retries it.
        usual = max(usual, requests["body"].quantile(0.999, "higher") or 0)
        times = [t for t in ROUND_TIMES if MARGIN * usual <= t < (present.read_timeout or 0)]

        words = [word for word in present.next_upstream if word != "non_idempotent"]
        methods = set(requests.filter(pl.col("status") != 405)["method"])
        live = sum(not server.down for server in study.log.upstream.servers)
        tries = [present.tries]
        if methods - {*IDEMPOTENT, *NEVER_RESENT}:
            words = [word for word in words if word != "timeout"]
        elif methods & set(IDEMPOTENT) and live > 1:
            words = list(dict.fromkeys([*("error" if w == "off" else w for w in words), "timeout"]))
            tries = [2, 3][: live - 1]
        return [
            Retries(times[step], tuple(words or ["off"]), count, present.deadline)
            for step in reversed(STEPS)
            if step < len(times)
            for count in tries
        ]

    def _under(
        self, ejection: tuple[int, int] | None, options: dict[int, list[Retries]], now: list[Score]
    ) -> Setting:
        """Routes hardly affect each other, so all try their options in the same replays."""
        unchanged = self._by_route(Setting({}, ejection)) if ejection else now
        good: dict[int, dict[Retries, Score]] = {place: {} for place in options}
        for turn in range(max(map(len, options.values()))):
            trial = {place: own[turn] for place, own in options.items() if turn < len(own)}
            scores = self._by_route(Setting(trial, ejection))
            for place, retries in trial.items():
                score, before = scores[place], unchanged[place]
                if (
                    score.failures <= now[place].failures + MOST_NEW_ERRORS * self.sizes[place]
                    and score.cost < before.cost - LEAST_GAIN * before.seconds
                ):
                    good[place][retries] = score
        chosen = {place: [*own][_gentlest([*own.values()])] for place, own in good.items() if own}
        return Setting(chosen, ejection)

    def _total(self, setting: Setting) -> Score:
        return Score(*np.sum(self._by_route(setting), axis=0))

    def _by_route(self, setting: Setting) -> list[Score]:
        found, place = self.study.replay(setting, self.reruns), self.study.place
        seconds, failures = (
            np.bincount(place, values.mean(axis=0), len(self.sizes))
            for values in (found.latency, found.failed)
        )
        return list(map(Score, seconds + self.penalty * failures, seconds, failures))
