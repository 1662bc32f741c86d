"""This package says how long to wait for an unresponsive machine before rebooting it.

incidents, columns   read a table of past incidents
candidates           chooses the waits to try
survival             estimates when machines come back, and when they are rebooted
groups               parts the machines that the log treated differently
implied              works out what each incident would have cost under each wait
downtime             turns that into an estimate and a verdict for a policy
learner              trains a policy that gives each machine its own wait
api, answer          have `harvest.wait`, and what it returns
"""
