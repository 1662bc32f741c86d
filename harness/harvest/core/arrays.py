"""This module names the array type that nearly every other module uses."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
