"""Groups of things that are linked, directly or through others."""

from collections.abc import Iterable


def connected_groups(pairs: Iterable[tuple[int, int]]) -> list[set[int]]:
    group_of: dict[int, set[int]] = {}
    for pair in pairs:
        smaller, larger = sorted((group_of.setdefault(one, {one}) for one in pair), key=len)
        if smaller is not larger:
            larger |= smaller
            group_of.update(dict.fromkeys(smaller, larger))
    return sorted({id(group): group for group in group_of.values()}.values(), key=min)
