"""What the App may not be asked, inside `host`. It has no login of its own."""

from collections.abc import Callable
from typing import Any

from fiftyone.server.app import app
from fiftyone.server.routes.media import Media
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from lapdata.integrations.fiftyone.database import LOOPBACK


def guarded_app(shows: Callable[[str], bool]) -> Any:
    """FiftyOne's App, which serves only the files that the dataset `shows` and lists no folder."""

    class ShownMedia(Media):  # type: ignore[misc]
        async def get(self, request: Request) -> Any:
            if not shows(request.query_params.get("filepath", "")):
                return PlainTextResponse("Not found", 404)
            return await super().get(request)

    app.routes.insert(0, Route("/media", ShownMedia))
    # A web page must not reach it under a name of its own.
    return TrustedHostMiddleware(BaseHTTPMiddleware(app, _no_listing), [LOOPBACK, "localhost"])


async def _no_listing(request: Request, answer: RequestResponseEndpoint) -> Response:
    if request.scope["path"].startswith("/operators/") and await request.body():
        operator = (await request.json()).get("operator_uri") or ""
        if "list_files" in operator:
            return PlainTextResponse("Forbidden", 403)
    return await answer(request)
