from dataclasses import dataclass

import pytest

from harvest.core.intervals import Interval
from harvest.lab.records import as_row
from harvest.lab.registry import SUITES, find_suite
from harvest.lab.suite import Suite


@dataclass
class Figures:
    mean: Interval
    errors: int


@dataclass
class Result:
    paper: float | None
    online: Figures
    replay: Interval | None = None


def test_nested_records_become_columns_and_only_optional_ones_may_be_absent():
    row = as_row(Result(None, Figures(Interval(2, 1, 3), errors=7)))
    assert list(row.items()) == [
        ("paper", None),
        ("online", 2),
        ("online_low", 1),
        ("online_high", 3),
        ("online_errors", 7),
    ]


@pytest.mark.parametrize("name", SUITES)
def test_every_entry_of_the_registry_is_a_suite(name):
    assert isinstance(find_suite(name), Suite)
