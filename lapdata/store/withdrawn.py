"""Knowing a withdrawn patient's footage, ids and names again, from hashes alone."""

import re
from collections.abc import Iterable, Set
from functools import lru_cache
from hashlib import scrypt, sha256

from sqlalchemy import Connection, select

from lapdata.domain.errors import InputError
from lapdata.domain.patients import Placement, name_key
from lapdata.store.store import Store
from lapdata.store.tables import patients, withdrawals, withdrawn_hashes

# A pseudonym, a checksum, or the id of a frame, a video or an assignment.
_ID = re.compile(rb"p[0-9a-f]{10}|[0-9a-f]{16,}")

ANY_CENTRE = None

_REFUSAL = "belongs to a patient whose consent was withdrawn"


def hash_of(key: str) -> str:
    return sha256(key.encode()).hexdigest()[:32]


@lru_cache(4096)
def _stretched(salt: str, name: str) -> str:
    """Names can be guessed, so each guess is made slow."""
    secret = name.encode(errors="backslashreplace")
    return scrypt(secret, salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()


def name_in_centre(salt: str, name: str, centre: str | None) -> str:
    """The key of a name. Each is kept twice: with its centre, and with `ANY_CENTRE`."""
    return f"{_stretched(salt, name_key(name))} {centre and name_key(centre)!r}"


def read_salt(connection: Connection) -> str | None:
    """All withdrawals of a workspace share one."""
    salt: str | None = connection.scalar(select(withdrawals.c.salt).limit(1))
    return salt


def withdrawal_of(connection: Connection, keys: Iterable[str]) -> int | None:
    """The latest withdrawal that erased any of these."""
    known = withdrawn_hashes.c.hash.in_([hash_of(key) for key in keys])
    found = connection.scalars(select(withdrawn_hashes.c.withdrawal_id).where(known))
    return max(found, default=None)


class Withdrawn:
    """Read once for a command, and safe to share between threads."""

    def __init__(self, store: Store) -> None:
        named = select(*patients.c["name_key", "centre_key"])
        with store.reading() as connection:
            self._hashes = set(connection.scalars(select(withdrawn_hashes.c.hash)))
            self._salt = read_salt(connection)
            self._present = {tuple(row) for row in connection.execute(named)}
        self._present |= {(name, "") for name, _ in self._present}

    def __contains__(self, key: str) -> bool:
        return bool(self._hashes) and hash_of(key) in self._hashes

    def named_in(self, content: str | bytes) -> bool:
        """Whether a file's name or content holds an erased id or pseudonym."""
        content = content.encode(errors="replace") if isinstance(content, str) else content
        return any(found[0].decode() in self for found in _ID.finditer(content))

    def strike(self, content: bytes) -> bytes:
        """With zeros in place of each erased id and pseudonym."""
        return _ID.sub(
            lambda one: b"0" * len(one[0]) if one[0].decode() in self else one[0], content
        )

    def refuse_footage(self, key: str) -> None:
        """By a checksum, or by a name that lapdata gave to the file."""
        if self.named_in(key):
            raise InputError(_REFUSAL)

    def refuse_frames(self, checksums: Set[str]) -> None:
        """A copy with other tags gives the same pictures. A few may be a recorder's title card."""
        if 4 * sum(checksum in self for checksum in checksums) > len(checksums):
            raise InputError(_REFUSAL)

    def refuse_patient(self, placement: Placement) -> None:
        """As in `find_patient`, a centre that either side omits fits any."""
        name, centre = placement.patient, placement.centre
        if self._salt is None or (name_key(name), name_key(centre)) in self._present:
            return
        keys = [name_in_centre(self._salt, name, at) for at in (centre or ANY_CENTRE, "")]
        if any(key in self for key in (name.lower(), *keys)):
            raise InputError(f'{_REFUSAL}; if "{name}" is somebody else, give them another id')
