"""Numbers as people write them: `1.200,5`, `1 200.5`, `25%`, `$3`, `(3)` for minus three, `yes`."""

import polars as pl

ROWS_TO_FIND_DECIMAL = 5000

_DECORATION = r"[\s'’$€£¥%()]"  # noqa: RUF001
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# The mark between thousands that goes with each decimal mark.
_GROUP_MARK = {".": ",", ",": "."}


def parse_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Return the value of each cell, or null if it is not a number with this decimal mark."""
    bare = _undecorated(text)
    digits = bare.str.replace_all(_GROUP_MARK[decimal], "", literal=True)
    value = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    value = value.set(~_is_number(bare, decimal), None)
    value = (value / 100).zip_with(text.str.ends_with("%"), value)
    value = (-value).zip_with(text.str.starts_with("("), value)
    return value.fill_null(text.str.to_lowercase().replace_strict(_TRUTH, default=None))


def could_have_decimal_comma(text: pl.Series) -> pl.Series:
    """Say which cells have a comma that may be a decimal mark, as `1,234` does."""
    bare = _undecorated(text)
    return _is_number(bare, ",") & bare.str.contains(",")


def find_decimal_mark(cells: pl.DataFrame) -> str:
    """Return the mark that most cells with only one meaning have. It is empty if none tells."""
    points = 0
    commas = 0
    for column in cells.head(ROWS_TO_FIND_DECIMAL).select(pl.col(pl.String)):
        bare = _undecorated(column)
        with_point = _is_number(bare, ".")
        with_comma = _is_number(bare, ",")
        points += int((with_point & ~with_comma).sum())
        commas += int((with_comma & ~with_point).sum())
    if commas > points:
        return ","
    return "." if points else ""


def _is_number(bare: pl.Series, decimal: str) -> pl.Series:
    group = f"[{_GROUP_MARK[decimal]}]"
    # Indian numbers have groups of two digits before the last group of three.
    grouped = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}"
    fraction = f"[{decimal}][0-9]*"
    exponent = "[eE][+-]?[0-9]+"
    pattern = f"^[+-]?(?:[0-9]*|{grouped})(?:{fraction})?(?:{exponent})?$"
    return bare.str.contains(pattern).fill_null(False)


def _undecorated(text: pl.Series) -> pl.Series:
    return text.str.replace_all(_DECORATION, "").str.replace("−", "-")
