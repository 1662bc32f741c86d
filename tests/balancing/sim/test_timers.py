import numpy as np

from harvest.balancing.sim.timers import cancel_timer, earliest, next_due, no_timers, set_timer


def test_the_earliest_timer_is_known_whatever_is_set_and_cancelled():
    random = np.random.default_rng(0)
    timers = no_timers(40)
    expected = {}
    for request, due in zip(
        random.integers(40, size=3000), random.integers(30, size=3000), strict=True
    ):
        cancel_timer(timers, request)
        if expected.pop(request, None) is None:
            set_timer(timers, request, due, ending=due % 5)
            expected[request] = (due, request, due % 5)
        if expected:
            assert (next_due(timers), *earliest(timers)) == min(expected.values())
    for request in expected:
        cancel_timer(timers, request)
    assert next_due(timers) == np.inf
