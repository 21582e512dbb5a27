"""Why shapes are carried no further."""

from enum import StrEnum


class Stop(StrEnum):
    SCENE = "scene change"
    CONFIDENCE = "falling confidence"
    GAP = "gap in time"
    SEGMENT = "end of a segment"
    HELD = "held frame"
    REACH = "time limit"
