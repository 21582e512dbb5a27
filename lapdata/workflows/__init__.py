"""The public API. Workflows own the transactions."""
