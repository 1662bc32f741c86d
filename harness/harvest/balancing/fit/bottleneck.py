"""Finds a bottleneck that servers share, such as a database.

Its mark is that a request is slower when the other servers are busy. Bursts and a blurred clock
leave that mark too, so the log is compared with replays that have no bottleneck.
"""

import numpy as np

from harvest.balancing.fit.upstream_model import Routing, UpstreamModel
from harvest.balancing.policy.programs import Program
from harvest.balancing.sim import engine
from harvest.balancing.sim.inversion import invert
from harvest.core.arrays import Floats
from harvest.core.intervals import half_width

# In half-widths of a 95% interval.
SIGNIFICANT = 1.8
LEAST_SHARE_OF_WORK = 0.03
KNEE_QUANTILES = (0, 0.15, 0.3, 0.5, 0.7, 0.85)
RERUNS = 3


class _Marks:
    """Each attempt's work under the servers' best models, and the active requests it found."""

    def __init__(
        self,
        upstream_model: UpstreamModel,
        start: Floats,
        end: Floats,
        server: np.ndarray,
        kind: np.ndarray,
    ) -> None:
        work, began = np.zeros(len(start)), start.copy()
        for index, posteriors in upstream_model.posteriors.items():
            own = np.flatnonzero(server == index)
            own = own[start[own].argsort(kind="stable")]
            model, clock = posteriors.best.model, posteriors.best.incidents.own_clock
            work[own] = invert(model, clock(start[own]), clock(end[own]))
            if model.family == "pool":
                began[own] = np.maximum(end[own] - work[own], start[own])
        self.active = self._active(began, end, began)
        self.own = np.zeros(len(start), np.int64)
        for index in upstream_model.posteriors:
            self.own[server == index] = self._active(
                began[server == index], end[server == index], began[server == index]
            )
        # Comparing within a server, class and own load leaves only the others' load to vary.
        self.cell = np.unique(
            (server * 64 + np.minimum(kind, 63)) * 64 + np.minimum(self.own, 63),
            return_inverse=True,
        )[1]
        self.work, self.order = work, start.argsort()

    @staticmethod
    def _active(began: Floats, end: Floats, times: Floats) -> np.ndarray:
        come, gone = np.sort(began).searchsorted(times), np.sort(end).searchsorted(times, "right")
        return np.asarray(np.maximum(come - gone, 0))

    def _centred(self, values: Floats) -> Floats:
        return np.asarray(
            values - (np.bincount(self.cell, values) / np.bincount(self.cell))[self.cell]
        )

    def slope(self, knee: float) -> tuple[float, float]:
        """Seconds of work for each active request past the knee, and its interval's half-width."""
        term, work = self._centred(np.maximum(self.active - knee, 0.0)), self._centred(self.work)
        size = max(float((term**2).mean()), 1e-12)
        slope = float((term * work).mean()) / size
        return slope, half_width((term * (work - slope * term))[self.order]) / size


def find_bottleneck(
    upstream_model: UpstreamModel, routing: Routing | None, program: Program, proxy: engine.Proxy
) -> None:
    """If there is one, set it in the upstream_model and fit the servers again without its part."""
    if len(upstream_model.posteriors) < 2:
        return
    answered, timeline = (
        np.concatenate(list(upstream_model.answered.values())),
        upstream_model.timeline,
    )

    def logged() -> _Marks:
        return _Marks(
            upstream_model,
            upstream_model.start[answered],
            upstream_model.end[answered],
            timeline.attempts.server[answered],
            upstream_model.kind[answered],
        )

    def replayed(seed: int) -> _Marks:
        rerun = upstream_model.rerun(seed, as_logged=True, redeal=True)
        outcome = upstream_model.run(rerun, program, proxy, logged_choices=routing is None)
        start, end = upstream_model.clocked(rerun, outcome)
        good = ~outcome.failed & np.isin(outcome.server, list(upstream_model.posteriors))
        return _Marks(
            upstream_model,
            start[good],
            end[good],
            outcome.server[good],
            timeline.kind[rerun.order][good],
        )

    def unexplained(marks: _Marks, replays: list[_Marks], knee: float) -> tuple[float, float]:
        slope, error = marks.slope(knee)
        return slope - float(np.mean([other.slope(knee)[0] for other in replays])), max(error, 1e-9)

    for refit in range(3):
        marks, replays = logged(), [replayed(seed) for seed in range(RERUNS)]
        if not refit:
            knees = np.unique(np.quantile(marks.active, KNEE_QUANTILES, method="lower"))
            found = {float(knee): unexplained(marks, replays, knee) for knee in knees}
            knee = max(found, key=lambda knee: found[knee][0] / found[knee][1])
            slope, error = found[knee]
            lost = slope * np.maximum(marks.active - knee, 0).mean()
            if slope < SIGNIFICANT * error or lost < LEAST_SHARE_OF_WORK * marks.work.mean():
                return
        delay = max(upstream_model.bottleneck[1] + unexplained(marks, replays, knee)[0], 0)
        upstream_model.bottleneck = np.array([knee, delay])
        upstream_model.wait[answered] = delay * np.maximum(marks.active - knee, 0)
        upstream_model.fit(routing)
