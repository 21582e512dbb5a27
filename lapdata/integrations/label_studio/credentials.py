"""People's logins and passwords, in one file that only its owner can read."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from lapdata.domain.errors import InputError
from lapdata.system.durable import sync_folder, write_whole

# No 0, o, 1, l or i: a password is copied by hand. Sixteen of these are 79 bits.
_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"


@dataclass(frozen=True, slots=True)
class Login:
    """`user_id` is None until the account is known to be complete on the server."""

    email: str
    password: str = field(repr=False)
    user_id: int | None = None


def new_password() -> str:
    return "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(4))


class Credentials:
    """Logins by person's name. Each change is on the disk before it returns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            records = json.loads(path.read_bytes()) if path.exists() else {}
            self.logins = {name: Login(**record) for name, record in records.items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path}: is damaged; restore it, or delete it together with the server's data "
                "(else the old accounts stay open), and everyone gets a new login"
            ) from error

    def put(self, name: str, login: Login) -> None:
        self.logins[name] = login
        self._save()

    def forget(self, name: str) -> None:
        del self.logins[name]
        self._save()

    def _save(self) -> None:
        records = {name: asdict(login) for name, login in self.logins.items()}
        content = json.dumps(records, indent=2, ensure_ascii=False).encode()
        write_whole(self._path, content, mode=0o600)
        sync_folder(self._path.parent)


@contextmanager
def open_credentials(path: Path) -> Iterator[Credentials]:
    """The file, for one process at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f"{path.name}.lock")):
        if path.exists():
            path.chmod(0o600)  # a copied workspace may have lost its modes
        yield Credentials(path)
