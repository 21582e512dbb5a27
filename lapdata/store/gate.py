"""The privacy gate: the one test that a frame passes before a person or an export gets it."""

from sqlalchemy import false, true

from lapdata.store.tables import frames

PASSES_GATE = frames.c.held == false()
"""Every query whose frames reach a person, a model or an export has this condition."""

HELD_FLAG = "out_of_body"

IN_SEGMENT = frames.c.in_segment == true()
"""Frames outside their video's segments are kept, but are not selected or handed out unasked."""
