"""Turn laparoscopic video into a reviewed, leak-free segmentation dataset."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lapdata.domain.errors import LapdataError

if TYPE_CHECKING:
    from lapdata.workflows.demo import demo
    from lapdata.workflows.fetch import fetch
    from lapdata.workflows.intake.convert import convert
    from lapdata.workflows.learning.dataset import Dataset
    from lapdata.workflows.scoring.score import score
    from lapdata.workflows.splits.leaks import leaks
    from lapdata.workflows.workspace import Workspace

__all__ = ["Dataset", "LapdataError", "Workspace", "convert", "demo", "fetch", "leaks", "score"]
_MODULES = {
    "convert": "intake.convert",
    "Dataset": "learning.dataset",
    "demo": "demo",
    "fetch": "fetch",
    "leaks": "splits.leaks",
    "score": "scoring.score",
    "Workspace": "workspace",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` and worker processes start quickly.
    if name in _MODULES:
        return getattr(import_module(f"lapdata.workflows.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'lapdata' has no attribute {name!r}")
