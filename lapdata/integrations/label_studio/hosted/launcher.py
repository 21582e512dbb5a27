"""Start Label Studio behind uvicorn. Label Studio's own command has no TLS.

Reads one line of JSON from stdin, answers with one line on stdout, and exits when stdin closes,
which the system does even if lapdata is killed.
"""

import asyncio
import json
import os
import socket
import sys
import threading
from importlib.resources import files
from pathlib import Path
from typing import Any

import uvicorn
from a2wsgi import WSGIMiddleware

SERVICE_EMAIL = "service@server.lapdata.invalid"
_THREADS = 12
_GRACE_S = 5


def main() -> None:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.umask(0o077)
    sys.path += [str(files("label_studio")), str(Path(__file__).parent)]
    listeners = json.loads(sys.stdin.readline())
    servers: list[uvicorn.Server] = []
    threading.Thread(target=_stop_with_parent, args=(servers,), daemon=True).start()

    sockets = []
    for listener in listeners:
        host, port = listener["host"], listener["port"]
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            sockets.append(socket.create_server((host, port), family=family))
        except OSError as error:
            answer.write(json.dumps({"errno": error.errno, "host": host, "port": port}) + "\n")
            answer.flush()
            os._exit(1)

    application = _load(serving=bool(listeners))
    if not listeners:
        os._exit(0)
    for listener in listeners:
        config = uvicorn.Config(
            application,
            ssl_certfile=listener.get("certificate"),
            ssl_keyfile=listener.get("key"),
            lifespan="off",
            log_config=None,
            access_log=False,  # an invitation's address holds its token
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
        )
        config.load()
        servers.append(uvicorn.Server(config))
    ports = [bound.getsockname()[1] for bound in sockets]
    answer.write(json.dumps({"ports": ports, "token": _service_token()}) + "\n")
    answer.flush()
    asyncio.run(_serve(servers, sockets))
    os._exit(0)


async def _serve(servers: list[uvicorn.Server], sockets: list[socket.socket]) -> None:
    pairs = zip(servers, sockets, strict=True)
    await asyncio.gather(*(server.serve([bound]) for server, bound in pairs))


def _stop_with_parent(servers: list[uvicorn.Server]) -> None:
    os.read(0, 1)
    for server in servers:
        server.should_exit = True
    # A submit that is under way may finish. The main thread exits as soon as there is none.
    threading.Event().wait(_GRACE_S if servers else 0)
    os._exit(1)


def _load(*, serving: bool) -> Any:
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from label_studio.server import _apply_database_migrations

    if serving:
        settings.MIDDLEWARE += ["guard.Guard", "doorway.Doorway", "assistance.Assistance"]
        # Readers never wait for an import, and writers queue instead of failing.
        settings.DATABASES["default"]["OPTIONS"] = {
            "init_command": "PRAGMA journal_mode=WAL",
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
        }
    application = get_wsgi_application()
    _apply_database_migrations()
    return WSGIMiddleware(application, workers=_THREADS)


def _service_token() -> str:
    """A new personal token of the owner, who has no password and so cannot log in."""
    from django.db import connections, transaction
    from django.urls import get_resolver
    from jwt_auth.models import LSAPIToken
    from organizations.models import Organization
    from users.models import User

    with transaction.atomic():
        owner = User.objects.filter(email=SERVICE_EMAIL).first()
        if owner is None:
            owner = User.objects.create_user(SERVICE_EMAIL, None, is_superuser=True)
            owner.active_organization = Organization.create_organization(owner, "lapdata")
            owner.save()
        token: str = LSAPIToken.for_user(owner).get_full_jwt()
    connections.close_all()
    get_resolver().check()  # imports every view now, not during somebody's first request
    return token


if __name__ == "__main__":
    main()
