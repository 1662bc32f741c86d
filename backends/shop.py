"""A WSGI application for gunicorn: it queries SQLite, waits on a remote call, and renders JSON."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable
from functools import cache
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

REMOTE_CALL_SECONDS = float(os.environ["WORK"])


@cache
def catalogue() -> sqlite3.Connection:
    """Return this worker's own table of items."""
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE items (name TEXT, price REAL)")
    rows = ((f"item {number}", number * 37 % 101) for number in range(2000))
    database.executemany("INSERT INTO items VALUES (?, ?)", rows)
    return database


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    """Answer any request. Its `size` scales the rows that it gets, and the wait."""
    size = float(parse_qs(environ["QUERY_STRING"]).get("size", ["1"])[0])
    query = "SELECT name, price FROM items WHERE name LIKE '%7%' ORDER BY price LIMIT ?"
    items = catalogue().execute(query, [round(50 * size)]).fetchall()
    time.sleep(REMOTE_CALL_SECONDS * size)
    body = json.dumps(items).encode()
    start_response(
        "200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    )
    return [body]
