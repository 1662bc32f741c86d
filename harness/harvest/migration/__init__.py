"""This package learns when a job should move from the machine where it arrives to another.

The method is SMALL, from "Population-Based Learning of Load Balancing Policies for a Distributed
Computer System". A machine is a site. Each site turns its utilisations into one number, its load
index, and compares indices with thresholds to decide where a job runs.

    utilisation   reads a table of utilisations and completion times
    pairing       sets the runs of one job on all sites side by side
    load_index    computes an index, from the weights that `policy` stores
    comparator    learns those weights
    rules         holds the thresholds
    replay        says how long jobs would take under some thresholds
    tuning        learns the thresholds
    scoring       sets what was learned against simpler policies
    saved         reads and writes what was learned
"""
