"""Test vectors hold the Python, Lua and C interpreters of a policy to the same choices."""

from dataclasses import dataclass

PROPENSITY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Vector:
    """A vector is an interpreter's input, with each choice and propensity that it must print."""

    events: list[str]
    choices: list[tuple[str, float]]

    def disagreements(self, output: str) -> int:
        """Count the lines of an interpreter's output that are wrong, missing or extra."""
        lines = output.splitlines()
        wrong = 0
        for line, (choice, propensity) in zip(lines, self.choices, strict=False):
            printed_choice, printed_propensity = line.rsplit(" ", 1)
            is_close = abs(float(printed_propensity) - propensity) < PROPENSITY_TOLERANCE
            if printed_choice != choice or not is_close:
                wrong += 1
        return wrong + abs(len(lines) - len(self.choices))
