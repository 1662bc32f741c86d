"""Groups requests by method and path, without what in a path identifies a person or a thing."""

import polars as pl

MAX_CLASSES = 50
MAX_DEPTH = 4
# A folder with more names than this holds data (users, articles), not routes.
MAX_NAMES_IN_FOLDER = 20
# So is a name that hardly recurs.
LEAST_REQUESTS_FOR_NAME = 3
OTHER = "other"

_WORD = r"^(?:v[0-9]{1,2}|[A-Za-z_.-]{0,24}[0-9]?[A-Za-z_.-]{1,16}|[A-Za-z]+[0-9]|)$"


def request_classes(method: pl.Series, target: pl.Series) -> pl.Series:
    """A class such as `GET /users/*/orders` for each request."""
    path = target.str.splitn("?", 2).struct[0].fill_null("/")
    paths = path.alias("path").value_counts(name="requests").with_columns(template=pl.lit(""))
    bare = pl.col("path").str.extract(r"^(?:[A-Za-z]+://[^/]*)?(/[^#;]*)").fill_null("/")
    paths, count = paths.with_columns(segments=bare.str.split("/")), pl.col("requests")
    for depth in range(1, MAX_DEPTH + 1):
        name = pl.col("name")
        paths = paths.with_columns(name=pl.col("segments").list.get(depth, null_on_oob=True))
        paths = paths.with_columns(
            name=pl.when(~name.str.contains(_WORD)).then(pl.lit("*")).otherwise(name)
        )
        requests = count.sum().over("template", "name")
        crowded = name.n_unique().over("template") > MAX_NAMES_IN_FOLDER
        # The top folder holds routes, and whatever scanners tried. Its busy names are routes.
        busy = (requests > count.sum() / 100) & (depth == 1)
        is_data = ((crowded & ~busy) | (requests < LEAST_REQUESTS_FOR_NAME)) & (name != "")
        segment = "/" + pl.when(is_data).then(pl.lit("*")).otherwise(name)
        paths = paths.with_columns(template=pl.col("template") + segment.fill_null(""))

    verb = method.set(~method.str.contains("^[A-Z]{3,9}$").fill_null(False), "*")
    classes = verb + " " + path.replace_strict(paths["path"], paths["template"])
    ranked = classes.alias("name").value_counts().sort("count", "name", descending=[True, False])
    common = ranked["name"].head(MAX_CLASSES)
    return classes.replace_strict(common, common, default=OTHER).alias("class")
