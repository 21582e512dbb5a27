"""A page on this machine that shows the newest picture of a stream."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from simplejpeg import encode_jpeg

from lapdata.domain.arrays import Picture
from lapdata.formats.overlay import NOTICE

_STALE_SECONDS = 3
_JPEG_QUALITY = 85

# The page asks for one picture at a time, so that a slow browser skips frames and never lags.
_PAGE = f"""<!doctype html>
<meta charset="utf-8"><title>lapdata live</title><link rel="icon" href="data:,">
<style>
body {{ margin: 0; height: 100vh; display: flex; flex-direction: column;
  background: #111; color: #eee; font: 16px sans-serif }}
p {{ margin: .6em 1em }} canvas {{ flex: 1; min-height: 0; width: 100%; object-fit: contain }}
</style>
<p><b>{NOTICE}</b> <span id="state">Waiting for a picture.</span></p><canvas></canvas>
<script type="module">
const canvas = document.querySelector("canvas"), state = document.querySelector("#state");
const blank = text => {{ canvas.width = 0; state.textContent = text }};
try {{
  for (let shown = "";;) {{
    const answer = await fetch("after/" + shown, {{ cache: "no-store" }});
    if (answer.status != 200) {{ blank("No signal."); continue }}
    const picture = await createImageBitmap(await answer.blob());
    [canvas.width, canvas.height] = [picture.width, picture.height];
    canvas.getContext("2d").drawImage(picture, 0, 0);
    picture.close();
    shown = answer.headers.get("Picture");
    state.textContent = answer.headers.get("Caption");
  }}
}} catch {{ blank("The stream has ended.") }}
</script>
""".encode()


class LivePage:
    """Its `url` holds a secret, which keeps out other users of the machine and other sites."""

    def __init__(self) -> None:
        self.url = ""
        self._changed = threading.Condition()
        self._latest: tuple[str, Picture, str] | None = None

    def show(self, number: int, picture: Picture, caption: str) -> None:
        with self._changed:
            self._latest = str(number), picture, caption
            self._changed.notify_all()

    def after(self, shown: str) -> tuple[str, Picture, str] | None:
        """The newest picture if it is not that one, or None if no other comes soon."""
        with self._changed:
            return self._changed.wait_for(
                lambda: self._latest if self._latest and self._latest[0] != shown else None,
                _STALE_SECONDS,
            )


@contextmanager
def live_page() -> Iterator[LivePage]:
    page, root = LivePage(), f"/{secrets.token_urlsafe(16)}/"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            with suppress(ConnectionError):  # A tab was closed.
                if self.path == root:
                    self._send(_PAGE, {"Content-Type": "text/html"})
                elif not self.path.startswith(prefix := root + "after/"):
                    self.send_error(HTTPStatus.NOT_FOUND)
                elif latest := page.after(self.path.removeprefix(prefix)):
                    number, picture, caption = latest
                    jpeg = encode_jpeg(picture, _JPEG_QUALITY, colorsubsampling="420")
                    headers = {"Content-Type": "image/jpeg", "Picture": number, "Caption": caption}
                    self._send(jpeg, headers)
                else:
                    self._send(b"", {})

        def _send(self, content: bytes, headers: dict[str, str]) -> None:
            self.send_response(HTTPStatus.OK if content else HTTPStatus.NO_CONTENT)
            for name, value in (headers | {"Cache-Control": "no-store"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, format: str, *args: object) -> None:
            """A line for each picture would bury the command's own output."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        page.url = f"http://127.0.0.1:{server.server_port}{root}"
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield page
        finally:
            server.shutdown()
