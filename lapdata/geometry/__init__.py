"""Pure functions over shapes and masks."""
