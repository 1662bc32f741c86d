import pytest

from harvest import InputError
from harvest.eviction.trace.module_log import find_evictions, read_events
from harvest.lab.eviction.greedy import time_to_next_access

LOG = """# harvest module log, format 1
event,clock,key,size,time_ms,idle,age,hits,frequency,propensity
evict,10,1,100,,3,9,0,1,0.5
spare,10,2,400,,1,5,2,3,
evict,11,2,400,,2,6,2,3,0.5
spare,11,3,100,,7,7,0,1,
write,12,2,400,5,,,,,
miss,14,1,100,5,,,,,
evict,18,3,100,,9,9,0,1,0.5
spare,18,4,100,,1,1,0,1,
hit,20,4,100,6,,,,,
"""


@pytest.fixture
def evictions(tmp_path):
    (tmp_path / "module.log").write_text(LOG)
    return find_evictions(read_events(tmp_path / "module.log"))


def test_rewards_come_from_the_next_read(evictions):
    assert evictions.counters["size"].tolist() == [[100, 400], [400, 100], [100, 100]]
    assert evictions.gap.tolist() == [4, 9, 2]
    assert evictions.censored.tolist() == [False, True, True]


def test_never_seen_again_is_the_best_reward_unless_the_log_ended_too_soon(evictions):
    known, reward = time_to_next_access(evictions)
    assert known.tolist() == [True, True, False]
    assert reward.tolist() == [1, 1]


@pytest.mark.parametrize(
    "text", ["", "time,key,size\n1,a,2\n", LOG.replace("format 1", "format 3")]
)
def test_other_files_are_refused(tmp_path, text):
    (tmp_path / "other.log").write_text(text)
    with pytest.raises(InputError, match=r"other\.log"):
        read_events(tmp_path / "other.log")
