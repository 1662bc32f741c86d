#!/bin/sh
# Runs the suites as the owner of results/, so that what they write is the user's.
export HOME=/tmp HARVEST_SUPERVISORS=/run/harvest COLUMNS=100
# shellcheck disable=SC2086 # SUITES is a list of words
setpriv --reuid="$(stat -c %u /results)" --regid="$(stat -c %g /results)" --clear-groups \
    harvest run ${SUITES} &
harness=$!
trap 'kill $harness; wait $harness; exit $?' INT TERM
wait $harness
status=$?
# A harness that stopped before it reached the supervisors has left them waiting.
python3 /opt/harvest/harness/harvest/lab/runtime/supervisor.py --dismiss /run/harvest/*.sock
exit $status
