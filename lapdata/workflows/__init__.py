"""The public API. Workflows own the transactions."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING


def on_first_use(package: str, name: str) -> ModuleType:
    """A package's `__getattr__`, by which `workspace.py` loads only the modules that it calls."""
    if find_spec(f"{package}.{name}") is None:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return import_module(f"{package}.{name}")


if not TYPE_CHECKING:
    __getattr__ = partial(on_first_use, __name__)
