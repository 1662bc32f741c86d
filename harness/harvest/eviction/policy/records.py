"""Compiled code keeps its state in numpy records, which it reads as C reads a struct."""

from typing import Any

import numpy as np

# Compiled code names a field as `record.field`, and Python as `record["field"]`.
Record = Any


def new_record(layout: np.dtype) -> Record:
    """Return one record, filled with zeros."""
    return np.zeros(1, layout)[0]
