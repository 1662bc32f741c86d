"""Groups requests by method and path, without what in a path identifies a person or a thing.

There are two steps. A request's outline masks what is plainly not a word, so it can be made as
each block is read. Its class also masks the words that the whole log shows to be data.
"""

import numpy as np
import polars as pl

MAX_CLASSES = 50
MAX_DEPTH = 4
# A folder with more names than this holds data (users, articles), not routes.
MAX_NAMES_IN_FOLDER = 20
# A name that hardly recurs is data too.
LEAST_REQUESTS_FOR_NAME = 3
# The top folder holds routes, and whatever scanners tried. A name there is a route if it has
# more than one request in this many.
BUSY_ONE_IN = 100
OTHER = "other"
MASK = "*"

# A version such as v2, or letters with at most one digit, or nothing.
_WORD = r"^(?:v[0-9]{1,2}|[A-Za-z_.-]{0,24}[0-9]?[A-Za-z_.-]{1,16}|[A-Za-z]+[0-9]|)$"
_METHOD = "^[A-Z]{3,9}$"
_SCHEME_AND_HOST = "^[A-Za-z]+://[^/]*"
# The names that polars gives to what stands before the first slash, and to each segment after it.
_BEFORE_PATH = "field_0"
_SEGMENTS = [f"field_{depth}" for depth in range(1, MAX_DEPTH + 1)]


def outlines(method: pl.Series, target: pl.Series) -> pl.Series:
    """Return as much of each request's class as the request alone can tell."""
    path = target.str.split_exact("?", 0).struct[0].fill_null("/")
    requests = pl.DataFrame({"method": method.fill_null(""), "path": path})

    # Most paths recur, so each is worked on once.
    bare = pl.col("path").str.replace(_SCHEME_AND_HOST, "").str.replace("[#;].*", "")
    bare = pl.when(bare.str.starts_with("/")).then(bare).otherwise(pl.lit("/"))
    distinct = requests.unique().with_columns(_split_path(bare))
    verb = pl.when(pl.col("method").str.contains(_METHOD)).then("method").fill_null(MASK)
    segments = [
        pl.when(~segment.str.contains(_WORD)).then(pl.lit(MASK)).otherwise(segment)
        for segment in map(pl.col, _SEGMENTS)
    ]
    outline = pl.concat_str(verb + " ", *segments, separator="/", ignore_nulls=True)
    dtype = pl.Categorical(pl.Categories("outlines", "harvest"))
    known = distinct.select("method", "path", outline=outline.cast(dtype))
    return requests.join(known, ["method", "path"], "left", maintain_order="left")["outline"]


def request_classes(outline: pl.Series, counted: pl.Series) -> pl.Series:
    """Return a class such as `GET /users/*/orders` for each request, going by the `counted`."""
    paths = outline.filter(counted).alias("outline").value_counts(name="requests")
    paths = _with_classes(paths)
    ranked = paths.group_by("class").agg(pl.col("requests").sum())
    ranked = ranked.sort("requests", "class", descending=[True, False])
    dtype = pl.Enum(sorted([*ranked["class"].head(MAX_CLASSES), OTHER]))
    # The extra row serves a log in which no request is counted.
    classes = paths["class"].extend_constant(OTHER, 1).cast(dtype, strict=False).fill_null(OTHER)

    # Looking classes up by the outlines' codes takes far less memory than a join.
    codes = outline.to_physical()
    row_of_code = np.zeros(codes.to_numpy().max() + 1, np.uint32)
    row_of_code[paths["outline"].to_physical()] = np.arange(len(paths))
    return classes.gather(row_of_code).gather(codes)


def _split_path(path: pl.Expr) -> pl.Expr:
    return path.str.split_exact("/", MAX_DEPTH).struct.unnest()


def _with_classes(paths: pl.DataFrame) -> pl.DataFrame:
    """Add each outline's `class`, by masking the names that are data one folder at a time."""
    paths = paths.with_columns(_split_path(pl.col("outline").cast(pl.String)), folder=pl.lit(""))
    name = pl.col("name")
    for segment in _SEGMENTS:
        paths = paths.with_columns(name=segment)
        requests = pl.col("requests").sum().over("folder", "name")
        crowded = name.n_unique().over("folder") > MAX_NAMES_IN_FOLDER
        if segment == _SEGMENTS[0]:
            crowded &= requests <= pl.col("requests").sum() / BUSY_ONE_IN
        is_data = (crowded | (requests < LEAST_REQUESTS_FOR_NAME)) & (name != "")
        step = "/" + pl.when(is_data).then(pl.lit(MASK)).otherwise(name)
        paths = paths.with_columns(folder=pl.col("folder") + step.fill_null(""))
    return paths.with_columns((pl.col(_BEFORE_PATH) + pl.col("folder")).alias("class"))
