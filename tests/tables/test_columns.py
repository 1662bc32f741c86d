"""Every table finds its columns, and reads their units and dates, in the same way."""

import pandas as pd
import pytest

import harvest
from harvest import InputError
from harvest.tables.columns import Column, Role, find_column, require_column
from harvest.tables.dates import read_times, time_between
from harvest.tables.durations import read_seconds
from harvest.tables.reader import read_table
from harvest.tables.units import SIZE, TIME

TTL = Role("ttl", ("ttl", "time_to_live"), TIME, usual_with_unit=("expires",))
MIDNIGHT = 1_769_904_000  # 2026-02-01


def with_headings(*headings):
    return read_table(pd.DataFrame([[1] * len(headings)], columns=headings), ())


def with_cells(**columns):
    return read_table(pd.DataFrame(columns), ())


@pytest.mark.parametrize(
    ("heading", "unit"),
    [
        ("TTL", None),
        ("TimeToLive", None),
        ("ttl_secs", "s"),
        ("TTL (µs)", "us"),
        ("ttlMs", "ms"),
        ("TtlInSeconds", "s"),
        ("Time to live, in days", "d"),
        ("minutes_ttl", "min"),
        ("expires_h", "h"),
    ],
)
def test_a_heading_gives_its_role_and_unit(heading, unit):
    table = with_headings("key", heading)
    assert find_column(table, TTL) == Column(table.cells.columns[1], unit)


@pytest.mark.parametrize("heading", ["expires", "ttls", "ttl_day", "ttl_kb", "ttl_source"])
def test_a_heading_that_only_resembles_a_role_is_passed_over(heading):
    assert find_column(with_headings("key", heading), TTL) is None


def test_a_column_that_the_user_names_keeps_its_unit():
    table = with_headings("size", "Payload (KiB)")
    role = Role("size", ("size",), SIZE)
    assert find_column(table, role, "payload (KiB)") == Column("payload_kib", "kb")


def test_two_columns_for_one_role_are_refused_unless_one_is_preferred_or_taken():
    table = with_headings("host", "site")
    role = Role("site", ("site", "host"))
    with pytest.raises(InputError, match=r"host or site could be the site. Give --site"):
        find_column(table, role)
    assert find_column(table, role, taken=["site"]).name == "host"
    assert find_column(table, Role("site", role.usual, preferred=("site",))).name == "site"


def test_any_suffix_will_do_only_if_no_usual_heading_is_there():
    role = Role("cost", ("cost", "loss"), any_suffix=True)
    assert find_column(with_headings("id", "Cost (USD)"), role).name == "cost_usd"
    assert find_column(with_headings("loss", "cost_centre"), role).name == "loss"


def test_a_missing_column_is_refused_with_those_that_are_there():
    with pytest.raises(
        InputError, match=r"no column for the ttl. Give --ttl. Its columns are: a, b"
    ):
        require_column(with_headings("a", "b"), TTL)


def test_cells_have_the_same_units_as_headings():
    table = with_cells(took=["250us", "1.5 ms", "1m30s", "2 days", "1 day, 0:00:01", "never"])
    seconds = read_seconds(table, Column("took")).to_list()
    assert seconds == pytest.approx([0.00025, 0.0015, 90, 172_800, 86_401, None])


def test_a_time_in_days_is_not_given_the_unit_of_its_neighbours():
    incidents = pd.DataFrame(
        {"waited_min": [1000, 1000], "recovery_days": [0.5, None], "reboot_cost_min": [5, 5]}
    )
    assert harvest.wait(incidents, [10]).facts["logged_total"] == pytest.approx((720 + 1005) * 60)


@pytest.mark.parametrize(
    "times",
    [
        [MIDNIGHT - 1, MIDNIGHT + 1],
        [(MIDNIGHT - 1) * 10**3, (MIDNIGHT + 1) * 10**3],
        [(MIDNIGHT - 1) * 10**9, (MIDNIGHT + 1) * 10**9],
        ["2026-01-31 23:59:59", "2026-02-01T01:00:01+01:00"],
        ["31/01/2026 23:59:59", "01/02/2026 00:00:01"],
        ["1/31/2026 11:59:59 PM", "2/1/2026 12:00:01 AM"],
        ["Saturday, 31 January 2026 23:59:59", "Sunday, 1 February 2026 00:00:01"],
        pd.to_datetime([MIDNIGHT - 1, MIDNIGHT + 1], unit="s"),
    ],
)
def test_every_spelling_of_a_moment_gives_the_same_seconds(times):
    seconds = read_times(with_cells(time=times), Column("time"))
    assert (seconds - MIDNIGHT).to_list() == pytest.approx([-1, 1], abs=1e-5)


def test_dates_with_two_meanings_are_refused_only_where_it_matters():
    table = with_cells(
        one_day=["01/02/2026 10:00", "01/02/2026 10:05"],
        two_days=["01/02/2026 10:01", "02/02/2026 10:06"],
    )
    assert read_times(table, Column("one_day")).diff()[1] == 300
    assert read_times(table, Column("two_days"), brief=True).diff()[1] == 86_700
    with pytest.raises(InputError, match="day or the month first"):
        read_times(table, Column("two_days"))
    with pytest.raises(InputError, match="day or the month first"):
        time_between(table, Column("one_day"), Column("two_days"))


def test_either_column_may_settle_whether_the_day_comes_first():
    table = with_cells(start=["12/03/2026 23:59"], end=["13/03/2026 00:01"])
    assert time_between(table, Column("start"), Column("end")).values.tolist() == [120]


@pytest.mark.parametrize(("last", "rows"), [("Total", 1), ("Grand total (1)", 1), ("total:42", 2)])
def test_a_total_is_no_row_but_a_key_may_start_like_one(last, rows):
    assert len(with_cells(key=["a", last], size=[1, 1]).cells) == rows


def test_a_label_is_one_label_however_unicode_spells_it():
    table = with_cells(city=["Orl\u00e9ans", "orle\u0301ans", "\uff2frl\u00e9ans"])
    assert table.labels("city").to_list() == ["Orl\u00e9ans"] * 3
