"""Pure functions that put patients on the sides of a split."""
