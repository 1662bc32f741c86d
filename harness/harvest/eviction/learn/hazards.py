"""A small network for the chance that a key is read in each span of idle time, if not before."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from harvest.core.arrays import Floats
from harvest.eviction.policy.format import REUSE_INPUTS

BATCH, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 256, 0.02, 3e-4, 0.15
# The prior correlation between a unit's weights for neighbouring spans.
SMOOTHNESS = 0.9
# These inputs describe the moment and not the key, so a trace has few independent examples of
# them. They are swapped for another example's this often, lest the network learn it by heart.
CONTEXT, CONTEXT_SWAPS = slice(REUSE_INPUTS.index("latest_gaps"), None), 0.2


@dataclass(frozen=True)
class Examples:
    """For each span of idle time: the share that the key was seen to wait, and if it was read."""

    inputs: np.ndarray
    waited: np.ndarray
    read: np.ndarray


class Network:
    """One hidden layer, fitted by Adam to the likelihood of the waits."""

    def __init__(self, examples: Examples, units: int, random: np.random.Generator) -> None:
        self.examples, self.random = examples, random
        inputs, spans = examples.inputs, np.arange(examples.read.shape[1])
        self.centre = inputs.mean(axis=0, dtype=float).astype(np.float32)
        self.scale = inputs.std(axis=0, dtype=float).astype(np.float32) + np.float32(0.05)
        prior = SMOOTHNESS ** abs(spans[:, None] - spans)
        self.smooth = (0.6 * np.linalg.cholesky(prior).T).astype(np.float32)
        base = (examples.read.sum(axis=0) + 0.5) / (examples.waited.sum(axis=0) + 50)
        start = [
            random.normal(size=(inputs.shape[1], units)) / np.sqrt(inputs.shape[1]),
            np.zeros(units),
            np.zeros((units, len(spans))),
            np.log(base / (1 - base)),
        ]
        self.weights = [part.astype(np.float32) for part in start]

    def fit(self, steps: int) -> None:
        means = [np.zeros_like(part) for part in self.weights]
        squares = [np.zeros_like(part) for part in self.weights]
        for step in range(1, steps + 1):
            rate = LEARNING_RATE * (1 - step / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            parts = zip(self.weights, self._gradients(), means, squares, strict=True)
            for weight, gradient, mean, square in parts:
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient**2 - square)
                weight -= rate * mean / (np.sqrt(square) + 1e-6)

    def units(self, inputs: np.ndarray) -> np.ndarray:
        standard = (inputs - self.centre) / self.scale
        return np.asarray(np.maximum(standard @ self.weights[0] + self.weights[1], 0))

    def hazards(self, inputs: np.ndarray) -> Floats:
        return np.asarray(
            expit(self.units(inputs) @ self.weights[2] @ self.smooth + self.weights[3])
        )

    def _gradients(self) -> list[np.ndarray]:
        examples, random = self.examples, self.random
        first, _, second, offsets = self.weights
        rows = random.integers(len(examples.inputs), size=BATCH)
        inputs, swapped = examples.inputs[rows], int(CONTEXT_SWAPS * BATCH)
        inputs[:swapped, CONTEXT] = inputs[-swapped:, CONTEXT]
        units = self.units(inputs)
        kept = (random.random(units.shape, np.float32) > DROPOUT) / np.float32(1 - DROPOUT)
        units *= kept
        outputs = second @ self.smooth
        chance = expit(units @ outputs + offsets)
        errors = (chance * examples.waited[rows] - examples.read[rows]) / BATCH
        blame = errors @ outputs.T * kept * (units > 0)
        return [
            ((inputs - self.centre) / self.scale).T @ blame + WEIGHT_DECAY * first,
            blame.sum(axis=0),
            units.T @ errors @ self.smooth.T + WEIGHT_DECAY * second,
            errors.sum(axis=0),
        ]
