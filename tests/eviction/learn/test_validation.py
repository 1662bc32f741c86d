import numpy as np
import pytest

from harvest.eviction.learn.validation import clearly_beats

READS = np.arange(32_000)
RIVAL_HITS = READS % 2 == 0


@pytest.mark.parametrize(
    ("gained", "lost", "keys", "is_clear"),
    [
        (READS % 50 == 1, False, READS, True),
        (False, False, READS, False),
        pytest.param(READS % 500 == 1, False, READS, False, id="too small"),
        pytest.param(READS % 50 == 1, False, READS % 100, False, id="two keys"),
        pytest.param(READS < 2000, READS % 200 == 0, READS, False, id="one burst"),
    ],
)
def test_a_clear_win_is_large_broad_and_steady(gained, lost, keys, is_clear):
    hits = (RIVAL_HITS | gained) & np.logical_not(lost)
    assert clearly_beats(hits, RIVAL_HITS, keys) == is_clear
