"""Videos, stills and annotations coming in, and whose they are."""

from functools import partial
from typing import TYPE_CHECKING

from lapdata.workflows import on_first_use

if not TYPE_CHECKING:
    __getattr__ = partial(on_first_use, __name__)
