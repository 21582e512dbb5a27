"""Networks, losses, training and inference: the only torch imports."""
