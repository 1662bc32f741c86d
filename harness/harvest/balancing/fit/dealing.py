"""Deals logged work out to other requests of the same class."""

import numpy as np


def deal(wanted: np.ndarray, kind: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each `wanted` class, draw a place in `kind` of that class, or any place if it has none.

    No place is drawn again until all of its class have been, so the total work stays what it was.
    """
    counts = np.bincount(kind, minlength=int(wanted.max()) + 1)
    first_of_class = np.where(counts > 0, np.cumsum(counts) - counts, 0)
    choices = np.where(counts > 0, counts, len(kind))

    turn = np.empty(len(wanted), np.int64)
    turn[_shuffled_within_classes(wanted, random)] = np.arange(len(wanted))
    places = _shuffled_within_classes(kind, random)
    return np.asarray(places[first_of_class[wanted] + turn % choices[wanted]])


def _shuffled_within_classes(kind: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.asarray((kind + random.random(len(kind))).argsort())
