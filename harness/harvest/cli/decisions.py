"""These are the commands for any system's logged decisions: `evaluate`, `train` and `plan`."""

from pathlib import Path
from typing import Annotated

import typer

import harvest
from harvest.cli.output import (
    Estimators,
    Json,
    Quantiles,
    check_output,
    exit_unless,
    print_json,
    show_evaluation,
)
from harvest.report.terminal import print_tables

app = typer.Typer()

Data = Annotated[
    str,
    typer.Argument(
        metavar="DECISIONS", help="CSV, Parquet, JSON Lines or Vowpal Wabbit text; - is stdin."
    ),
]
Action = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of actions.")]
Cost = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of outcomes, if lower is better.")
]
Reward = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of outcomes, if higher is better.")
]
Probability = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="The column of each action's chance of being taken; none estimates them.",
    ),
]
Context = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="A column known before the decision. Default: all others."),
]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="The decimal mark, where the file is ambiguous.")
]


@app.command()
def evaluate(
    data: Data,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="A policy to estimate: only:A, random, random:A=3,B=1, column:NAME, "
            "columns:PREFIX or a file.",
        ),
    ] = None,
    estimator: Estimators = None,
    quantile: Quantiles = None,
    predictions: Annotated[
        str | None, typer.Option(metavar="PREFIX", help="Columns with your own model's outcomes.")
    ] = None,
    action: Action = None,
    cost: Cost = None,
    reward: Reward = None,
    probability: Probability = None,
    context: Context = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Estimate how other policies would have done, from any system's logged decisions."""
    found = harvest.evaluate(
        data,
        policy or (),
        estimators=estimator or (),
        quantiles=quantile or (),
        predictions=predictions,
        columns=harvest.Columns(action, cost, reward, probability, context or None, decimal),
    )
    show_evaluation(found, as_json)


@app.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the policy file.")],
    holdout: Annotated[
        float, typer.Option(metavar="SHARE", help="The last share of rows, kept for scoring.")
    ] = 0.3,
    action: Action = None,
    cost: Cost = None,
    reward: Reward = None,
    probability: Probability = None,
    context: Context = None,
    decimal: Decimal = None,
    as_json: Json = False,
) -> None:
    """Learn a policy from any system's logged decisions.

    If it does not surely beat the policy that wrote the log, no file is written and the exit
    status is 3.
    """
    check_output(out, [data])
    columns = harvest.Columns(action, cost, reward, probability, context or None, decimal)
    trained = harvest.train(data, holdout=holdout, columns=columns)
    trained.save_if_better(out)
    show_evaluation(trained.evaluation, as_json)
    exit_unless(trained.better)


@app.command()
def plan(
    policies: Annotated[
        list[int] | None, typer.Option(metavar="COUNT", help="How many policies to compare.")
    ] = None,
    epsilon: Annotated[
        float, typer.Option(help="The least chance that the log gives any action.")
    ] = 0.1,
    error: Annotated[
        float, typer.Option(help="The error allowed, for outcomes from 0 to 1.")
    ] = 0.05,
    decisions: Annotated[
        int | None, typer.Option(help="Give the error after this many logged decisions.")
    ] = None,
    delta: Annotated[
        float, typer.Option(help="The chance that any estimate is further out.")
    ] = 0.05,
    constant: Annotated[float, typer.Option(help="The constant C in the bounds.")] = 2.0,
    as_json: Json = False,
) -> None:
    """Say how much data it takes to compare policies, from one log or by A/B tests."""
    from harvest.bandits.report import plan_summary, plan_table

    found = harvest.plan(
        policies or (),
        epsilon=epsilon,
        error=error,
        decisions=decisions,
        delta=delta,
        constant=constant,
    )
    if as_json:
        print_json(plan_summary(found, decisions))
    else:
        print_tables([plan_table(found, decisions, error)])
