"""Pure functions that score predicted masks against true ones."""
