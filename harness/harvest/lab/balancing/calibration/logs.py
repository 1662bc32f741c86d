"""The two files that an operator of a simulated site would have: its config and its access log."""

from datetime import UTC, datetime

from harvest.lab.balancing.calibration.simulator import CLIENT_LEFT, Exchange
from harvest.lab.balancing.calibration.sites import Site

UPSTREAM = "app"
# Every log begins at this Unix time.
EPOCH = 1_800_000_000
DIRECTIVES = {
    "random": "random;",
    "round_robin": "",
    "least_conn": "least_conn;",
    "random_two": "random two least_conn;",
}
# A third-party module's directive, which does not say how it balances. A sticky one would not do,
# since Harvest recommends no change to those, and its advice would go unscored.
OPAQUE_DIRECTIVE = "fair;"
FIELDS = '"$request" $status $request_time "$upstream_addr" "$upstream_status" '
FIELDS += '"$upstream_response_time"'


def config_text(site: Site) -> str:
    """Write the site's nginx.conf."""
    clock = "$time_iso8601" if site.whole_seconds else "$msec"
    directive = DIRECTIVES[site.policy.method] if site.method_is_known else OPAQUE_DIRECTIVE
    servers = " ".join(
        f"server {address} weight={weight} max_fails={site.max_fails};"
        for address, weight in zip(site.addresses, site.policy.weights, strict=True)
    )
    return f"""
        worker_processes {"auto" if site.nginx_workers > 1 else 1};
        events {{}}
        http {{
            log_format timed '{clock} {FIELDS}';
            upstream {UPSTREAM} {{ {directive} {servers} }}
            server {{
                access_log access.log timed;
                location / {{ proxy_pass http://{UPSTREAM}; }}
            }}
        }}
    """


def log_text(site: Site, exchanges: list[Exchange]) -> str:
    """Write the access log, which has a line for each request as it ends."""
    in_order = sorted(exchanges, key=lambda exchange: exchange.end)
    return "".join(_line(site, exchange) for exchange in in_order)


def _line(site: Site, exchange: Exchange) -> str:
    attempts = exchange.attempts
    addresses = [site.addresses[attempt.peer.number] for attempt in attempts]
    statuses = ["-" if a.status == CLIENT_LEFT else str(a.status) for a in attempts]
    times = [_elapsed(attempt.start, attempt.end) for attempt in attempts]
    # Where no server is live, Nginx logs the upstream's name.
    upstream = [addresses or [UPSTREAM], statuses or [str(exchange.status)], times or ["0.000"]]
    fields = [
        _stamp(exchange.end, site.whole_seconds),
        f'"{site.routes[exchange.request.route].request_line} HTTP/1.1"',
        str(exchange.status),
        _elapsed(exchange.request.arrival, exchange.end),
        *(f'"{", ".join(values)}"' for values in upstream),
    ]
    return " ".join(fields) + "\n"


def _stamp(time: float, whole_seconds: bool) -> str:
    if whole_seconds:
        return datetime.fromtimestamp(EPOCH + int(time), UTC).isoformat()
    return f"{EPOCH + int(1000 * time) / 1000:.3f}"


def _elapsed(start: float, end: float) -> str:
    """Nginx subtracts two readings of a clock that ticks each millisecond."""
    return f"{(int(1000 * end) - int(1000 * start)) / 1000:.3f}"
