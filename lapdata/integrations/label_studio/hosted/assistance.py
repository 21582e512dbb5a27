"""Django middleware for click to segment. It is used only if lapdata names its service."""

import os
import re
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpResponse, JsonResponse

_PATH = "/api/lapdata/assist/"
_EDITOR = re.compile(r"/projects/\d+/data/?")
_SCRIPT = b"<script>%s</script>" % Path(__file__).with_name("assistance.js").read_bytes()
_PATIENCE_S = 120


class Assistance:
    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        if "LAPDATA_ASSISTANT" not in os.environ:
            raise MiddlewareNotUsed
        self._get_response = get_response
        self._service = urlsplit(os.environ["LAPDATA_ASSISTANT"])

    def __call__(self, request: Any) -> Any:
        if request.path_info == _PATH and request.method == "POST":
            return self._ask(request)
        response = self._get_response(request)
        if _EDITOR.fullmatch(request.path_info) and response.status_code == 200:
            response.content = response.content.replace(b"</head>", _SCRIPT + b"</head>", 1)
        return response

    def _ask(self, request: Any) -> Any:
        """Nothing but the body comes from the browser. The login says who is asking."""
        if not request.user.is_authenticated:
            return JsonResponse({"detail": "Log in again."}, status=401)
        asker = {"Lapdata-User": str(request.user.id)}
        try:
            with closing(HTTPConnection(self._service.netloc, timeout=_PATIENCE_S)) as service:
                service.request("POST", self._service.path, request.body, asker)
                reply = service.getresponse()
                return HttpResponse(reply.read(), "application/json", reply.status)
        except OSError, HTTPException:
            return JsonResponse({"detail": "The model did not answer. Try again."}, status=502)
