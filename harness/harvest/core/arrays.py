"""The name of the array type that nearly every module uses."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
