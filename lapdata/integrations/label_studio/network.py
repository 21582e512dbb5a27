"""Who can reach the server: this machine alone, or the network over TLS."""

import ipaddress
import socket
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from lapdata.domain.errors import UsageError
from lapdata.integrations.label_studio.connection import parse_url
from lapdata.system.durable import write_whole

LOOPBACK = "127.0.0.1"
_EVERY_ADDRESS = ("0.0.0.0", "::")
_VALID_FOR = timedelta(days=800)  # Apple's systems refuse more than 825 days
_RENEW_BEFORE = timedelta(days=30)


@dataclass(frozen=True, slots=True)
class Network:
    """With no `host`, plain HTTP on loopback. With one, TLS: the given certificate or a new one.

    `public_url` is the https address that people use where it is another, as behind a reverse
    proxy. Port 0 takes any free port.
    """

    host: str | None = None
    port: int = 8080
    certificate: Path | None = None
    key: Path | None = None
    public_url: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise UsageError(f"{self.port} is not a port; use 1 to 65535")
        if self.host is not None and not _is_host(self.host):
            raise UsageError(f'"{self.host}" is not a host; give a name or an address alone')
        if self.key and not self.certificate:
            raise UsageError("a key needs its certificate")
        if self.certificate and not self.host:
            raise UsageError("a certificate needs a --host to listen on")
        if self.public_url:
            address = parse_url(self.public_url)
            if address.scheme != "https" or address.path != "/":
                raise UsageError(
                    f"the public address must be https:// with no path, not {self.public_url}"
                )


@dataclass(frozen=True, slots=True)
class Tls:
    """`name` is the one for links, and `names` are all that the certificate holds."""

    certificate: Path
    key: Path
    name: str
    names: tuple[str, ...]
    fingerprint: str
    self_signed: bool


def prepare_tls(network: Network, folder: Path) -> Tls | None:
    """Check the user's certificate, or keep a self-signed one in `folder`."""
    if not network.host:
        return None
    name = socket.gethostname().lower() if network.host in _EVERY_ADDRESS else network.host.lower()
    if network.public_url:
        name = parse_url(network.public_url).raw_host.decode()
    path = network.certificate.resolve() if network.certificate else _self_signed(name, folder)
    key = network.key.resolve() if network.key else path
    try:
        # With no password given, OpenSSL would ask for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, key, password="")
    except OSError as error:
        raise UsageError(
            f"{path} and {key} are not a readable PEM certificate and its unencrypted key"
        ) from error
    certificate = x509.load_pem_x509_certificates(path.read_bytes())[0]
    if certificate.not_valid_after_utc < datetime.now(UTC):
        raise UsageError(f"{path}: expired on {certificate.not_valid_after_utc:%Y-%m-%d}")
    names = _names_in(certificate)
    if name not in names:
        name = next((other for other in names if "*" not in other), name)
    fingerprint = certificate.fingerprint(hashes.SHA256()).hex(":").upper()
    return Tls(path, key, name, names, fingerprint, certificate.issuer == certificate.subject)


def public_url(network: Network, tls: Tls | None, port: int) -> str:
    if network.public_url:
        return str(parse_url(network.public_url)).rstrip("/")
    return f"https://{_bracketed(tls.name)}:{port}" if tls else f"http://{LOOPBACK}:{port}"


def web_settings(network: Network, tls: Tls | None) -> dict[str, str]:
    """Label Studio's variables for the names it answers to, and for its cookies."""
    hosts = [LOOPBACK, "localhost"]
    settings = {}
    if network.public_url:
        hosts.append(parse_url(network.public_url).raw_host.decode())
        settings["CSRF_TRUSTED_ORIGINS"] = public_url(network, tls, network.port)
    if tls and network.host:
        # On every address the machine has names that nobody told us.
        hosts.append("*" if network.host in _EVERY_ADDRESS else network.host)
        hosts += [name.removeprefix("*") for name in (tls.name, *tls.names)]
    if tls or network.public_url:
        settings["SESSION_COOKIE_SECURE"] = "1"
    return settings | {"ALLOWED_HOSTS": ",".join(map(_bracketed, hosts))}


def _self_signed(name: str, folder: Path) -> Path:
    """Kept between starts, since every browser has to be told to trust it."""
    path = folder / "self-signed.pem"
    now = datetime.now(UTC)
    if path.exists():
        kept = x509.load_pem_x509_certificates(path.read_bytes())[0]
        if name in _names_in(kept) and kept.not_valid_after_utc > now + _RENEW_BEFORE:
            return path
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "lapdata review")])
    address = _as_address(name)
    alternative = x509.IPAddress(address) if address else x509.DNSName(name)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _VALID_FOR)
        .add_extension(x509.SubjectAlternativeName([alternative]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # One file, so that a kill cannot leave a certificate beside another's key.
    write_whole(path, certificate.public_bytes(pem) + private, mode=0o600)
    return path


def _names_in(certificate: x509.Certificate) -> tuple[str, ...]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return ()
    found = [*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress)]
    return tuple(str(name).lower() for name in found)


def _as_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_host(host: str) -> bool:
    plain = host.isascii() and host.replace(".", "").replace("-", "").replace("_", "").isalnum()
    return plain or _as_address(host) is not None


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
