"""Names for the kinds of array in use."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Index = Rows | Mask | slice
Texts = NDArray[np.object_]
