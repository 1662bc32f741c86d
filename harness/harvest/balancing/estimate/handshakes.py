"""What the Lua balancer costs on an upstream that speaks TLS to its servers.

Stock Nginx keeps each server's TLS session and resumes it on the next connection. It keeps none for
a server that Lua chose, so there every new connection takes a full handshake.
"""

from harvest.balancing.log.nginx_config import NginxConfig
from harvest.balancing.log.upstreams import UpstreamLog

# What a full handshake takes beyond a resumed one, in seconds. docs/reference/replay.md has the
# measurement.
FULL_HANDSHAKE = 0.006


def lost_resumption(log: UpstreamLog) -> float:
    """Return the seconds that moving to the Lua balancer would add to each attempt."""
    upstream = log.upstream
    # A log that the Lua balancer wrote has the full handshakes in it already.
    if not upstream.resumes_tls or upstream.method == "lua":
        return 0
    has_keepalive = any(
        words[0] == "keepalive" and words[1:2] != ("0",) for words in upstream.directives
    )
    if has_keepalive and _lets_connections_stay_open(log.log.config):
        return 0
    return FULL_HANDSHAKE


def handshake_notes(log: UpstreamLog) -> list[str]:
    """Say what policies in Lua were charged, if anything."""
    seconds = lost_resumption(log)
    if not seconds:
        return []
    return [
        "This upstream opens a TLS connection for each request, and under Lua Nginx cannot resume "
        f"sessions. So policies in Lua were charged {1000 * seconds:g} ms an attempt. Kept "
        "connections remove that: `keepalive` in the upstream, with `proxy_http_version 1.1` and "
        '`proxy_set_header Connection ""`.'
    ]


def _lets_connections_stay_open(config: NginxConfig) -> bool:
    """`keepalive` does nothing for proxy_pass while Nginx asks the server to close."""
    lines = {
        (directive["directive"], *(word.lower() for word in directive["args"]))
        for directive in config.directives()
    }
    if not any(line[0] == "proxy_pass" for line in lines):
        return True
    if ("proxy_set_header", "connection", "keep-alive") in lines:
        return True
    return {("proxy_http_version", "1.1"), ("proxy_set_header", "connection", "")} <= lines
