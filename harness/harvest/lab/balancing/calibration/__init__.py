"""The calibration benchmark measures the replay estimator on random sites whose truth is known.

A site is drawn (`kinds`), played through a simulator to get an access log (`simulator`, `logs`),
and played again under other policies to get the truth. The estimator is given the log and the
config, and its answers are set against that truth (`trials`, `scores`).

The simulator shares no code with Harvest's replay, so that a mistake in one shows in the other.
"""
