"""This module reaches a Redis that the user names, without ever repeating its password."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from urllib.parse import unquote

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from harvest.core.errors import InputError, RunError

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_PORT = 6379
SECONDS_TO_ANSWER = 10
FORMS = "Give HOST:PORT, redis://[USER:PASSWORD@]HOST:PORT, rediss://… for TLS, or a socket's path."
# redis-cli reads the same variable. Unlike an argument, it does not show in `ps`.
PASSWORD_VARIABLE = "REDISCLI_AUTH"

_KNOWN_OPTIONS = {
    "host", "port", "path", "connection_class", "db", "username", "password",
    "ssl_ca_certs", "ssl_cert_reqs", "ssl_certfile", "ssl_check_hostname", "ssl_keyfile",
}  # fmt: skip
_HOST = re.compile(r"[\w.:%-]+")
_LOOKS_LIKE_ADDRESS = re.compile(
    r"""
      \b(rediss?|valkeys?|unix):/   # a Path keeps only one of the two slashes
    | \w:/.*@                       # any other URL with credentials
    | @\S+:\d+(/\d*)?$              # credentials with no scheme
    | ^:.*@
    | [?&,]password=
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class Address:
    """An address says where a server is. `label` is safe to print; `options` are for redis-py."""

    label: str
    options: dict[str, Any] = field(repr=False)


def parse_address(text: str) -> Address:
    """Read an address. No message quotes the text, since a mistyped one may be mostly password."""
    credentials, url = _split_credentials(text)
    try:
        options: dict[str, Any] = dict(parse_url(url))
    except ValueError:
        options = {}
    # A bare word with no port is as likely a password in the wrong place as a host.
    is_complete = "://" in text or "port" in options
    names_host = is_complete and _HOST.fullmatch(options.get("host", ""))
    names_server = options.get("path") or names_host
    if not names_server or options.keys() - _KNOWN_OPTIONS or "password=" in credentials:
        raise InputError(f"The server's address cannot be read. {FORMS}")

    if ":" in credentials:
        user, _, password = credentials.partition(":")
    else:
        user = ""
        password = credentials
    options["username"] = unquote(user) or options.get("username")
    options["password"] = (
        unquote(password) or options.get("password") or os.environ.get(PASSWORD_VARIABLE) or None
    )
    label = options.get("path") or f"{options['host']}:{options.get('port', DEFAULT_PORT)}"
    return Address(label, options)


def _split_credentials(text: str) -> tuple[str, str]:
    """Return the USER:PASSWORD of an address, and the rest as a URL.

    A URL parser would take a password with / or # in it for a host.
    """
    if "://" in text:
        scheme, _, rest = text.partition("://")
    elif text.startswith(("/", "./")):
        return "", f"unix://{Path(text).absolute()}"
    else:
        scheme = "redis"
        rest = text
    credentials, _, place = rest.rpartition("@")
    return credentials, f"{scheme.lower()}://{place}"


def refusing_stray_addresses(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function refuse a server's address in any argument but `server`.

    Messages quote a bad file name or option, and an address may hold a password.
    """

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        arguments = signature(function).bind(*args, **kwargs).arguments
        if any(_holds_address(value) for name, value in arguments.items() if name != "server"):
            raise InputError(
                "A server's address stands where a file, a policy or a setting belongs. Only "
                "capture and deploy take one, as their first argument. To get a trace from a "
                "server, run: harvest redis capture SERVER --out FILE"
            )
        return function(*args, **kwargs)

    return checked


def _holds_address(value: object) -> bool:
    if isinstance(value, str | Path):
        # Unlike Path.exists, this raises no error that would quote the name.
        is_file = os.path.exists(value)  # noqa: PTH110
        return not is_file and _LOOKS_LIKE_ADDRESS.search(str(value)) is not None
    if isinstance(value, Mapping):
        return _holds_address(list(value.items()))
    return isinstance(value, list | tuple) and any(map(_holds_address, value))


@contextmanager
def connected(address: Address) -> Iterator[Any]:
    """Yield a client, and turn its failures into messages."""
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
