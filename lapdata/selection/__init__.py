"""Which frames are worth annotating: pure functions over arrays."""
