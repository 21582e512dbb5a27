"""Every Python process of the nodes notes what it must not do, and each run that it loads."""

import os
import sys

_LOCAL = (None, "", "127.0.0.1", "::1", "localhost")


def _note(name, line):
    with open(os.path.join(os.environ["HOME"], name), "a") as notes:  # noqa: PTH118, PTH123
        notes.write(f"{line}\n")


def _audit(event, arguments):
    if event == "open" and str(arguments[0]).endswith("run.json"):
        _note("loads", os.getpid())
    elif (
        event == "sqlite3.connect"
        or (event == "socket.getaddrinfo" and arguments[0] not in _LOCAL)
        or (
            event in ("socket.connect", "socket.sendto")
            and isinstance(arguments[1], tuple)
            and arguments[1][0] not in _LOCAL
        )
    ):
        _note("forbidden", f"{sys.argv[0]}: {event} {arguments}")
        raise PermissionError(event)


sys.addaudithook(_audit)
