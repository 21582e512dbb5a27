"""Signs that an annotation is wrong: pure functions over shapes and arrays."""
