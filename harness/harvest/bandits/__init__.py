"""This package evaluates and learns policies from any system's logged decisions.

A decision is a context, the action that was taken, its cost, and the propensity: the chance that
the logging policy had of taking that action. Because that policy chose at random, its log can be
reweighted to say what another, the target policy, would have cost. This is off-policy evaluation
of a contextual bandit.

    decisions      reads a table of decisions
    propensities   checks the logged propensities, or estimates them
    targets        turns a policy into its chance of each action at each decision
    estimators/    has the formulas, one to a file
    off_policy     gives an estimate its intervals, quantiles and verdict
    learner        trains a policy
    api            has `harvest.evaluate`, `train` and `decide`
"""
