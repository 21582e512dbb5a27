"""Acts that must be looked at first. Their preview gives a code, and only that code does them."""

import hashlib

from lapdata.domain.errors import UsageError


def confirmation_code(outcome: object, given: str | None) -> str:
    """The code of this outcome. A `given` one must be it, or else another outcome was seen."""
    code = hashlib.sha256(repr(outcome).encode()).hexdigest()[:6]
    if given is not None and given.strip().lower() != code:
        raise UsageError(
            f'"{given}" is not the code of what would happen now, so nothing was changed; '
            "run the command without --confirm to see it"
        )
    return code
