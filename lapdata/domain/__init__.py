"""Plain types, the review state machine and errors."""
