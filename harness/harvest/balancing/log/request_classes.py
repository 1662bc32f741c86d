"""Groups requests by method and path, without what in a path identifies a person or a thing."""

import numpy as np
import polars as pl

MAX_CLASSES = 50
MAX_DEPTH = 4
# A folder with more names than this holds data (users, articles), not routes.
MAX_NAMES_IN_FOLDER = 20
# So is a name that hardly recurs.
LEAST_REQUESTS_FOR_NAME = 3
OTHER = "other"

_WORD = r"^(?:v[0-9]{1,2}|[A-Za-z_.-]{0,24}[0-9]?[A-Za-z_.-]{1,16}|[A-Za-z]+[0-9]|)$"
_DEPTHS = [f"field_{depth}" for depth in range(1, MAX_DEPTH + 1)]


def outlines(method: pl.Series, target: pl.Series) -> pl.Series:
    """As much of each request's class as the request alone can tell."""
    path = target.str.split_exact("?", 0).struct[0].fill_null("/")
    asked = pl.DataFrame({"method": method.fill_null(""), "path": path})
    verb = pl.when(pl.col("method").str.contains("^[A-Z]{3,9}$")).then("method")
    bare = pl.col("path").str.replace(r"^[A-Za-z]+://[^/]*", "").str.replace("[#;].*", "")
    bare = pl.when(bare.str.starts_with("/")).then(bare).otherwise(pl.lit("/"))
    distinct = asked.unique().with_columns(bare.str.split_exact("/", MAX_DEPTH).struct.unnest())
    names = [
        pl.when(~name.str.contains(_WORD)).then(pl.lit("*")).otherwise(name)
        for name in map(pl.col, _DEPTHS)
    ]
    outline = pl.concat_str(verb.fill_null("*") + " ", *names, separator="/", ignore_nulls=True)
    kind = pl.Categorical(pl.Categories("outlines", "harvest"))
    known = distinct.select("method", "path", outline=outline.cast(kind))
    return asked.join(known, ["method", "path"], "left", maintain_order="left")["outline"]


def request_classes(outline: pl.Series, counted: pl.Series) -> pl.Series:
    """A class such as `GET /users/*/orders` for each request, going by those that are `counted`."""
    count, name = pl.col("requests"), pl.col("name")
    paths = outline.filter(counted).alias("outline").value_counts(name="requests")
    parts = pl.col("outline").cast(pl.String).str.split_exact("/", MAX_DEPTH).struct.unnest()
    paths = paths.with_columns(parts, template=pl.lit(""))
    for depth in _DEPTHS:
        paths = paths.with_columns(name=depth)
        requests = count.sum().over("template", "name")
        crowded = name.n_unique().over("template") > MAX_NAMES_IN_FOLDER
        # The top folder holds routes, and whatever scanners tried. Its busy names are routes.
        busy = (requests > count.sum() / 100) & (depth == _DEPTHS[0])
        is_data = ((crowded & ~busy) | (requests < LEAST_REQUESTS_FOR_NAME)) & (name != "")
        segment = "/" + pl.when(is_data).then(pl.lit("*")).otherwise(name)
        paths = paths.with_columns(template=pl.col("template") + segment.fill_null(""))

    paths = paths.with_columns(name=pl.col("field_0") + pl.col("template"))
    ranked = paths.group_by(name).agg(count.sum()).sort(count, name, descending=[True, False])
    kind = pl.Enum(sorted([*ranked["name"].head(MAX_CLASSES), OTHER]))
    codes = outline.to_physical()
    place = np.zeros(codes.to_numpy().max() + 1, np.uint32)
    place[paths["outline"].to_physical()] = np.arange(len(paths))
    classes = paths["name"].extend_constant(OTHER, 1).cast(kind, strict=False).fill_null(OTHER)
    return classes.gather(place).gather(codes).alias("class")
