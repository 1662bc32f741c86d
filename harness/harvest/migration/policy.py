"""Load indices: for each site, a small network over the trends of its utilisations."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from harvest.core.policy_file import Part, PolicyFile

Positive = Annotated[float, Field(gt=0)]


class Network(Part):
    """A row of `hidden` weighs 1 and the inputs, and goes through tanh. `output` weighs 1, the
    inputs and the hidden units."""

    hidden: tuple[tuple[float, ...], ...] = Field(min_length=1)
    output: tuple[float, ...]


class LoadIndices(PolicyFile):
    """`resources` has each one's usual value, and `spans` the filters' time constants."""

    system: Literal["load_indices"] = "load_indices"
    resources: dict[str, Positive] = Field(min_length=1)
    spans: tuple[Positive, ...]
    sites: dict[str, Network]

    @model_validator(mode="after")
    def _has_a_weight_for_every_input(self) -> Self:
        width = 1 + len(self.resources) * (1 + 3 * len(self.spans))
        for name, network in self.sites.items():
            if {*map(len, network.hidden), len(network.output) - len(network.hidden)} != {width}:
                raise ValueError(f"the weights of {name} do not match the resources and spans")
        return self
