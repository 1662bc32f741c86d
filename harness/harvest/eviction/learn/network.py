"""A small network that predicts hazards.

A hazard is the chance that a key is read in one span of idle time, given that it was not read
before. The network has one hidden layer, and an output for each span.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from harvest.core.arrays import Floats
from harvest.eviction.policy.format import REUSE_INPUTS

BATCH = 256
LEARNING_RATE = 0.02
WEIGHT_DECAY = 3e-4
DROPOUT = 0.15
# The weight of the latest gradient in Adam's two moving averages, and what keeps it finite.
MEAN_WEIGHT = 0.1
SQUARE_WEIGHT = 0.01
EPSILON = 1e-6
# The prior of a unit's output weights: their spread, and the correlation of neighbouring spans.
OUTPUT_SPREAD = 0.6
SMOOTHNESS = 0.9
# A span starts from its own rate of reads, as if it had had these few more examples.
PRIOR_READS = 0.5
PRIOR_WAITS = 50
# An input that hardly varies is not scaled up without bound.
LEAST_SCALE = 0.05
# These inputs describe the moment and not the key, so a trace has few independent examples of
# them. They are swapped for another example's this often, lest the network learn it by heart.
CONTEXT = slice(REUSE_INPUTS.index("latest_gaps"), None)
CONTEXT_SWAPS = 0.2


@dataclass(frozen=True)
class Examples:
    """Each row is a request, with its `inputs` and a column for each span of idle time.

    `waited` is the share of the span that the key was seen to wait, and `read` whether it was read.
    """

    inputs: np.ndarray
    waited: np.ndarray
    read: np.ndarray


class Parameters(NamedTuple):
    """These are a network's weights, or their gradients, in 32-bit floats."""

    hidden_weights: np.ndarray
    hidden_biases: np.ndarray
    output_weights: np.ndarray
    output_biases: np.ndarray


class Network:
    """A network, which Adam fits to the likelihood of the examples' waits."""

    def __init__(self, examples: Examples, units: int, random: np.random.Generator) -> None:
        self.examples = examples
        self._random = random
        inputs = examples.inputs
        self.centre = inputs.mean(axis=0, dtype=float).astype(np.float32)
        self.scale = inputs.std(axis=0, dtype=float).astype(np.float32) + np.float32(LEAST_SCALE)

        # Output weights pass through this matrix, so that independent ones come out correlated.
        spans = np.arange(examples.read.shape[1])
        correlations = SMOOTHNESS ** abs(spans[:, None] - spans)
        self._smoothing = (OUTPUT_SPREAD * np.linalg.cholesky(correlations).T).astype(np.float32)

        width = inputs.shape[1]
        reads = examples.read.sum(axis=0) + PRIOR_READS
        base_rate = reads / (examples.waited.sum(axis=0) + PRIOR_WAITS)
        self.parameters = Parameters(
            hidden_weights=(random.normal(size=(width, units)) / np.sqrt(width)).astype(np.float32),
            hidden_biases=np.zeros(units, np.float32),
            output_weights=np.zeros((units, len(spans)), np.float32),
            output_biases=np.log(base_rate / (1 - base_rate)).astype(np.float32),
        )

    def fit(self, steps: int) -> None:
        """Take steps of Adam, with a learning rate that falls to nothing."""
        means = [np.zeros_like(part) for part in self.parameters]
        squares = [np.zeros_like(part) for part in self.parameters]
        for step in range(1, steps + 1):
            # The averages start from zero, and would be too small at first.
            mean_correction = 1 - (1 - MEAN_WEIGHT) ** step
            square_correction = 1 - (1 - SQUARE_WEIGHT) ** step
            rate = LEARNING_RATE * (1 - step / steps) * square_correction**0.5 / mean_correction
            parts = zip(self.parameters, self._gradients(), means, squares, strict=True)
            for weight, gradient, mean, square in parts:
                mean += MEAN_WEIGHT * (gradient - mean)
                square += SQUARE_WEIGHT * (gradient**2 - square)
                weight -= rate * mean / (np.sqrt(square) + EPSILON)

    def units(self, inputs: np.ndarray) -> np.ndarray:
        """Return the hidden layer's values."""
        sums = self._standardised(inputs) @ self.parameters.hidden_weights
        return np.asarray(np.maximum(sums + self.parameters.hidden_biases, 0))

    def hazards(self, inputs: np.ndarray) -> Floats:
        """Return each row's hazard in each span."""
        sums = self.units(inputs) @ self.parameters.output_weights @ self._smoothing
        return np.asarray(expit(sums + self.parameters.output_biases))

    def _standardised(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray((inputs - self.centre) / self.scale)

    def _gradients(self) -> Parameters:
        """Return the gradients of the loss on one random batch."""
        examples = self.examples
        current = self.parameters
        rows = self._random.integers(len(examples.inputs), size=BATCH)
        inputs = examples.inputs[rows]
        swapped = int(CONTEXT_SWAPS * BATCH)
        inputs[:swapped, CONTEXT] = inputs[-swapped:, CONTEXT]

        units = self.units(inputs)
        is_kept = self._random.random(units.shape, np.float32) > DROPOUT
        dropout_scale = is_kept / np.float32(1 - DROPOUT)
        units *= dropout_scale
        output_weights = current.output_weights @ self._smoothing
        hazards = expit(units @ output_weights + current.output_biases)

        output_errors = (hazards * examples.waited[rows] - examples.read[rows]) / BATCH
        rectifier_slope = units > 0
        hidden_errors = output_errors @ output_weights.T * dropout_scale * rectifier_slope
        hidden_gradient = self._standardised(inputs).T @ hidden_errors
        output_gradient = units.T @ output_errors @ self._smoothing.T
        return Parameters(
            hidden_weights=hidden_gradient + WEIGHT_DECAY * current.hidden_weights,
            hidden_biases=hidden_errors.sum(axis=0),
            output_weights=output_gradient + WEIGHT_DECAY * current.output_weights,
            output_biases=output_errors.sum(axis=0),
        )
