"""Review in the browser: the server, the sync, and people's logins."""

import os
import signal
import sys
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import (
    count,
    exit_on_problems,
    out,
    progress_bar,
    say,
    show_json,
    suggest,
    warn,
)
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace
from lapdata.cli.review import review_app
from lapdata.cli.team import team_app
from lapdata.domain.errors import UsageError, naming

if TYPE_CHECKING:
    from lapdata.workflows.serving.logins import PersonLogin
    from lapdata.workflows.serving.serve import News, Ready
    from lapdata.workflows.serving.sync import SyncResult
    from lapdata.workflows.workspace import Workspace

_TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"

UrlOption = Annotated[
    str | None,
    typer.Option(
        help="Use this existing Label Studio from now on. Its token comes from --token-file, "
        f"{_TOKEN_VARIABLE} or a prompt."
    ),
]
TokenFileOption = Annotated[Path | None, typer.Option(help="A file that holds the token.")]
OwnServerOption = Annotated[
    bool, typer.Option("--own-server", help="Forget --url, and use lapdata's own server again.")
]


@review_app.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help="Open it to the network on this name or address, over TLS.")
    ] = None,
    port: Annotated[int, typer.Option(help="The port to listen on.")] = 8080,
    certificate: Annotated[
        Path | None, typer.Option(help="A PEM certificate. Default: a generated one.")
    ] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's PEM key.")] = None,
    public_url: Annotated[
        str | None, typer.Option(help="The https address of a reverse proxy in front of it.")
    ] = None,
    assist: Annotated[
        bool, typer.Option("--assist", help="Let people click a structure to get its polygon.")
    ] = False,
    url: UrlOption = None,
    token_file: TokenFileOption = None,
    own_server: OwnServerOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Run Label Studio for the team, and keep its queues in sync until Ctrl+C.

    Without --host, only this machine can connect. The first start installs it (900 MB).

    Examples: `lapdata review serve`, `lapdata review serve --host review.hospital.example`
    """
    from lapdata.integrations.label_studio.network import Network

    network = Network(host, port, certificate, key, public_url)
    if url and network != Network():
        raise UsageError("--url uses a server that already runs; give no host, port or certificate")
    if url and assist:
        raise UsageError("--assist needs lapdata's own server, so it cannot go with --url")
    opened = _open(workspace, url, token_file, own_server)
    with ExitStack() as stack:
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        for number, handler in before.items():
            stack.callback(signal.signal, number, handler)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        starting = stack.enter_context(ExitStack())
        progress = starting.enter_context(progress_bar())
        reporter = _Reporter(opened, starting)
        opened.serve(reporter.stop, reporter, network, assist=assist, progress=progress)
    say("Stopped, after a last sync.")
    suggest("lapdata status")


@review_app.command()
def sync(
    url: UrlOption = None,
    token_file: TokenFileOption = None,
    own_server: OwnServerOption = False,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Take results from Label Studio and send new frames, once. Suits cron.

    Example: `lapdata review sync --url https://labels.hospital.example --token-file token.txt`
    """
    opened = _open(workspace, url, token_file, own_server)
    with progress_bar() as progress:
        result = opened.sync(progress=progress)
    if json:
        show_json(result)
    else:
        for line in _describe(result) or ["Nothing new."]:
            say(line)
        step = "review aside" if result.aside else "team logins" if result.joined else "status"
        suggest(f"lapdata {step}")
    exit_on_problems(result.problems)


@team_app.command()
def logins(
    name: Annotated[str | None, typer.Argument(help="Only this person's.")] = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show people's links, logins and passwords for Label Studio.

    Example: `lapdata team logins resident1`
    """
    found = open_workspace(workspace).logins(name)
    if json:
        return show_json(found)
    for login in found:
        _show_login(login, with_password=True)
    if not found:
        say("Nobody has an account yet.")
    return suggest("hand each person their own three lines" if found else "lapdata review serve")


@team_app.command("reset-password")
def reset_password(
    name: Annotated[str, typer.Argument(help="Whose password.")], workspace: WorkspaceOption = None
) -> None:
    """Give a person a new password for Label Studio, and log them out everywhere.

    Example: `lapdata team reset-password resident1`
    """
    with progress_bar() as progress:
        login = open_workspace(workspace).reset_password(name, progress=progress)
    _show_login(login, with_password=True)
    suggest(f"hand these lines to {login.name}")


def _open(folder: Path | None, url: str | None, token_file: Path | None, own: bool) -> Workspace:
    if (own and url) or (token_file and not url):
        raise UsageError("give --url, with --token-file if you wish, or else --own-server")
    opened = open_workspace(folder)
    if own:
        opened.use_server(None)
    elif url:
        opened.use_server(url, _token(token_file))
    return opened


def _token(token_file: Path | None) -> str | None:
    from lapdata.formats.text import read_text

    if token_file:
        with naming(token_file):
            return read_text(token_file)
    if token := os.environ.get(_TOKEN_VARIABLE):
        return token
    if sys.stdin.isatty():
        return str(typer.prompt("Token, from Account & Settings", hide_input=True, err=True))
    return None


class _Reporter:
    """Prints what `serve` reports, and says a lasting fault only once."""

    def __init__(self, workspace: Workspace, starting: ExitStack) -> None:
        self.stop = Event()
        self._workspace = workspace
        self._starting = starting
        self._ready = False
        self._said: set[str] = set()
        self._hiccup: str | None = None

    def __call__(self, news: News) -> None:
        from lapdata.workflows.serving.serve import Hiccup, Ready

        self._starting.close()
        clock = f"{datetime.now():%H:%M:%S}"
        if isinstance(news, Ready):
            self._open_for_work(news)
        elif isinstance(news, Hiccup):
            if news.cause != self._hiccup:
                warn(f"{clock}  {news.cause}. Trying again.")
            self._hiccup = news.cause
        else:
            for line in (*(["In sync again."] if self._hiccup else []), *_describe(news)):
                say(f"{clock}  {line}")
            for name in news.joined if self._ready else ():
                _show_login(self._workspace.logins(name)[0], with_password=out.is_terminal)
            for problem in sorted({str(problem) for problem in news.problems} - self._said):
                warn(f"{clock}  {problem}")
                self._said.add(problem)
            self._hiccup = None

    def _open_for_work(self, ready: Ready) -> None:
        self._ready = True
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._wind_down)
        for login in ready.logins:
            _show_login(login, with_password=out.is_terminal)  # Output that is kept is a log.
        if not out.is_terminal:
            say("`lapdata team logins` shows the passwords.")
        if ready.tls and ready.tls.self_signed:
            say(f"Browsers will warn once. The certificate's SHA-256 is {ready.tls.fingerprint}")
        say("Serving. Ctrl+C stops.")
        status = self._workspace.status()
        if any(queue.waiting for queue in status.queues):
            suggest("lapdata review assign, in another terminal, whenever the queues run low")
        else:
            warn("Every queue is empty, so nobody has a frame to work on yet.")
            suggest(f"in another terminal, {status.next_step}")

    def _wind_down(self, number: int, _: object) -> None:
        signal.signal(number, signal.default_int_handler)  # A second one does not wait.
        Thread(target=self.stop.set).start()  # This thread may hold the event's lock just now.


def _describe(result: SyncResult) -> list[str]:
    counts = (
        (result.accepted, f"took {count(result.accepted, 'answer')}"),
        (result.skipped, f"saw {count(result.skipped, 'skip')}"),
        (result.sent, f"sent {count(result.sent, 'frame')}"),
    )
    done = ", ".join(words for number, words in counts if number)
    return [
        *([f"{done.capitalize()}."] if done else []),
        *(f"Kept aside an answer for frame {answer}." for answer in result.aside),
        *(f"{name} has a new login or link." for name in result.joined),
        *(f"{name} can no longer log in." for name in result.left),
    ]


def _show_login(login: PersonLogin, *, with_password: bool) -> None:
    say(f"{login.name}\n  link      {login.link}\n  login     {login.login}")
    if with_password:
        say(f"  password  {login.password}")
