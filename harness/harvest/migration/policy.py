"""This is the format of a file of load indices: a small neural network for each site."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from harvest.core.policy_file import Part, PolicyFile

Positive = Annotated[float, Field(gt=0)]
# Each filter gives a level, a linear trend and an exponential trend.
INPUTS_PER_SPAN = 3


class Network(Part):
    """A network turns one site's inputs, of which the first is 1, into its index.

    A row of `hidden` weighs the inputs, and goes through tanh. `output` weighs the inputs and then
    the hidden units.
    """

    hidden: tuple[tuple[float, ...], ...] = Field(min_length=1)
    output: tuple[float, ...]

    def takes(self, inputs: int) -> bool:
        """Say whether the network has weights for just this many inputs."""
        hidden_fits = all(len(row) == inputs for row in self.hidden)
        return hidden_fits and len(self.output) == inputs + len(self.hidden)


class LoadIndices(PolicyFile):
    """These are all sites' networks, with what their inputs are made from.

    `resources` has each utilisation's usual value, and `spans` the filters' time constants.
    """

    system: Literal["load_indices"] = "load_indices"
    resources: dict[str, Positive] = Field(min_length=1)
    spans: tuple[Positive, ...]
    sites: dict[str, Network]

    @model_validator(mode="after")
    def _has_a_weight_for_every_input(self) -> Self:
        inputs = 1 + len(self.resources) * (1 + INPUTS_PER_SPAN * len(self.spans))
        for name, network in self.sites.items():
            if not network.takes(inputs):
                raise ValueError(f"the weights of {name} do not match the resources and spans")
        return self
