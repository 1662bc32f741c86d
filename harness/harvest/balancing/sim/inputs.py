"""What a replay is given: the requests, the servers, how they fail, and Nginx's settings."""

from typing import NamedTuple

import numpy as np

from harvest.core.arrays import Floats

NO_SERVER = -1


class Requests(NamedTuple):
    """The requests to replay. Each array has an entry for each, in order of arrival."""

    arrival: Floats
    # Its work on a server is size × Servers.work[server, kind].
    size: Floats
    kind: np.ndarray
    # The server of its first attempt, or NO_SERVER to leave that to the policy.
    route: np.ndarray
    idempotent: np.ndarray
    # The seconds after which its client gives up.
    patience: Floats
    # Its row in the log, by which a policy knows its type.
    decision: np.ndarray
    # Its row of Proxy.limits. If this is empty, every request has the first.
    location: np.ndarray = np.zeros(0, np.int64)
    # A (luck, seconds) for each of its first attempts. With less luck than its server's
    # `proneness`, an attempt has that much more work.
    stalls: Floats = np.zeros((0, 0, 2))


def plain_requests(arrival: Floats, size: Floats, kind: np.ndarray) -> Requests:
    """Make idempotent requests of no type, whose clients never give up."""
    count = len(arrival)
    return Requests(
        arrival=arrival,
        size=size,
        kind=kind,
        route=np.full(count, NO_SERVER),
        idempotent=np.ones(count, bool),
        patience=np.full(count, np.inf),
        decision=np.full(count, -1),
    )


# At these speeds a server refuses new requests, or answers them with errors that Nginx passes on.
STOPPED = -1.0
BROKEN = -2.0


class SpeedChange(NamedTuple):
    """From `time` on, the server works at this `speed`: 1 is its usual one, and 0 a pause."""

    time: float
    server: float
    speed: float


class Servers(NamedTuple):
    """The servers behind Nginx."""

    # A ServerModel a row.
    models: Floats
    # By server and kind of request: the seconds of work for a size of 1.
    work: Floats
    # A SpeedChange a row, in order of time.
    changes: Floats
    # Something that all share, such as a database, as (knee, delay). With n requests active on
    # all servers, work grows by delay × (n − knee) seconds.
    bottleneck: Floats
    # A server with more requests open than this has collapsed, and the replay stops.
    most_open: int
    # By server: how prone it is to the requests' `stalls`.
    proneness: Floats = np.zeros(0)


class Failures(NamedTuple):
    """How attempts fail by chance. Each array has a row for each server."""

    # The chance of failing at each load. The last column is for all higher loads too.
    chance: Floats
    # A sample of how long a failure takes.
    durations: Floats
    # The chance that Nginx holds it against the server, by whether it could retry (no, yes).
    counted: Floats
    # The chance of a retry, by whether the request is idempotent (no, yes).
    retried: Floats


def no_failures(servers: int) -> Failures:
    return Failures(
        chance=np.zeros((servers, 1)),
        durations=np.zeros((servers, 1)),
        counted=np.zeros((servers, 2)),
        retried=np.zeros((servers, 2)),
    )


PRIMARY, BACKUP, DOWN = range(3)


class ServerLine(NamedTuple):
    """The parameters of a `server` line in an upstream block. A limit of 0 is none."""

    role: float = PRIMARY
    max_fails: float = 0
    fail_timeout: float = 0
    max_conns: float = 0


ROLE, MAX_FAILS, FAIL_TIMEOUT, MAX_CONNS = range(len(ServerLine._fields))

# Which requests Nginx sends again after a time-out.
RETRY_NONE, RETRY_IDEMPOTENT, RETRY_ALL = range(3)


class Limits(NamedTuple):
    """A location's time-outs and retries."""

    # proxy_read_timeout
    timeout: float = np.inf
    # proxy_next_upstream_tries, where 0 is any number
    tries: float = 0
    # proxy_next_upstream
    retries_timeouts: float = RETRY_IDEMPOTENT
    # proxy_next_upstream_timeout
    deadline: float = np.inf


class Proxy(NamedTuple):
    """Nginx's settings."""

    # A ServerLine a row.
    servers: Floats
    # How many separate views of the servers the policy has.
    workers: int = 1
    # A Limits a row, for each location.
    limits: Floats = np.array([Limits()])
    # How many separate counts `max_conns` and `max_fails` have. 0 is as many as `workers`.
    limiters: int = 0
