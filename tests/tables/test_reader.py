import gzip

import numpy as np
import pandas as pd
import pytest

from harvest import Columns, InputError
from harvest.bandits.decisions import read_decision_table, to_decisions

CLEAN = "zone,action,cost,probability\neu,A,0.25,0.5\nus,B,1200.5,0.25\neu,A,3,0.5\nus,B,4,0.25\n"
FRAME = pd.DataFrame(
    {
        "zone": ["eu", "us"] * 2,
        "action": ["A", "B"] * 2,
        "cost": [0.25, 1200.5, 3, 4],
        "probability": [0.5, 0.25] * 2,
    }
)


def read(source, **names):
    return to_decisions(read_decision_table(source, Columns(**names)), Columns(**names))


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (tmp_path / "table").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return tmp_path / "table"

    return saved


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.5", '"1,200.5"').replace(",0.25\n", ",25%\n"),
        "Export of 3 March, by zone\n\n"
        + CLEAN.replace("us,B,4", "\n,,,\nus,B,4")
        + "Total,,1207.75,\n",
        CLEAN.replace("action,cost", " Action , COST (s)").replace("A,3", " a ,3"),
        gzip.compress(CLEAN.encode(), mtime=0),
        FRAME.to_parquet(),
        FRAME.to_json(orient="records", lines=True),
        FRAME.to_json(orient="records"),
    ],
    ids=range(12),
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(saved, content):
    got, clean = read(saved(content)), read(FRAME)
    assert got.actions == ["A", "B"]
    assert got.context.equals(clean.context)
    for name in ("action", "cost", "propensity"):
        assert np.array_equal(getattr(got, name), getattr(clean, name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("action,cost\n", "no rows"),
        ("what,cost\nA,1\n", "Give --action"),
        ("action,cost,reward\nA,1,2\n", "either --cost"),
        ("action,cost\nA,1\nB,soon\n", "line 3: 'soon'"),
        ("action,cost\nA,1\nB,\n", "line 3: an empty cell"),
        ("action,cost\nA,1,5\n", "line 2: more cells"),
        ("action;cost\nA;1,234\n", "--decimal"),
        ("action,cost,p\nA,.2,-.693\n", "log-probability"),
        ("action,cost,p\nA,.2,50\n", "percentage"),
        ("action,cost,p\nA,.2,0\n", "action that was taken"),
        ("action,cost\nA,1\n".encode("utf-16"), "UTF-8"),
        ("action,cost\n" + "".join(f"a{n},1\n" for n in range(1001)), "limit is 1,000"),
        ('{"action": "A", "cost": NaN}\n', "null for NaN"),
    ],
    ids=range(14),
)
def test_what_cannot_be_read_gets_its_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content))


def test_an_ambiguous_comma_follows_the_option(saved):
    path = saved("action;cost\nA;1,234\n")
    assert [read(path, decimal=mark).cost[0] for mark in ",."] == [1.234, 1234]


def test_identifiers_are_not_context():
    assert read(FRAME.assign(id=range(4), email=list("abcd"))).context.columns == ["zone"]


def test_vowpal_wabbits_plain_format(saved):
    got = read(saved("1:2:0.4 | a c:0.5\n3:-0.5:0.2 'tag|user b\n"))
    assert (got.actions, got.cost.tolist(), got.propensity.tolist()) == (
        ["1", "3"],
        [2, -0.5],
        [0.4, 0.2],
    )
    assert got.context.row(0, named=True) == {"a": 1, "c": 0.5, "user_b": 0}


def test_vowpal_wabbits_multiline_format_with_changing_actions(saved):
    got = read(
        saved("shared |u tom\n| news\n0:1:0.5 | sport\n\nshared |u ann\n0:0:0.5 | food\n| news\n")
    )
    assert [got.actions[action] for action in got.action] == ["sport", "food"]
    assert got.offered.tolist() == [[False, True, True], [True, True, False]]
