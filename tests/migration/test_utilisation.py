import io

import pandas as pd
import pytest

from harvest.core.errors import InputError
from harvest.migration.utilisation import Columns, read_measurements

CLEAN = """\
time,site,cpu,disk,job,completion
0,a,1,0.5,,
0,b,2,0.25,,
10,a,3,,sort,4.5
12,b,,,sort,6
12,b,4,0.75,,
20,a,,,sort,5
20,b,0,0,sort,2
"""


@pytest.fixture
def read(tmp_path):
    def read(text, **columns):
        (tmp_path / "t.csv").write_text(text)
        return read_measurements(tmp_path / "t.csv", Columns(**columns))

    return read


def seen(measured):
    """Each run, with the utilisations that held as it began."""
    return sorted(
        (measured.sites[run["site"]], run["time"], run["completion"], *measured.use[run["latest"]])
        for run in measured.runs.to_dicts()
    )


def test_a_job_sees_its_sites_latest_samples(read):
    assert seen(read(CLEAN)) == [
        ("a", 10, 4.5, 3, 0.5),
        ("a", 20, 5, 3, 0.5),
        ("b", 12, 6, 4, 0.75),
        ("b", 20, 2, 0, 0),
    ]


def as_saved(change):
    return change(pd.read_csv(io.StringIO(CLEAN))).to_csv(index=False)


@pytest.mark.parametrize(
    "text",
    [
        "Site survey\n\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("site", "Host").replace("completion", "Duration (s)").replace("20,a", "20,A"),
        as_saved(lambda t: t.iloc[::-1, ::-1]),
        as_saved(lambda t: t.assign(completion=t.completion * 1000).rename(columns={"completion": "completion_ms"})),
        as_saved(lambda t: t.assign(time=pd.Timestamp("2026-03-01") + pd.to_timedelta(t.time, "s"))),
        as_saved(lambda t: t.assign(job_id=t.index, end_time=t.time + t.completion, note="fine")),
        pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    ],
)  # fmt: skip
def test_a_table_as_people_save_it_reads_the_same(read, text):
    assert seen(read(text)) == seen(read(CLEAN))


def test_without_times_each_row_stands_alone(read):
    measured = read("site,job,load,completion\na,x,1,2\nb,x,3,4\na,x,5,6\nb,x,7,8\n")
    assert (measured.runs["first"] == measured.runs["latest"]).all()
    early, late = measured.split(0.5)
    assert seen(early) == [("a", 0, 2, 1), ("b", 0, 4, 3)]
    assert seen(late) == [("a", 0, 6, 5), ("b", 0, 8, 7)]


def test_held_out_patterns_are_the_last_and_whole(examples):
    early, late = read_measurements(examples / "sites.csv").split(0.25)
    assert set(early.runs["pattern"]) == set(range(9))
    assert set(late.runs["pattern"]) == {9, 10, 11}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("site,", "place,", "no column for the site. Give --site"),
        ("sort,4.5", "sort,soon", "line 4: 'soon' in completion is not a length of time"),
        ("sort,4.5", "sort,0", "line 4: '0' in completion is no time"),
        ("sort,4.5", ",4.5", "line 4: an empty cell in job names no job"),
        ("10,a,3", "10,,3", "line 4: an empty cell in site names no site"),
        ("10,a,3", "10,a,high", "line 4: 'high' in cpu is not a number"),
        ("10,a,3", "10,a,-3", "line 4: '-3' in cpu is negative"),
        ("10,a,3", ",a,3", "line 4: an empty cell in time is not a time"),
        ("0,a,1,0.5", "0,a,1,", "line 2: an empty cell in disk leaves that utilisation unknown"),
        (",b,", ",a,", "2 to 500 sites, and site names 1"),
        ("cpu,disk", "id,pid", "0 columns of utilisations"),
    ],
)
def test_a_malformed_table_is_refused_with_its_cause(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def test_a_spreadsheets_days_need_their_unit(read):
    with pytest.raises(InputError, match="time_s or time_days"):
        read(as_saved(lambda t: t.assign(time=46095.5 + t.time / 86400)))


def test_milliseconds_since_1970_are_known_by_their_size(read):
    measured = read(as_saved(lambda t: t.assign(time=1.8e12 + t.time * 1000)))
    assert sorted(measured.runs["time"] - 1.8e9) == pytest.approx([10, 12, 20, 20], abs=1e-5)


def test_a_column_that_is_named_for_one_role_is_not_guessed_for_another(read):
    measured = read("site,job,latency,time\na,x,1,2\nb,x,3,4\n", completion="Time")
    assert seen(measured) == [("a", 0, 2, 1), ("b", 0, 4, 3)]


def test_the_completion_time_cannot_be_an_input(read):
    with pytest.raises(InputError, match="completion cannot have two roles"):
        read(CLEAN, completion="completion", resources=("cpu", "completion"))
