"""This module reads Vowpal Wabbit's text for contextual bandits into a table.

In the form for `--cb`, a decision is one line, and its label is ACTION:COST:PROBABILITY.

    2:0.4:0.5 |user age:31 mobile

In the form for `--cb_adf`, it has a line for each action that was offered, and ends at an empty
line. The label stands on the line of the action that was taken.

    shared |user age:31 mobile
    |server origin
    0:0.4:0.5 |server cache
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from harvest.core.errors import InputError
from harvest.tables.quoting import quote_value
from harvest.tables.reader import Table, plain_name
from harvest.tables.sources import Block

MAX_FEATURES = 200
# Actions that are described in no more ways than this go by their description, not their line.
MAX_DESCRIPTIONS = 100
OFFERED = "offered_actions"
COLUMNS = ("action", "cost", "probability", OFFERED)

_LABEL = re.compile(r"([^\s:|]+):([^\s:|]+):([^\s:|]+)")
_LABELLED_LINE = re.compile(r"\w+:[-+.\w]+:[-+.\w]+(\s[^|]*)?\|")
# Only the form with a line for each action has lines like these.
_UNLABELLED_LINE = re.compile(r"^(shared\s*)?\|")

Features = dict[str, float]


class _Label(NamedTuple):
    action: str
    cost: str
    probability: str


@dataclass
class _Example:
    """An example is the text of one decision, which begins on `line`.

    `shared` has the features of its context. Where each action has a line, `actions` has their
    features, and `chosen` is the place of the one with the label.
    """

    line: int
    shared: str = ""
    actions: list[str] = field(default_factory=list)
    label: _Label | None = None
    chosen: int = 0


def looks_like_vowpal(head: Sequence[str]) -> bool:
    """Say whether an example starts these first lines of a file, and a label comes among them."""
    lines = [line.strip() for line in head if line.strip()]
    if not any(_LABELLED_LINE.match(line) for line in lines):
        return False
    return bool(_LABELLED_LINE.match(lines[0]) or _UNLABELLED_LINE.match(lines[0]))


def parse_vowpal(source: str, content: Block) -> Table:
    """Make a table with a row for each example, and a column for each common feature."""
    lines = content.lines()["text"].str.strip_chars()
    is_multiline = bool(lines.str.contains(_UNLABELLED_LINE.pattern).any())
    examples = list(_examples(source, lines, is_multiline))
    by_description = _descriptions_name_actions(examples)

    rows = []
    contexts = []
    for example in examples:
        if example.label is None:
            raise InputError(f"{source}, line {example.line}: no action:cost:probability label.")
        context = _features(source, example.line, example.shared)
        if by_description:
            offered = example.actions
        else:
            offered = [str(place) for place in range(len(example.actions))]
            context |= _features_of_actions(source, example)
        action = offered[example.chosen] if is_multiline else example.label.action
        label = example.label
        rows.append((action, label.cost, label.probability, "\n".join(offered) or None))
        contexts.append(context)

    cells = pl.DataFrame(rows, schema=dict.fromkeys(COLUMNS, pl.String), orient="row")
    cells = cells.with_columns(_feature_columns(contexts))
    first_lines = pl.Series([example.line for example in examples])
    listing = "Its columns are action, cost, probability, and one for each feature."
    return Table(source, cells, first_lines, ".", listing)


def _examples(source: str, lines: pl.Series, is_multiline: bool) -> Iterator[_Example]:
    example = None
    for number, line in enumerate(lines, start=1):
        if line:
            example = example or _Example(number)
            _add_line(example, line, is_multiline, source, number)
        ends_example = not line or not is_multiline
        if example and ends_example:
            yield example
            example = None
    if example:
        yield example


def _add_line(example: _Example, line: str, is_multiline: bool, source: str, number: int) -> None:
    before_bar, bar, features = line.partition("|")
    if not bar:
        raise InputError(f"{source}, line {number}: no | before the features.")
    if label := _LABEL.search(before_bar):
        if example.label:
            raise InputError(f"{source}, line {number}: a second label. Add a blank line.")
        example.label = _Label(*label.groups())
        example.chosen = len(example.actions)
    if is_multiline and not before_bar.startswith("shared"):
        example.actions.append(" ".join(features.split()))
    else:
        example.shared = features


def _descriptions_name_actions(examples: Sequence[_Example]) -> bool:
    """Say whether the actions' features are few enough, and distinct enough, to be their names."""
    descriptions = {text for example in examples for text in example.actions}
    if len(descriptions) > MAX_DESCRIPTIONS:
        return False
    return all(len(set(example.actions)) == len(example.actions) for example in examples)


def _features_of_actions(source: str, example: _Example) -> Features:
    """Return all the actions' features, each named after its action's place, as in `load_of_0`."""
    features = {}
    for place, text in enumerate(example.actions):
        for name, value in _features(source, example.line, text).items():
            features[f"{name}_of_{place}"] = value
    return features


def _features(source: str, line: int, text: str) -> Features:
    """Read sections such as `user:0.5 age:31 mobile`: a namespace with its scale, and features."""
    features: Features = {}
    for section in text.split("|"):
        heading, _, words = section.partition(" ")
        namespace, _, scale = heading.partition(":")
        for word in words.split():
            name, _, value = word.partition(":")
            try:
                number = float(value or 1) * float(scale or 1)
            except ValueError:
                raise InputError(
                    f"{source}, line {line}: {quote_value(word)} has no number after its colon."
                ) from None
            column = plain_name(f"{namespace} {name}")
            features[column] = features.get(column, 0) + number
    return features


def _feature_columns(contexts: Sequence[Features]) -> Iterator[pl.Series]:
    """Yield a column for each of the commonest features. It is 0 where an example lacks it."""
    counts = Counter(name for context in contexts for name in context)
    for name, _ in counts.most_common(MAX_FEATURES):
        if name not in COLUMNS:
            yield pl.Series(name, [context.get(name, 0.0) for context in contexts])
