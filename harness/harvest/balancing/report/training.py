"""Lays out what training a balancer found."""

import re
from dataclasses import replace
from pathlib import Path

from harvest.balancing.learn.training import LEARNED, Training
from harvest.report.evaluation import evaluation_tables
from harvest.report.findings import Table

MOST_TYPES_SHOWN, MOST_SERVERS_SHOWN = 12, 6


def training_tables(trained: Training, out: Path) -> list[Table]:
    found, gain = trained.validation, trained.gain
    short = [replace(e, policy=_short(e.policy)) for e in found.estimates]
    scores, *notes = evaluation_tables(replace(found, estimates=short))
    stock = (
        trained.stock if trained.stock.count("=") <= MOST_SERVERS_SHOWN else _short(trained.stock)
    )
    saves = gain and f"{gain.value:.1%} ({gain.low:.1%} to {gain.high:.1%})"
    if trained.recommended == LEARNED:
        advice = [
            f"Recommended: the learned policy. Against the best stock setting, {stock}, "
            + (f"it saves {saves}." if saves else "it alone keeps up."),
            f"Wrote {out}. `harvest nginx export` makes config of it; add --stock for no Lua.",
        ]
    elif not trained.recommended:
        advice = [
            "The log supports no recommendation, for the reasons below.",
            f"Wrote plain least_conn to {out}. It uses every server, so its log may settle this.",
        ]
    else:
        doubt = "" if short[0].verdict == "supported" else ", but the log does not support that"
        advice = [
            f"Nothing learned clearly beats stock Nginx on this log. Recommended: {stock}."
            + (f" The learned policy would save {saves}{doubt}." if saves else ""),
            f"Wrote that to {out}. `harvest nginx export` makes an upstream block of it.",
        ]
    facts = found.facts
    title = (
        f"Latency in seconds of upstream {facts['upstream']}: learned on {facts['trained_on']:,} "
        f"decisions, replayed on the next {facts['decisions']:,}"
    )
    return [replace(scores, title=title, notes=advice), *_work_tables(trained), *notes]


def _short(spec: str) -> str:
    return re.sub(":.*", ", weighted", spec)


def _work_tables(trained: Training) -> list[Table]:
    kinds, servers = (
        trained.policy.requests or (),
        (trained.policy.servers or ())[:MOST_SERVERS_SHOWN],
    )
    rows = [
        [
            " ".join(
                [kind.route or "any other", *(f"{k}={v}" for k, v in (kind.when or {}).items())]
            ),
            *(f"{kind.work.get(server, 0):.3f}" for server in servers),
        ]
        for kind in (*kinds[:-1][:MOST_TYPES_SHOWN], *kinds[-1:])
    ]
    return [Table("Seconds of work on an idle server", ["Request", *servers], rows)] if rows else []
