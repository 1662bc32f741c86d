"""How a message may quote a user's file.

Messages get pasted into tickets and chats, and files hold passwords, client addresses and query
strings. No list of patterns finds every secret, so text is shown only if it is of a kind known to
be harmless. Anything else is shown as its shape: `x` for a letter and `#` for a digit.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

LONGEST_SHAPE = 300
LONGEST_VALUE = 40
MOST_HEADINGS = 30

_CREDENTIALS = re.compile(r"(?<=://)\S*@")
# Path() turns the two slashes of a URL into one, and a password may hold any character.
_LOGIN = re.compile(r"(?P<scheme>\w[\w+.-]*:/+|(?=[^/]*:)).*@", re.DOTALL)
_QUERY = re.compile(r'\?[^\s"]+')
# The words that make a request recognisable, and the marks that separate a line's fields.
_SHAPE_PART = re.compile(
    r"(?P<kept>\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)(?=[ \"])|\bHTTP/[0-9](?:\.[0-9])?\b"
    r"""|[ \t"'\[\]{}(),;:|=/.+?@…-])|(?P<digit>\d)|.""",
    re.DOTALL,
)
# An IPv4 address, or an IPv6 address in its short or its full form.
_ADDRESS = re.compile(r"\d+(?:\.\d+){3}|::|(?:[0-9a-f]+:){4}", re.IGNORECASE)
_WORDS = r"[^\W\d_]+(?:[ _-][^\W\d_]+){0,2}"
_QUANTITY = r"[-+−(<>~$€£¥ ]*[.,]?\d(?:[\d .,:/'+%)$€£¥-]|[TeE]\d)*[^\W\d_]{0,12}"
_SPREADSHEET_ERROR = r"#?N/A|#(?:DIV/0|NAME|NULL|NUM|REF|VALUE)[!?]"
_PLAIN_VALUE = re.compile(f"{_WORDS}|{_QUANTITY}|[-?—–]|{_SPREADSHEET_ERROR}")
_PLAIN_HEADING = re.compile(r"(?:[#%_]? ?[^\W\d](?:[\w .%$€£¥#/()\[\]-]|: )*\??)?")
_SECRET_COLUMN = re.compile("pass|pwd|secret|token|auth|cookie|session|query|client|addr|^pin$")


def shape(text: str) -> str:
    """Return the layout of some text without its content, as in `"GET /xxxx?… HTTP/1.1" ###`."""

    def mask(part: re.Match[str]) -> str:
        if part["kept"]:
            return part["kept"]
        return "#" if part["digit"] else "x"

    start = text[:LONGEST_SHAPE]
    start = _CREDENTIALS.sub("…@", start)
    start = _QUERY.sub("?…", start)
    ending = "…" if len(text) > LONGEST_SHAPE else ""
    return _SHAPE_PART.sub(mask, start) + ending


def quote_value(value: object, column: str = "") -> str:
    """Quote a cell if it is a word, a number or a date, and otherwise describe its shape."""
    if value is None:
        return "an empty cell"
    text = str(value)
    if _is_plain(text, _PLAIN_VALUE) and not _SECRET_COLUMN.search(column):
        return repr(value) if isinstance(value, str) else text
    return f"text of the form {shape(text)!r}"


def quote_headings(headings: Sequence[str], names: Sequence[str], known: Collection[str]) -> str:
    """Return a sentence that lists a table's columns, by the `names` made from its `headings`.

    A file with no header has a row of data in its place. So unless one of the names is `known`,
    they are listed only if all of them look like names.
    """
    plain = [_is_plain(heading.strip(), _PLAIN_HEADING) for heading in headings]
    looks_like_header = all(plain) and len(headings) > 1
    if not looks_like_header and not any(name in known for name in names):
        return f"It seems to have no header, as that line has the form {shape(','.join(headings))}."
    shown = [
        name if is_plain else shape(heading)[:LONGEST_VALUE]
        for heading, name, is_plain in zip(headings, names, plain, strict=True)
    ]
    return f"Its columns are: {', '.join(shown[:MOST_HEADINGS])}."


def quote_path(path: str | Path) -> str:
    """Return a file's name, without the password and query string that it has if it is a URL."""
    name = str(path)
    if login := _LOGIN.match(name):
        # An @ after a ? may end a password or lie in the query, so nothing after it is safe.
        rest = "" if "?" in login[0] else "@" + name[login.end() :]
        name = f"{login['scheme']}…{rest}"
    return re.sub(r"(?s)\?.+", "?…", name)


def quote_error(error: BaseException) -> str:
    """Return a library's reason for an error, up to where it starts to quote the file."""
    return re.split(r"""[\n`'"({\[]""", str(error), maxsplit=1)[0].strip(" :")


def _is_plain(text: str, kind: re.Pattern[str]) -> bool:
    return len(text) <= LONGEST_VALUE and bool(kind.fullmatch(text)) and not _ADDRESS.search(text)
