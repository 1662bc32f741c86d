"""Fitting learns from a log how an upstream behaves, so that replay can try other policies on it.

`UpstreamModel` is the result, and the place to start reading. The steps are:

1. Read the log as arrays (`timeline`, `stretches`, `clock`).
2. Set apart what no policy caused (`incidents`, `outages`, `speeds`, `failures`, `patience`).
3. Find out how the logged requests were balanced (`proxies`, `routing`).
4. For each server, try many models (`candidates`). Fit each (`fits`, `likelihood`, `regression`,
   `blur`), simulate it (`simulations`) and compare the outcome with the log (`latency_profile`).
5. Weigh the models (`posterior`), with what the other servers suggest (`pooling`).
6. Look for a bottleneck that the servers share (`bottleneck`).
7. Draw plausible reruns, in which any request may go to any server (`sizes`, `dealing`).

docs/reference/fitting.md lists the rules, with what each is worth on the calibration benchmark.
"""
