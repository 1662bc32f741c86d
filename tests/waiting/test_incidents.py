"""Tables of incidents as people save them."""

import pandas as pd
import pytest

import harvest

# Waiting 2 minutes: 2 × 1 + 1 × (2 + 6) + 3 × (2 + 8) = 40 VM-minutes.
CLEAN = """rack,waited_min,came_back,recovery_min,reboot_cost_min,vms
a,10,yes,1,5,2
b,10,yes,4.5,6,1
a,10,no,,8,3
"""
SAME = {
    "a spreadsheet": "Incidents, March\n\nRack;Waited (minutes);Came back;Recovery time (min);Reboot cost (min);VMs\n"
    "a;10;TRUE;1,0;5;2\n\nb;10;TRUE;4,5;6;1\na;10;FALSE;n/a;8;3\n",
    "units of their own": "wait_s,recovered,recovered_after_ms,reboot_min,weight\n600,1,60000,5,2\n600,1,270000,6,1\n600,0,0,8,3\n",
    "units in the cells": "waited,recovery,reboot_cost,vms\n10 min,60s,5m,2\n10 min,4m30s,6m,1\n10 min,never,8m,3\n",
    "clocks": "waited,recovery,reboot_cost,vms\n00:10:00,00:01:00,0:05:00,2\n00:10:00,00:04:30,0:06:00,1\n00:10:00,,0:08:00,3\n",
    "the opposite flag": "minutes_waited,rebooted,back_after,reboot_cost,vms\n1,n,1,5,2\n,n,4.5,6,1\n10,y,18,8,3\n",
    "words for the outcome": "waited_min,status,recovery,reboot_cost,vms\n10,Recovered,1,5,2\n10,recovered,4.5,6,1\n10,REBOOTED,,8,3\n",
    "a late return and no flag": "waited_min,recovered_min,reboot_cost,vms\n10,1,5,2\n10,4.5,6,1\n10,18,8,3\n",
    "dates": "down_at,back_at,waited_min,reboot_cost_min,vms\n2026-03-01T23:59:30Z,2026-03-02T00:00:30Z,10,5,2\n"
    "2026-03-02T10:00:00+01:00,2026-03-02T09:04:30Z,10,6,1\n2026-03-03T08:00:00Z,,10,8,3\n",
    "seconds since 1970": "down_at,back_at,waited_min,reboot_cost_min,vms\n1800000000,1800000060,10,5,2\n"
    "1800005000,1800005270,10,6,1\n1800009000,,10,8,3\n",
    "a spreadsheet's days": "down_at,back_at_days,waited_min,reboot_cost_min,vms\n46082.5,46082.5006944444,10,5,2\n"
    "46095.25,46095.253125,10,6,1\n46096.75,,10,8,3\n",
    "American dates": "started,recovered_at,waited_min,reboot_cost_min,vms\n3/1/2026 11:59:30 PM,3/2/2026 12:00:30 AM,10,5,2\n"
    "3/14/2026 9:00:00 AM,3/14/2026 9:04:30 AM,10,6,1\n3/15/2026 8:00:00 AM,,10,8,3\n",
}  # fmt: skip


@pytest.fixture
def ask(tmp_path):
    def ask(text, wait="2min", **columns):
        (tmp_path / "incidents.csv").write_text(text)
        return harvest.wait(
            tmp_path / "incidents.csv", [wait], columns=harvest.WaitColumns(**columns)
        )

    return ask


@pytest.mark.parametrize("text", [CLEAN, *SAME.values()], ids=["clean", *SAME])
def test_every_spelling_gives_the_same_seconds(ask, text):
    found = ask(text)
    assert found.results["total"].item() == pytest.approx(40 * 60)
    assert found.facts["logged_total"] == pytest.approx((2 + 4.5 + 54) * 60)


def test_a_frame_may_hold_time_deltas():
    minutes = {"waited": [10, 10], "recovery": [1, None], "reboot_cost": [5, 8]}
    frame = pd.DataFrame({name: pd.to_timedelta(v, unit="min") for name, v in minutes.items()})
    assert harvest.wait(frame, [2]).results["total"].item() == pytest.approx(11 * 60)


def test_times_with_no_unit_stay_as_they_are_until_one_is_given(ask):
    bare = CLEAN.replace("_min", "")
    assert (ask(bare, 2).results["total"].item(), ask(bare, 2).facts["unit"]) == (40, None)
    assert ask(bare, 2, unit="minutes").results["total"].item() == 40 * 60


@pytest.mark.parametrize("filler", ["", "0"])
def test_a_reboot_that_was_not_needed_is_not_free(ask, filler):
    text = CLEAN.replace("1,5,2", f"1,{filler},2").replace("4.5,6", f"4.5,{filler}")
    found = ask(text)
    assert found.results["total"].item() == pytest.approx(42 * 60)
    assert "reboot_cost_min" not in found.facts["context"]


def test_one_column_may_be_both_times_and_one_cost_may_serve_all(ask):
    found = ask(
        "minutes,recovered\n1,yes\n4.5,yes\n10,no\n",
        waited="minutes",
        recovery="minutes",
        reboot_cost="8",
        unit="min",
    )
    assert found.results["total"].item() == pytest.approx(21 * 60)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4.5", "45"), "line 3: '45' in recovery_min is after waited_min"),
        (CLEAN.replace("4.5", ""), "line 3: an empty cell in recovery_min"),
        (CLEAN.replace("4.5", "yes"), "line 3: 'yes' in recovery_min is not a length of time"),
        (CLEAN.replace("4.5", "-1"), "is negative"),
        (CLEAN.replace("no,", "maybe,"), "line 4: 'maybe' in came_back"),
        (CLEAN.replace(",8,", ",,"), "line 4: an empty cell in reboot_cost_min"),
        (CLEAN.replace("8,3", "8,-3"), "not a number of VMs"),
        (CLEAN.replace("reboot_cost_min", "x"), "Give --reboot-cost"),
        (CLEAN.replace("recovery_min", "recovery").replace("cost_min", "cost_s"), "--unit"),
        (CLEAN.replace("_min", ""), "no unit to compare 2min with"),
        ("waited_min,recovery,reboot_cost\n10,1,5\n10,10,5\n", "none shows a reboot"),
        (SAME["a spreadsheet's days"].replace("_days", ""), "back_at_s or back_at_days"),
        (SAME["seconds since 1970"].replace("down_at", "x"), "give --started"),
        ("waited,recovery,reboot_cost\n10:00,1:00,5:00\n", "Write it as"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(ask, text, message):
    with pytest.raises(harvest.InputError, match=message):
        ask(text)
