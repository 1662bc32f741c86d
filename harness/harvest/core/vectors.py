"""A test vector, to which the Python, Lua and C interpreters of a policy are all held."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Vector:
    """`events` is an interpreter's input; it must print each choice and its propensity."""

    events: list[str]
    choices: list[tuple[str, float]]

    def disagreements(self, output: str) -> int:
        printed = [line.rsplit(" ", 1) for line in output.splitlines()]
        agreed = sum(
            got == choice and abs(float(chance) - propensity) < 1e-9
            for (got, chance), (choice, propensity) in zip(printed, self.choices, strict=False)
        )
        return max(len(printed), len(self.choices)) - agreed
