"""Where this process stands among those that torchrun has started."""

import os


def _told(name: str, alone: int) -> int:
    # Other launchers set RANK and WORLD_SIZE for jobs that have nothing to do with each other.
    return int(os.environ.get(name, alone)) if "TORCHELASTIC_RUN_ID" in os.environ else alone


def process_count() -> int:
    return _told("WORLD_SIZE", 1)


def rank() -> int:
    return _told("RANK", 0)


def processes_here() -> int:
    return _told("LOCAL_WORLD_SIZE", 1)


def rank_here() -> int:
    return _told("LOCAL_RANK", 0)
