"""Names for the arrays that pass between layers."""

import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]
"""(height, width, 3), RGB."""

Mask = NDArray[np.uint8]
"""(height, width), class ids; 255 is ignore."""
