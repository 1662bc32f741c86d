"""The API for a proxy's time-outs: `harvest.nginx.timeout`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from harvest.balancing.log.access_log import Logs, read_access_log
from harvest.balancing.log.upstreams import one_upstream
from harvest.core.estimates import Evaluation, recommend
from harvest.core.progress import task
from harvest.timeouts.edits import Edit, config_edits
from harvest.timeouts.routes import Setting

CURRENT, PROPOSED, SAME_MAX_FAILS = "current", "proposed", "proposed, max_fails unchanged"


@dataclass(frozen=True)
class Timeouts(Evaluation):
    """`results` has the current and the proposed setting, and `edits` put the latter in the config.

    It is `recommended` only if the log supports it.
    """

    class_rows: list[dict[str, Any]]
    edits: list[Edit]

    @property
    def classes(self) -> pd.DataFrame:
        return pd.DataFrame(self.class_rows)

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"classes": self.class_rows, "edits": [*map(asdict, self.edits)]}


def timeout(
    logs: Logs,
    *,
    conf: str | Path,
    log_format: str | None = None,
    upstream: str | None = None,
    warmup: float = 0,
) -> Timeouts:
    """Propose a read time-out and retries for each class of request, and predict the result."""
    # Imported here, so that inspecting a log does not wait for numba.
    from harvest.timeouts.answers import Answers
    from harvest.timeouts.replay import TimeoutStudy
    from harvest.timeouts.search import Search, why_fixed

    with task("Reading"):
        log = one_upstream(read_access_log(logs, conf, log_format, detail=True), upstream)
    with task("Replaying"):
        study = TimeoutStudy(log, warmup)
        setting, settings = Search(study).best(), {CURRENT: Setting()}
        if setting.retries:
            settings[PROPOSED] = setting
        if setting.ejection:
            settings[SAME_MAX_FAILS] = replace(setting, ejection=None)
        answers = Answers(study, setting)
        estimates = answers.estimates(settings)
        classes = answers.by_class([why_fixed(study, n) for n in range(len(study.routes))])
    best = recommend(estimates[:2], estimates[0].error_rate or 0, CURRENT)
    return Timeouts(
        [*estimates],
        None if best == CURRENT else best,
        answers.facts(),
        answers.notes(),
        classes,
        config_edits(log.upstream.name, study.routes, setting),
    )
