"""Turn laparoscopic video into a reviewed, leak-free segmentation dataset."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lapdata.domain.errors import LapdataError

if TYPE_CHECKING:
    from lapdata.workflows.convert import convert
    from lapdata.workflows.dataset import Dataset
    from lapdata.workflows.demo import demo
    from lapdata.workflows.fetch import fetch
    from lapdata.workflows.leaks import leaks
    from lapdata.workflows.score import score
    from lapdata.workflows.workspace import Workspace

__all__ = ["Dataset", "LapdataError", "Workspace", "convert", "demo", "fetch", "leaks", "score"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `--help` and worker processes start quickly.
    if name in __all__:
        return getattr(import_module(f"lapdata.workflows.{name.lower()}"), name)
    raise AttributeError(f"module 'lapdata' has no attribute {name!r}")
