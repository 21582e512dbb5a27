"""Django middleware that leaves people what annotating needs, and nothing else.

The free Label Studio has no roles. A server that lapdata did not start has no guard, so no check
of a result may rely on this one.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db.models.signals import post_save
from django.http import JsonResponse
from organizations.models import OrganizationMember
from tasks.models import Annotation
from users.models import User

_WRITABLE = re.compile(
    r"/(user/(login|signup)"
    r"|api/token/refresh"
    r"|api/lapdata/assist"
    r"|api/tasks/\d+/(annotations|drafts|annotations/\d+/drafts)"
    r"|api/annotations/\d+"
    r"|api/drafts/\d+"
    r"|api/dm/views(/.*)?"
    r"|api/current-user/(hotkeys|product-tour))/?"
)
# An organisation's record holds the invitation's token too.
_UNREADABLE = re.compile(r"/api/(invite|organizations/\d+/?$|webhooks|projects/\d+/export)")
_ANNOTATION = re.compile(r"/api/annotations/(\d+)/?")
_PASSWORD_PATH = "/api/lapdata/password/"
# Label Studio's pages load trackers and scripts from other sites.
_THIS_SITE_ONLY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
)


class Guard:
    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response = get_response
        post_save.connect(_lock_out, sender=OrganizationMember)

    def __call__(self, request: Any) -> Any:
        path = request.path_info
        if path.startswith("/heidi-tips"):
            return _refusal("This server does not fetch tips from the internet.", 404)
        if path.startswith("/data/local-files") and _leaves_media(request.GET.get("d", "")):
            return _refusal("There is no such frame.", 404)
        if not (request.user.is_superuser or _open_to_people(request)):
            return _refusal("lapdata manages this. Ask the person who runs it.", 403)
        if request.method == "DELETE" and _is_answer(path):
            return _refusal("An answer cannot be deleted. Change it, and press Update.", 403)
        if path == _PASSWORD_PATH and request.method == "POST":
            return _set_password(**json.loads(request.body))
        response = self._get_response(request)
        response.setdefault("Content-Security-Policy", _THIS_SITE_ONLY)
        return response


def _open_to_people(request: Any) -> bool:
    path = request.path_info
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return not _UNREADABLE.match(path)
    # Label Studio's API has no CSRF check, and other hosts of a hospital count as the same site.
    if request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none"):
        return False
    if path.rstrip("/") == "/api/dm/actions":
        return bool(request.GET.get("id") == "next_task")
    return bool(_WRITABLE.fullmatch(path))


def _is_answer(path: str) -> bool:
    """Deleting an approval would not take it back. "Cancel skip" deletes a skip."""
    named = _ANNOTATION.fullmatch(path)
    return bool(named and Annotation.objects.filter(pk=named[1], was_cancelled=False).exists())


def _leaves_media(name: str) -> bool:
    """Label Studio itself follows symbolic links out of its media folder."""
    media = Path(settings.LOCAL_FILES_DOCUMENT_ROOT)
    return "\0" in name or not (media / name.lstrip("/")).resolve().is_relative_to(media)


def _set_password(email: str, password: str) -> Any:
    """Label Studio has no call for this. Changing a password also ends the person's sessions."""
    user = User.objects.get(email=email)
    user.set_password(password)
    user.save(update_fields=["password"])
    return JsonResponse({})


def _lock_out(instance: Any, **_: Any) -> None:
    """Label Studio would let a removed member log in."""
    if instance.deleted_at:
        User.objects.filter(pk=instance.user_id).update(is_active=False)


def _refusal(detail: str, status: int) -> Any:
    return JsonResponse({"detail": detail}, status=status)
