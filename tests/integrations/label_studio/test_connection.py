import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lapdata.domain.errors import UsageError
from lapdata.integrations.label_studio.connection import Connection, LabelStudioError
from tests.integrations.label_studio.servers import free_port
from tests.waiting import PATIENCE_S, wait_until


def jwt(**claims):
    parts = ({"alg": "HS256"}, {"exp": time.time() + 600} | claims, "signature")
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return ".".join(part.decode().rstrip("=") for part in encoded)


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn. None is no answer at all."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, self.headers["Authorization"]))
        if (answer := self.server.answers.pop(0)) is None:
            self.rfile.read()
            return
        status, body = answer
        self.send_response(status)
        self.send_header(
            "Content-Type", "text/html" if isinstance(body, str) else "application/json"
        )
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST  # noqa: N815


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "url",
    ["http://192.0.2.1", "http://127.0.0.1.example.invalid", "localhost:8080", "https://", ""],
)
def test_a_token_never_goes_over_plain_http_or_to_no_address(url):
    with pytest.raises(UsageError, match="https://"):
        Connection(url, "token")


@pytest.mark.parametrize(
    ("url", "token"), [("https://a:secret@example.invalid", "t"), ("http://[::1]", "secret\nx")]
)
def test_a_misplaced_secret_is_not_quoted(url, token):
    with pytest.raises(UsageError) as caught:
        Connection(url, token)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("answer", "status", "cause"),
    [
        (None, None, "did not answer POST /api/projects/1/import in time"),
        ((503, "<html>"), 503, "answered 503"),
        ((400, {"validation_errors": {"a": "bad label"}}), 400, "bad label"),
        ((401, {"detail": "Invalid token."}), 401, "does not accept the token"),
        ((200, "<html>"), None, "a web page"),
        ((302, {}), None, "a web page"),
    ],
)
def test_a_failed_sdk_call_is_one_error_and_is_not_repeated(mock, answer, status, cause):
    mock.answers = [answer]
    with (
        Connection(mock.url, "secret", timeout_s=PATIENCE_S if answer else 0.5) as connection,
        pytest.raises(LabelStudioError, match=cause) as caught,
    ):
        connection.sdk.projects.import_tasks(1, request=[])
    assert caught.value.status == status
    wait_until(lambda: mock.seen)
    assert mock.seen == [("/api/projects/1/import", "Token secret")]
    assert "secret" not in f"{caught.value} {connection!r}"


def test_a_server_that_is_down_is_the_same_error():
    with pytest.raises(LabelStudioError, match="cannot be reached"):
        Connection(f"http://127.0.0.1:{free_port()}", "token").get("/api/users")


def test_an_expired_personal_token_is_the_same_error(mock):
    with pytest.raises(LabelStudioError, match="has expired"):
        Connection(mock.url, jwt(token_type="refresh", exp=1)).get("/api/users")


def test_a_refused_access_token_is_renewed_once(mock, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    stale, fresh = jwt(n=1), jwt(n=2)
    mock.answers = [(200, {"access": stale}), (401, {}), (200, {"access": fresh}), (200, [7])]
    with Connection(f"{mock.url}/studio/", jwt(token_type="refresh")) as connection:
        assert connection.get("/data/local-files/?d=a%20b").json() == [7]
    assert mock.seen[-1] == ("/studio/data/local-files/?d=a%20b", f"Bearer {fresh}")
