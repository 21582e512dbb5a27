"""Django middleware for `/queue`: one address that leads everybody to their own frames."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.http import HttpResponse, HttpResponseRedirect
from tasks.models import Task

_EDITOR = re.compile(r"/projects/\d+/data/?")
_SCRIPT = b"".join(
    b"<script>%s</script>" % Path(__file__).with_name(name).read_bytes()
    for name in ("saving.js", "editor.js")
)
_NOTHING_WAITS = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta http-equiv="refresh" content="3">
<title>No frame is waiting</title>
<body style="font: 18px sans-serif; text-align: center; margin-top: 25vh">
<h1>No frame is waiting for you</h1>
<p>The next one will appear here by itself. <a href="/logout">Log out</a></p>
"""


class Doorway:
    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response = get_response

    def __call__(self, request: Any) -> Any:
        if request.path_info.rstrip("/") in ("", "/queue"):
            return _own_queue(request.user)
        response = self._get_response(request)
        if _EDITOR.fullmatch(request.path_info) and response.status_code == 200:
            response.content = response.content.replace(b"</head>", _SCRIPT + b"</head>", 1)
        return response


def _own_queue(user: Any) -> Any:
    if not user.is_authenticated:
        return HttpResponseRedirect("/user/login/?next=/queue")
    theirs = Task.objects.filter(project__description__startswith=f"The queue of {user.email} ")
    waiting = theirs.filter(is_labeled=False).exclude(annotations__completed_by=user)
    project = waiting.values_list("project_id", flat=True).first()
    if project is None:
        return HttpResponse(_NOTHING_WAITS)
    return HttpResponseRedirect(f"/projects/{project}/data?labeling=1")
