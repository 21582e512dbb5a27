"""Decoding and sampling of video."""
