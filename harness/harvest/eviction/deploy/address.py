"""Reaching a Redis that the user names, without ever repeating its password."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from harvest.core.errors import InputError, RunError

SECONDS_TO_ANSWER = 10
FORMS = "Give HOST:PORT, redis://[USER:PASSWORD@]HOST:PORT, rediss://… for TLS, or a socket's path."
# redis-cli reads the same variable. Unlike an argument, it does not show in `ps`.
PASSWORD_VARIABLE = "REDISCLI_AUTH"
_QUERY_OPTIONS = {"db", "username", "password"} | {
    f"ssl_{name}" for name in ("ca_certs", "cert_reqs", "certfile", "check_hostname", "keyfile")
}


@dataclass(frozen=True)
class Address:
    """`label` is safe to print."""

    label: str
    options: dict[str, Any] = field(repr=False)


def parse_address(text: str) -> Address:
    """No message quotes the text, since a mistyped address may be mostly password."""
    scheme, found, rest = text.partition("://")
    if not found:
        scheme, rest = "unix" if text.startswith(("/", "./")) else "redis", text
        rest = os.path.abspath(rest) if scheme == "unix" else rest  # noqa: PTH100
    # Split here, because a URL parser would take a password with / or # in it for a host.
    credentials, _, place = rest.rpartition("@") if found or scheme == "redis" else ("", "", rest)
    try:
        options: dict[str, Any] = dict(parse_url(f"{scheme.lower()}://{place}"))
    except ValueError:
        options = {}
    given = options.keys() - {"host", "port", "path", "connection_class"}
    named = options.get("path") or (options.get("host") and (found or "port" in options))
    if not named or given - _QUERY_OPTIONS or "password=" in credentials:
        raise InputError(f"The server's address cannot be read. {FORMS}")
    user, colon, password = credentials.partition(":")
    user, password = (user, password) if colon else ("", user)
    options["username"] = unquote(user) or options.get("username")
    options["password"] = (
        unquote(password) or options.get("password") or os.environ.get(PASSWORD_VARIABLE) or None
    )
    label = options.get("path") or f"{options['host']}:{options.get('port', 6379)}"
    return Address(label, options)


@contextmanager
def connected(address: Address) -> Iterator[Any]:
    """Yields a client, and turns its failures into messages."""
    pool = redis.ConnectionPool(
        socket_timeout=SECONDS_TO_ANSWER,
        socket_connect_timeout=SECONDS_TO_ANSWER,
        retry=Retry(NoBackoff(), 0),
        protocol=2,
        **address.options,
    )
    try:
        yield redis.Redis(connection_pool=pool)
    except redis.AuthenticationError:
        raise InputError(
            f"{address.label} did not accept the user and password. "
            f"Give them in the address, or the password in {PASSWORD_VARIABLE}."
        ) from None
    except redis.exceptions.InvalidResponse:
        raise InputError(f"{address.label} does not answer as Redis does. {FORMS}") from None
    except (redis.ConnectionError, redis.TimeoutError) as error:
        raise InputError(
            f"{address.label} cannot be reached: {_cause(error, address)}. "
            "Check the address, and whether it needs rediss:// for TLS."
        ) from None
    except redis.RedisError as error:
        raise RunError(f"{address.label} answered: {_cause(error, address)}.") from None
    finally:
        pool.disconnect()


def _cause(error: Exception, address: Address) -> str:
    """Redis quotes the arguments of a command that it does not know, such as a renamed AUTH."""
    text = str(error).partition(", with args")[0].rstrip(". ")
    password = address.options["password"]
    return text.replace(password, "***") if password else text
