"""Counting what an export holds, for its datasheet."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from lapdata.domain.classes import IGNORE
from lapdata.domain.patients import USABLE_SIDES
from lapdata.domain.releases import Member, Rendering, centre_label, side_label
from lapdata.formats.datasheet import ClassCount, Facts, YoloLoss
from lapdata.workflows.publishing.export_layout import Layout


def count_facts(
    layout: Layout,
    members: Sequence[Member],
    renderings: Mapping[int, Rendering],
    marked: Mapping[str, Sequence[Member]],
    left_out: dict[str, int],
) -> Facts:
    """`marked` has the frames that are `from_proposal`, `by_model`, `unscreened` or `blacked`."""
    patients = {(member.side, member.pseudonym, member.centre) for member in members}
    frames = _by_side(members)
    searches = Counter(member.looked_for for member in members)
    showing: dict[int, list[Member]] = defaultdict(list)
    pixels: dict[int, int] = defaultdict(int)
    for member in members:
        for value, area in renderings[member.revision].areas:
            showing[value].append(member)
            pixels[value] += area
    classes = [
        ClassCount(
            item.id,
            item.name,
            _by_side(showing[item.id]),
            len({member.pseudonym for member in showing[item.id]}),
            pixels[item.id],
            sum(n for search, n in searches.items() if item.id in layout.unknown(search)),
        )
        for item in layout.classes[1:]
    ]
    yolo = None
    if "yolo" in layout.formats:
        lost = [rendering.lost for rendering in renderings.values() if rendering.lost]
        labelled = sum(item.pixels for item in classes)
        yolo = YoloLoss(labelled, sum(lost), len(lost), pixels[IGNORE], len(showing[IGNORE]))
    sizes = Counter((member.width, member.height) for member in members)
    clips = [member.pictures for member in members] if "clips" in layout.formats else []
    return Facts(
        frames=frames,
        patients={side: sum(side_label(its) == side for its, *_ in patients) for side in frames},
        centres={
            side: [
                centre_label(centre)
                for centre in sorted({c for its, _, c in patients if c and side_label(its) == side})
            ]
            for side in frames
        },
        review=dict(Counter(member.review for member in members)),
        left_out=left_out,
        classes=classes,
        sizes={f"{width}×{height}": n for (width, height), n in sizes.most_common()},
        tags=dict(Counter(tag for member in members for tag in member.tags).most_common()),
        partly_known=sum(n for search, n in searches.items() if layout.unknown(search)),
        from_proposal=_by_side(marked["from_proposal"]),
        chosen_by_model=_by_side(marked["by_model"]),
        unscreened=len(marked["unscreened"]),
        blacked_out=len(marked["blacked"]),
        still_clips=sum(len(set(pictures)) == 1 for pictures in clips),
        yolo=yolo,
    )


def _by_side(members: Sequence[Member]) -> dict[str, int]:
    counts = Counter([member.side for member in members])
    return {side_label(side): counts[side] for side in (*USABLE_SIDES, None) if counts[side]}
