import stat
from datetime import timedelta

import pytest

from lapdata.domain.errors import UsageError
from lapdata.integrations.label_studio import network as networking
from lapdata.integrations.label_studio.network import Network, prepare_tls, public_url, web_settings


@pytest.mark.parametrize(
    "options",
    [
        {"port": 70000},
        {"host": ""},
        {"host": "review.example.invalid:8443"},
        {"certificate": "a.pem"},
        {"host": "127.0.0.2", "key": "a.key"},
        {"public_url": "http://review.example.invalid"},
        {"public_url": "https://example.invalid/review"},
    ],
)
def test_a_wrong_network_is_refused(options):
    with pytest.raises(UsageError):
        Network(**options)


def test_only_loopback_goes_without_tls(tmp_path):
    assert prepare_tls(Network(), tmp_path) is None
    assert public_url(Network(), None, 8080) == "http://127.0.0.1:8080"
    assert web_settings(Network(), None) == {"ALLOWED_HOSTS": "127.0.0.1,localhost"}
    for host, link in [("192.0.2.1", "192.0.2.1"), ("::1", "[::1]"), ("A.invalid", "a.invalid")]:
        network = Network(host)
        tls = prepare_tls(network, tmp_path)
        assert public_url(network, tls, 8443) == f"https://{link}:8443"
        settings = web_settings(network, tls)
        assert link in settings["ALLOWED_HOSTS"].split(",")
        assert settings["SESSION_COOKIE_SECURE"] == "1"


def test_a_generated_certificate_is_private_and_kept_until_it_runs_out(tmp_path, monkeypatch):
    network = Network("127.0.0.2")
    first = prepare_tls(network, tmp_path)
    assert first.self_signed and stat.S_IMODE(first.key.stat().st_mode) == 0o600
    assert prepare_tls(network, tmp_path) == first
    monkeypatch.setattr(networking, "_RENEW_BEFORE", timedelta(days=9999))
    assert prepare_tls(network, tmp_path).fingerprint != first.fingerprint


def test_links_use_the_name_in_the_users_certificate(tmp_path):
    theirs = prepare_tls(Network("review.example.invalid"), tmp_path / "theirs")
    network = Network("192.0.2.1", certificate=theirs.certificate, key=theirs.key)
    tls = prepare_tls(network, tmp_path)
    assert public_url(network, tls, 8443) == "https://review.example.invalid:8443"
    assert tls.fingerprint == theirs.fingerprint


def test_an_unusable_certificate_is_named(tmp_path, monkeypatch):
    one, other = (prepare_tls(Network("127.0.0.2"), tmp_path / name) for name in "ab")
    for certificate, key in [(one.certificate, other.key), (tmp_path / "missing.pem", None)]:
        with pytest.raises(UsageError, match="not a readable PEM"):
            prepare_tls(Network("127.0.0.2", certificate=certificate, key=key), tmp_path)
    monkeypatch.setattr(networking, "_VALID_FOR", timedelta(hours=-1))
    with pytest.raises(UsageError, match="expired on"):
        prepare_tls(Network("127.0.0.2"), tmp_path)
