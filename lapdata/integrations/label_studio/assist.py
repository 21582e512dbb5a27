"""The loopback service that Label Studio's process asks for outlines.

It is no ML backend: Label Studio hands each of those a token, and would need its block on local
addresses lifted. `hosted/assistance.py` passes the editor's clicks here instead.
"""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lapdata.domain.clicks import SIZES, Click
from lapdata.domain.errors import LapdataError
from lapdata.integrations.label_studio.network import LOOPBACK

MOST_CLICKS = 20
_LONGEST_REQUEST = 4096

_Percent = Annotated[float, Field(ge=0, le=100)]

Outlines = list[list[tuple[float, float]]]
"""Polygons, in percent of the picture's sides."""
Outline = Callable[[int, str, list[Click], int], Outlines]
"""Takes a user's id, a task's key, clicks and a size. They are shown a LapdataError's text."""


class _Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: str
    clicks: Annotated[list[tuple[_Percent, _Percent, bool]], Field(max_length=MOST_CLICKS)]
    size: Annotated[int, Field(ge=0)] = 0


@contextmanager
def answering(outline: Outline) -> Iterator[str]:
    """Serve until the block ends. Gives the address, whose path is the secret."""
    secret = f"/{secrets.token_urlsafe(32)}"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if not (length.isdecimal() and int(length) <= _LONGEST_REQUEST):
                return self._reply(400, detail="That is too long for a few clicks.")
            body = self.rfile.read(int(length))
            if not secrets.compare_digest(self.path.encode(), secret.encode()):
                return self._reply(403, detail="Only lapdata's own server may ask.")
            try:
                question = _Question.model_validate_json(body)
                clicks = [Click(*click) for click in question.clicks]
                user_id = int(self.headers["Lapdata-User"])
                outlines = outline(user_id, question.key, clicks, question.size % SIZES)
            except ValidationError:
                return self._reply(400, detail=f"Give up to {MOST_CLICKS} clicks on the picture.")
            except LapdataError as refusal:
                return self._reply(403, detail=str(refusal))
            return self._reply(200, outlines=outlines)

        def _reply(self, status: int, **content: object) -> None:
            with suppress(ConnectionError):  # The server has stopped meanwhile.
                self.send_response_only(status)  # Unlike send_response, it logs no address.
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}{secret}"
        finally:
            server.shutdown()
