"""People's accounts on a Label Studio server.

Keep the credentials file outside the server's state: accounts then come back with the same
passwords after a wipe. Their user ids change, so ask for those again on every sync.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from lapdata.integrations.label_studio.connection import Connection, LabelStudioError
from lapdata.integrations.label_studio.credentials import (
    Credentials,
    Login,
    new_password,
    open_credentials,
)

DOMAIN = "lapdata.invalid"  # reserved: mail to it reaches nobody
_NAME_LIMIT = 256
_LOGIN_LIMIT = 30
_REFUSALS_LIMIT = 10
# For a server whose own keymap lapdata cannot set.
_HOTKEYS = {"annotation:annotation:submit": {"key": "enter", "active": True}}


@dataclass(frozen=True, slots=True)
class Account:
    """`is_new` says that the person has not been given this login and password before."""

    name: str
    email: str
    password: str = field(repr=False)
    user_id: int
    is_new: bool = False


def ensure_accounts(
    connection: Connection, credentials: Path, names: Iterable[str]
) -> dict[str, Account]:
    """Each person's account, made where it is missing. One request when all are there."""
    with open_credentials(credentials) as stored:
        members = _members(connection)
        return {name: _ensure(connection, stored, members, name) for name in names}


def reset_password(connection: Connection, credentials: Path, name: str) -> Account:
    """Give a person a new password and end their sessions. Their user id and work stay."""
    with open_credentials(credentials) as stored:
        account = _ensure(connection, stored, _members(connection), name)
        password = new_password()
        change = {"email": account.email, "password": password}
        try:
            connection.request("POST", "/api/lapdata/password/", json=change)
        except LabelStudioError as error:
            if error.status not in (403, 404, 405):
                raise
            raise LabelStudioError(
                f"Label Studio at {connection.url} has no call that resets a password. On its "
                f"machine, run: label-studio reset_password --username {account.email}",
                error.status,
            ) from error
        stored.put(name, Login(account.email, password, account.user_id))
        return replace(account, password=password, is_new=True)


def keep_only(connection: Connection, credentials: Path, names: Iterable[str]) -> list[str]:
    """Remove the accounts that lapdata made for anybody else, and name those people.

    Their annotations stay on the server, under their user ids.
    """
    with open_credentials(credentials) as stored:
        leavers = sorted(set(stored.logins) - set(names))
        members = _members(connection) if leavers else {}
        for name in leavers:
            login = stored.logins[name]
            if _is_ours(connection, login, members):
                _remove(connection, name, members[login.email])
            stored.forget(name)
        return leavers


def _members(connection: Connection) -> dict[str, int]:
    """User ids by login. Label Studio hides the logins of removed members."""
    return {user.email: user.id for user in connection.sdk.users.list() if user.email}


def _is_ours(connection: Connection, login: Login, members: dict[str, int]) -> bool:
    """Another workspace on the same server may have a person of the same name."""
    return login.email in members and (
        members[login.email] == login.user_id or _submit(connection, "/user/login/", login)
    )


def _ensure(
    connection: Connection, stored: Credentials, members: dict[str, int], name: str
) -> Account:
    known = stored.logins.get(name)
    if known and known.user_id is not None and members.get(known.email) == known.user_id:
        return Account(name, known.email, known.password, known.user_id)
    if known and _is_ours(connection, known, members):
        login = known
    else:
        login = _sign_up(connection, stored, members, name)
        members.update(_members(connection))
    if login.email not in members:
        raise LabelStudioError(f"{login.email} was signed up outside the token's organisation")
    user_id = members[login.email]
    connection.sdk.users.update(user_id, first_name=name[:_NAME_LIMIT], custom_hotkeys=_HOTKEYS)
    connection.sdk.organizations.reset_token()
    stored.put(name, replace(login, user_id=user_id))
    told = known is not None and known.user_id is not None and known.email == login.email
    return Account(name, login.email, login.password, user_id, is_new=not told)


def _sign_up(
    connection: Connection, stored: Credentials, members: dict[str, int], name: str
) -> Login:
    """Through the form, since the API's call for new users drops the password."""
    known = stored.logins.get(name)
    taken = {*members, *(login.email for other, login in stored.logins.items() if other != name)}
    free = (email for email in _emails(name, known) if email not in taken)
    password = known.password if known else new_password()
    path = f"/user/signup/?token={connection.get('/api/invite').json()['token']}"
    # The form also refuses the logins of removed members, which no listing shows.
    for _ in range(_REFUSALS_LIMIT):
        login = Login(next(free), password)
        stored.put(name, login)  # first, so that no account ever has a password that nobody knows
        if _submit(connection, path, login):
            return login
    raise LabelStudioError(f"Label Studio at {connection.url} refuses to sign up {name}")


def _emails(name: str, known: Login | None) -> Iterator[str]:
    if known:
        yield known.email
    latin = unicodedata.normalize("NFKD", name.casefold()).encode("ascii", "ignore").decode()
    stem = ".".join(re.findall(r"[a-z0-9]+", latin))[:_LOGIN_LIMIT].rstrip(".") or "user"
    yield f"{stem}@{DOMAIN}"
    for number in count(2):
        yield f"{stem}-{number}@{DOMAIN}"


def _submit(connection: Connection, path: str, login: Login) -> bool:
    """Fill in the login or the sign-up form. Success is a redirect."""
    with connection.visitor() as visitor:
        csrf = visitor.get(path).cookies.get("csrftoken")
        if not csrf:
            raise LabelStudioError(f"Label Studio at {connection.url} has no form for passwords")
        origin = visitor.base_url
        headers = {
            # By hand, since a jar keeps a secure cookie from plain HTTP, even on loopback.
            "Cookie": f"csrftoken={csrf}",
            "Origin": f"{origin.scheme}://{origin.netloc.decode()}",
        }
        form = {"email": login.email, "password": login.password, "csrfmiddlewaretoken": csrf}
        return visitor.post(path, data=form, headers=headers).is_redirect


def _remove(connection: Connection, name: str, user_id: int) -> None:
    organisation = connection.get("/api/current-user/whoami").json()["active_organization"]
    try:
        connection.sdk.organizations.members.delete(organisation, user_id)
    except LabelStudioError as error:
        if error.status != 403:
            raise
        raise LabelStudioError(
            f"only the owner of Label Studio at {connection.url} can remove {name}; "
            "use the owner's token",
            error.status,
        ) from error
