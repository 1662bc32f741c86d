"""Reads Vowpal Wabbit's bandit text, `--cb` and `--cb_adf`, into a table."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from harvest.core.errors import InputError
from harvest.tables.quoting import quote_value
from harvest.tables.reader import Table, plain_name
from harvest.tables.sources import Block

MAX_FEATURES = 200
# Actions that are described in no more ways than this go by their description, not their line.
MAX_DESCRIPTIONS = 100
OFFERED = "offered_actions"

_LABEL = re.compile(r"([^\s:|]+):([^\s:|]+):([^\s:|]+)")


@dataclass
class _Example:
    line: int
    shared: str = ""
    actions: list[str] = field(default_factory=list)
    label: tuple[str, str, str] | None = None
    chosen: int = 0


def looks_like_vowpal(head: Sequence[str]) -> bool:
    """An example starts the file, and a label comes soon after."""
    lines = [line.strip() for line in head if line.strip()]
    labelled = [bool(re.match(r"\w+:[-+.\w]+:[-+.\w]+(\s[^|]*)?\|", line)) for line in lines]
    return any(labelled) and (labelled[0] or bool(re.match(r"(shared\s*)?\|", lines[0])))


def parse_vowpal(source: str, content: Block) -> Table:
    lines = content.lines()["text"].str.strip_chars()
    multiline = lines.str.contains(r"^(shared\s*)?\|").any()
    examples = list(_examples(source, lines, multiline))
    descriptions = {text for example in examples for text in example.actions}
    by_description = len(descriptions) <= MAX_DESCRIPTIONS and all(
        len(set(example.actions)) == len(example.actions) for example in examples
    )

    rows, contexts = [], []
    for example in examples:
        if example.label is None:
            raise InputError(f"{source}, line {example.line}: no action:cost:probability label.")
        action, cost, probability = example.label
        context = _features(source, example.line, example.shared)
        names = example.actions if by_description else list(map(str, range(len(example.actions))))
        if not by_description:
            for position, text in enumerate(example.actions):
                found = _features(source, example.line, text)
                context |= {f"{name}_of_{position}": value for name, value in found.items()}
        action = names[example.chosen] if multiline else action
        rows.append((action, cost, probability, "\n".join(names) or None))
        contexts.append(context)

    columns = ["action", "cost", "probability", OFFERED]
    cells = pl.DataFrame(rows, schema=dict.fromkeys(columns, pl.String), orient="row")
    common = Counter(name for context in contexts for name in context).most_common(MAX_FEATURES)
    cells = cells.with_columns(
        pl.Series(name, [context.get(name, 0.0) for context in contexts])
        for name, _ in common
        if name not in columns
    )
    first_lines = pl.Series([example.line for example in examples])
    listing = "Its columns are action, cost, probability, and one for each feature."
    return Table(source, cells, first_lines, ".", listing)


def _examples(source: str, lines: pl.Series, multiline: bool) -> Iterator[_Example]:
    example = None
    for number, line in enumerate([*lines, ""], start=1):
        if example and not (line and multiline):
            yield example
            example = None
        if not line:
            continue
        example = example or _Example(number)
        label, bar, features = line.partition("|")
        if not bar:
            raise InputError(f"{source}, line {number}: no | before the features.")
        if found := _LABEL.search(label):
            if example.label:
                raise InputError(f"{source}, line {number}: a second label. Add a blank line.")
            example.label, example.chosen = (found[1], found[2], found[3]), len(example.actions)
        if multiline and not label.startswith("shared"):
            example.actions.append(" ".join(features.split()))
        else:
            example.shared = features


def _features(source: str, line: int, text: str) -> dict[str, float]:
    features: dict[str, float] = {}
    for section in text.split("|"):
        namespace, _, words = section.partition(" ")
        space, _, scale = namespace.partition(":")
        for word in words.split():
            name, _, value = word.partition(":")
            try:
                number = float(value or 1) * float(scale or 1)
            except ValueError:
                raise InputError(
                    f"{source}, line {line}: {quote_value(word)} has no number after its colon."
                ) from None
            key = plain_name(f"{space} {name}")
            features[key] = features.get(key, 0) + number
    return features
