"""Calls to a Label Studio server, whoever started it. Every failure is a LabelStudioError."""

import ipaddress
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from lapdata.domain.errors import LapdataError, UsageError

if TYPE_CHECKING:
    from label_studio_sdk import LabelStudio

_DETAIL_LIMIT = 300


class LabelStudioError(LapdataError):
    """`status` is the HTTP status. With none, or a 5xx, the request may have taken effect."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    """One account's access, by a personal or a legacy token. No request is ever sent twice,
    unless it was refused for an access token that had just run out.

    `public_url` is the address for people's links. `certificate` is a PEM file to trust in place
    of the system's authorities.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        public_url: str | None = None,
        certificate: Path | None = None,
        timeout_s: float = 60,
    ) -> None:
        address = parse_url(url)
        self._local = _is_loopback(address.host)
        if address.scheme == "http" and not self._local:
            raise UsageError(
                f"{url} would carry the token and the frames unencrypted; use https://"
            )
        self._token = token.strip()
        if not (self._token.isascii() and self._token.isprintable() and self._token):
            raise UsageError("that is no Label Studio token; copy it from Account & Settings")
        self.url = str(address).rstrip("/")
        self.public_url = (public_url or self.url).rstrip("/")
        self._timeout_s = timeout_s
        try:
            self._trust = ssl.create_default_context(cafile=certificate)
        except OSError as error:
            raise UsageError(f"{certificate}: is not a readable PEM certificate") from error
        self._http = self._client(renew=lambda: self.sdk.get_auth_headers(refresh=True))

    def __repr__(self) -> str:
        return f"Connection({self.url!r})"

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @cached_property
    def sdk(self) -> LabelStudio:
        from label_studio_sdk import LabelStudio
        from label_studio_sdk.core.api_error import ApiError

        try:
            # The SDK would repeat a request after a 5xx, and an import is not idempotent.
            return LabelStudio(  # type: ignore[no-untyped-call]
                base_url=self.url,
                api_key=self._token,
                httpx_client=self._http,
                timeout=self._timeout_s,
                max_retries=0,
            )
        except ApiError as error:
            raise LabelStudioError(f"the token for {self.url} has expired", 401) from error

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """For what the SDK lacks. `options` are httpx's: `params`, `json`, `files`, `headers`."""
        headers = {**options.pop("headers", {}), **self.sdk.get_auth_headers()}
        url = f"{self.url}/{path.lstrip('/')}"
        return self._http.request(method, url, headers=headers, **options)

    def get(self, path: str, **params: Any) -> httpx.Response:
        return self.request("GET", path, params=params or None)

    def visitor(self) -> httpx.Client:
        """A client with no token and no cookies, for the login and sign-up forms."""
        return self._client(renew=None)

    def _client(self, renew: Callable[[], dict[str, str]] | None) -> httpx.Client:
        # A proxy named in the environment must not see what is meant for this machine.
        client = _Client(
            base_url=self.url,
            verify=self._trust,
            timeout=self._timeout_s,
            trust_env=not self._local,
        )
        client.renew = renew
        return client


class _Client(httpx.Client):
    """The SDK sends through this too, so its calls fail in the same way as the others."""

    renew: Callable[[], dict[str, str]] | None

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        server = f"Label Studio at {str(self.base_url).rstrip('/')}"
        call = f"{request.method} {request.url.path}"
        try:
            response = super().send(request, **options)
            bearer = request.headers.get("Authorization", "").startswith("Bearer ")
            if response.status_code == 401 and bearer and self.renew:
                response.close()
                request.headers.update(self.renew())
                response = super().send(request, **options)
            if response.is_error:
                response.read()
        except httpx.TimeoutException as error:
            raise LabelStudioError(f"{server} did not answer {call} in time") from error
        except httpx.HTTPError as error:
            raise LabelStudioError(f"{server} cannot be reached: {error}") from error

        status = response.status_code
        if status == 401:
            raise LabelStudioError(f"{server} does not accept the token{_detail(response)}", status)
        if response.is_error:
            raise LabelStudioError(
                f"{server} answered {status} to {call}{_detail(response)}", status
            )
        is_page = response.headers.get("Content-Type", "").startswith("text/html")
        if self.renew and (response.is_redirect or (is_page and status != 204)):
            raise LabelStudioError(f"{server} answered {call} with a web page; check the address")
        return response


def parse_url(url: str) -> httpx.URL:
    """An http or https address with no login, query or fragment."""
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url.strip())
        if address.userinfo or address.query or address.fragment:
            raise UsageError("give the server's address alone, with no login and nothing after ?")
        if address.scheme in ("http", "https") and address.host:
            return address
    raise UsageError(f'"{url}" is not an address such as https://review.example.org')


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _detail(response: httpx.Response) -> str:
    try:
        body = response.json()
    except ValueError:
        return ""
    if isinstance(body, dict):
        body = body.get("validation_errors") or body.get("detail") or body
    return f": {str(body)[:_DETAIL_LIMIT]}"
