"""The numbers that stand for centres in whatever leaves the workspace."""

from collections.abc import Iterable

from lapdata.store.tables import AnyRow


def centre_numbers(people: Iterable[AnyRow]) -> dict[str, int]:
    """Each centre's key and number. `people` are all rows of `patients`, in the order of ids."""
    keys = dict.fromkeys(row.centre_key for row in people if row.centre_key)
    return {key: number for number, key in enumerate(keys, 1)}
