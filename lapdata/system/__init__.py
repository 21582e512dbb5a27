"""Durable files, parallel work and bundled data."""
