"""Measures the replay estimator's error and honesty on random simulated sites.

    python benchmarks/calibration.py [--seed N] [--sites N] [--kind NAME]... [--wrong]

It prints a Markdown table with a row for each kind of site. A site takes about three CPU seconds.
"""

import argparse

from harvest.lab.balancing.calibration.kinds import KINDS
from harvest.lab.balancing.calibration.scores import score_site, summarise
from harvest.lab.balancing.calibration.trials import ask_harvest, draw_trial

# Each column's heading, figure and format.
COLUMNS = [
    ("Sites", "sites", "d"),
    ("Predictions", "predictions", "d"),
    ("Median error", "median_error", ".1%"),
    ("90th percentile", "error_90th", ".1%"),
    ("Median error of p99", "median_p99_error", ".1%"),
    ("Supported", "supported", ".0%"),
    ("Coverage", "coverage", ".1%"),
    ("Half-width", "half_width", ".1%"),
    ("Confidently wrong", "confidently_wrong", "d"),
]


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_figures(name, scores):
    figures = summarise(scores)
    print_row(name, *(format(getattr(figures, figure), form) for _, figure, form in COLUMNS))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sites", type=int, default=7, help="how many of each kind")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only these kinds")
    parser.add_argument("--wrong", action="store_true", help="list the confidently wrong answers")
    options = parser.parse_args()

    print_row("Kind", *(heading for heading, _, _ in COLUMNS))
    print_row("---", *["--:"] * len(COLUMNS))
    scores = {}
    for kind in options.kind or KINDS:
        trials = (draw_trial(kind, options.seed, number) for number in range(options.sites))
        scores[kind] = [score_site(trial, ask_harvest(trial)) for trial in trials]
        print_figures(kind, scores[kind])
    print_figures("all", [score for own in scores.values() for score in own])

    if options.wrong:
        for kind, own in scores.items():
            for number, score in enumerate(own):
                for answer in score.confidently_wrong:
                    print(f"{kind} {number}: {answer}")


if __name__ == "__main__":
    main()
