"""The load generator's side of a run: what every subject's locustfile builds on.

Only Locust may import the modules here. The harness shares these file names with them.
"""

# The arrays that say what to send. `times` has the deadline of each step, in seconds.
PLAN_FILE = "plan.npz"
# The fraction of the plan that has been sent.
PROGRESS_FILE = "progress"
# When the load started, how late it ran, and what the locustfile counted.
OUTCOME_FILE = "load.json"
