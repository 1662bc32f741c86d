"""The API for a proxy's time-outs: `harvest.nginx.timeout`."""

from dataclasses import asdict, replace
from pathlib import Path

from harvest.balancing.log.access_log import Logs, read_access_log
from harvest.balancing.log.upstreams import one_upstream
from harvest.core.progress import task
from harvest.timeouts.edits import config_edits
from harvest.timeouts.results import Timeouts
from harvest.timeouts.routes import Setting

CURRENT = "current"
PROPOSED = "proposed"
SAME_MAX_FAILS = "proposed, max_fails unchanged"


def timeout(
    logs: Logs,
    *,
    conf: str | Path,
    log_format: str | None = None,
    upstream: str | None = None,
    warmup: float = 0,
    drop_stickiness: bool = False,
) -> Timeouts:
    """Propose a read time-out and retries for each class of request, and predict the result.

    On an upstream with `hash`, `ip_hash` or `sticky`, nothing is proposed unless `drop_stickiness`
    lets a retry go to another server.
    """
    # Imported here, so that inspecting a log does not wait for numba.
    from harvest.timeouts.answers import Answers
    from harvest.timeouts.replay import TimeoutStudy
    from harvest.timeouts.search import Search

    with task("Reading"):
        log = one_upstream(read_access_log(logs, conf, log_format, detail=True), upstream)
    with task("Replaying"):
        study = TimeoutStudy(log, warmup, drop_stickiness)
        answers = Answers(study, Search(study).best())
        estimates = answers.estimates(_settings(answers.proposed))
        # The search may have been lucky in its reruns, so its choice must win in these too.
        if len(estimates) > 1 and not estimates[1].beats(estimates[0], study.failure_penalty):
            answers = Answers(study, Setting())
            estimates = estimates[:1]
        is_proven = len(estimates) > 1 and estimates[1].verdict == "supported"
        return Timeouts(
            estimates=[*estimates],
            recommended=PROPOSED if is_proven else None,
            facts=asdict(answers.facts()),
            notes=answers.notes(),
            class_results=answers.by_class(),
            edits=config_edits(log.upstream.name, study.routes, answers.proposed),
        )


def _settings(proposed: Setting) -> dict[str, Setting]:
    """Name the settings to compare: the current one, and then any proposal."""
    settings = {CURRENT: Setting()}
    if proposed.retries:
        settings[PROPOSED] = proposed
    if proposed.ejection:
        settings[SAME_MAX_FAILS] = replace(proposed, ejection=None)
    return settings
