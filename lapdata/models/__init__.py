"""Networks, losses, training and inference: the only torch imports."""

import os

# Read when torch loads. By default its threads spin for each other for milliseconds, and beside
# another busy program that makes training many times slower.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
