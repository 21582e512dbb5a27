import hashlib
import socket
import sqlite3
import ssl
import stat
import subprocess
import sys
from contextlib import closing

import httpx
import pytest
from PIL import Image

from lapdata.domain.errors import UsageError
from lapdata.integrations.label_studio import install as installing
from lapdata.integrations.label_studio.accounts import ensure_accounts
from lapdata.integrations.label_studio.connection import Connection, LabelStudioError
from lapdata.integrations.label_studio.network import Network
from lapdata.integrations.label_studio.server import attach, run_server
from tests.browser import logged_in_page, wait_for_editor
from tests.integrations.label_studio.servers import is_listening, log_in, logged_in
from tests.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.slow

CONFIG = """<View><Image name="image" value="$image"/>
<PolygonLabels name="poly" toName="image"><Label value="liver"/></PolygonLabels>
<Choices name="verdict" toName="image"><Choice value="Approve" hotkey="a"/></Choices></View>"""
FRAME = "/data/local-files/?d=frames/a.png"


def project_with_a_frame(server):
    (server.media / "frames").mkdir(exist_ok=True)
    Image.new("RGB", (320, 180), "salmon").save(server.media / "frames" / "a.png")
    sdk = server.connection.sdk
    project = sdk.projects.create(title="frames", label_config=CONFIG).id
    sdk.import_storage.local.create(project=project, path=str(server.media / "frames"))
    return project, sdk.tasks.create(project=project, data={"image": FRAME}).id


def account_on(server, name):
    return ensure_accounts(server.connection, server.state.with_name("logins"), [name])[name]


def test_the_shared_database_holds_no_user_and_no_secret(installation):
    with closing(sqlite3.connect(installation.empty_database)) as database:
        for table in ("htx_user", "organization", "authtoken_token"):
            assert database.execute(f"select count(*) from {table}").fetchone() == (0,)


def test_an_install_with_no_packages_says_why_and_leaves_nothing_usable(tmp_path, monkeypatch):
    monkeypatch.setattr(installing, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(LabelStudioError, match=r"No matching distribution.*needs the network"):
        installing.install()
    assert not list(tmp_path.glob("*/ready"))


def test_a_busy_port_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        network = Network(port=busy.getsockname()[1])
        with (
            pytest.raises(LabelStudioError, match="is in use"),
            run_server(tmp_path / "state", tmp_path / "media", network),
        ):
            pass


def test_the_state_cannot_be_served_or_run_twice(label_studio):
    state, media = label_studio.state, label_studio.media
    with pytest.raises(UsageError, match="holds secrets"), run_server(state, state.parent):
        pass
    with pytest.raises(LabelStudioError, match="already running"), run_server(state, media):
        pass
    with attach(state) as connection:
        assert connection.get("/api/version").json()["release"] == installing.VERSION


def test_strangers_get_nothing(label_studio):
    project_with_a_frame(label_studio)
    with httpx.Client(
        base_url=label_studio.connection.url, timeout=PATIENCE_S, trust_env=False
    ) as stranger:
        assert stranger.get(FRAME).status_code == 401
        assert stranger.get("/user/login/", headers={"Host": "other.invalid"}).status_code == 400
        page = stranger.get("/user/signup/", headers={"Origin": "https://other.invalid"})
        assert "Access-Control-Allow-Origin" not in page.headers
        form = {"email": "stranger@example.org", "password": "a long password"}
        form["csrfmiddlewaretoken"] = page.cookies["csrftoken"]
        assert stranger.post("/user/signup/", data=form).status_code == 403


def test_people_can_annotate_and_nothing_else(label_studio):
    project, task = project_with_a_frame(label_studio)
    (label_studio.media / "frames" / "link").symlink_to(label_studio.state / "access.json")
    account = account_on(label_studio, "guarded")
    invitation = label_studio.connection.get("/api/invite").json()["token"]
    assert invitation in label_studio.connection.get("/api/organizations/1").text
    with logged_in(label_studio.connection, account) as person:
        assert person.get(FRAME).status_code == 200
        assert person.get(FRAME, headers={"Range": "bytes=0-9"}).status_code == 206
        for name in ("frames/link", "../state/access.json", "frames/%00"):
            assert person.get(f"/data/local-files/?d={name}").status_code == 404
        for page in ("/api/organizations/", "/api/organizations/1/memberships", "/people/"):
            assert invitation not in person.get(page).text, page
        submit = f"/api/tasks/{task}/annotations"
        assert person.post(submit, json={"result": []}).status_code == 201
        elsewhere = {"Sec-Fetch-Site": "same-site"}
        assert person.post(submit, json={"result": []}, headers=elsewhere).status_code == 403
        for call in (
            "GET /api/invite",
            "GET /api/organizations/1",
            "POST /api/projects",
            "POST /api/ml/",
            "POST /api/webhooks/",
            "POST /api/storages/localfiles/",
            "POST /api/jwt/settings",
            "POST /api/token/",
            "POST /api/lapdata/password/",
            f"POST /api/projects/{project}/import",
            f"POST /api/dm/actions?id=delete_tasks&project={project}",
            f"POST /api/dm/actions?id=next_task&id=delete_tasks&project={project}",
            f"PATCH /api/tasks/{task}/",
            f"PATCH /api/users/{account.user_id}/",
            f"DELETE /api/projects/{project}",
        ):
            assert "lapdata manages this" in person.request(*call.split()).text, call


def test_a_prediction_with_an_unknown_label_is_refused(label_studio):
    project, _ = project_with_a_frame(label_studio)
    value = {"points": [[1, 1], [9, 1], [9, 9]], "polygonlabels": ["spleen"]}
    region = {"from_name": "poly", "to_name": "image", "type": "polygonlabels", "value": value}
    task = {"data": {"image": FRAME}, "predictions": [{"result": [region]}]}
    with pytest.raises(LabelStudioError) as caught:
        label_studio.connection.sdk.projects.import_tasks(project, request=[task])
    assert caught.value.status == 400


def test_secrets_are_private_and_in_no_log(label_studio):
    invitation = label_studio.connection.get("/api/invite").json()["token"]
    account = account_on(label_studio, "private")
    with pytest.raises(LabelStudioError, match="does not accept the token"):
        Connection(label_studio.connection.url, label_studio.token[:-4] + "AAAA").get("/api/users")
    shown = label_studio.log.read_text() + repr(label_studio) + str(label_studio.process.args)
    for secret in (label_studio.token[:-4], account.password, invitation):
        assert secret not in shown
    for path in (label_studio.state, label_studio.log, label_studio.state / "access.json"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_surgeon_approves_with_two_keys_over_tls(tmp_path, browser, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_BASE_DATA_DIR", str(tmp_path / "the user's own"))
    monkeypatch.setenv("HOST", "https://other.invalid")
    with run_server(tmp_path / "state", tmp_path / "media", Network("127.0.0.2", 0)) as server:
        url = server.connection.public_url
        address = ("127.0.0.2", httpx.URL(url).port)
        served = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(address))
        assert hashlib.sha256(served).digest().hex(":").upper() == server.tls.fingerprint
        with pytest.raises(httpx.TransportError):
            httpx.get(url.replace("https", "http"), trust_env=False)
        with pytest.raises(LabelStudioError, match="CERTIFICATE_VERIFY_FAILED"):
            Connection(url, server.token).get("/api/users")
        with Connection(url, server.token, certificate=server.tls.certificate) as remote:
            account = ensure_accounts(remote, tmp_path / "logins", ["auditor1"])["auditor1"]

        project, task = project_with_a_frame(server)
        link = f"{url}/projects/{project}/data?labeling=1"
        with socket.create_connection(address):  # a silent client must hold nobody up
            page = logged_in_page(browser, link, account, ignore_https_errors=True)
        refused = []
        page.on("response", lambda r: r.status == 403 and refused.append(r.url))
        page.reload()
        page.get_by_text("Approve").wait_for()
        page.wait_for_load_state("networkidle")
        wait_for_editor(page)
        page.keyboard.press("a")
        with page.expect_response(lambda r: f"/api/tasks/{task}/annotations" in r.url):
            page.keyboard.press("Enter")
        (submitted,) = server.connection.get(f"/api/tasks/{task}/annotations/").json()
        assert submitted["result"][0]["value"] == {"choices": ["Approve"]}
        assert not refused
        cookies = {cookie["name"]: cookie["secure"] for cookie in page.context.cookies()}
        assert cookies["sessionid"] and cookies["csrftoken"]
        tips = page.request.get(f"{url}/heidi-tips")
        assert "does not fetch tips" in tips.text()
        login = page.goto(f"{url}/logout")
        assert "default-src 'self'" in login.headers["content-security-policy"]
        page.context.close()
    assert not (tmp_path / "the user's own").exists()
    assert server.process.returncode == 0 and not server.running


KILLED = """
import sys, time
from pathlib import Path
from lapdata.integrations.label_studio.network import Network
from lapdata.integrations.label_studio.server import run_server
with run_server(Path("state"), Path("media"), Network(port=0)):
    print("ready", flush=True)
    time.sleep(600)
"""


def test_after_a_kill_and_a_wipe_it_comes_back_behind_a_proxy(tmp_path):
    state, logins = tmp_path / "state", tmp_path / "logins"
    with subprocess.Popen(
        [sys.executable, "-c", KILLED], cwd=tmp_path, stdout=subprocess.PIPE
    ) as lapdata:
        try:
            assert lapdata.stdout.readline().strip() == b"ready"
            with attach(state) as old:
                before = ensure_accounts(old, logins, ["annotator1"])["annotator1"]
        finally:
            lapdata.kill()
    port = httpx.URL(old.url).port
    wait_until(lambda: not is_listening(port))
    assert attach(state) is None

    state.rename(tmp_path / "wiped")  # At one stroke, since the server may not have exited yet.
    public = "https://review.hospital.invalid"
    with run_server(state, tmp_path / "media", Network(port=port, public_url=public)) as server:
        assert server.connection.public_url == public
        after = ensure_accounts(server.connection, logins, ["annotator1"])["annotator1"]
        assert (after.email, after.password, after.is_new) == (before.email, before.password, False)
        with httpx.Client(base_url=public, transport=ProxyTo(port), timeout=PATIENCE_S) as surgeon:
            assert not log_in(surgeon, after, Origin="https://other.invalid")
            assert log_in(surgeon, after, Origin=public)
            assert surgeon.get("/api/current-user/whoami").json()["id"] == after.user_id
            assert all(cookie.secure for cookie in surgeon.cookies.jar)
        assert server.running
        (state / installing.DATABASE).unlink()
        with pytest.raises(LabelStudioError):
            server.connection.get("/api/users")
        assert not server.running


class ProxyTo(httpx.HTTPTransport):
    """What a reverse proxy does: end TLS, keep the Host header and pass the rest to loopback."""

    def __init__(self, port):
        super().__init__()
        self._port = port

    def handle_request(self, request):
        url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self._port)
        inner = httpx.Request(request.method, url, headers=request.headers, content=request.read())
        inner.extensions = request.extensions
        return super().handle_request(inner)
