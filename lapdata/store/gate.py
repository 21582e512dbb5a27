"""The privacy gate: the one test that a frame passes before a person or an export gets it."""

from sqlalchemy import Boolean, ColumnElement, Text, case, exists, false, func, select, true

from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.store.tables import blackouts, frames, patients, revisions


def _regions_where(condition: ColumnElement[bool]) -> ColumnElement[str]:
    found = select(blackouts.c.regions).where(condition).correlate(frames).scalar_subquery()
    return func.coalesce(found, "", type_=Text)


_OWNER = patients.alias("owner")
_CENTRE = select(_OWNER.c.centre_key).where(_OWNER.c.id == frames.c.patient_id).correlate(frames)

REGIONS = _regions_where(blackouts.c.video_id == frames.c.video_id) + _regions_where(
    blackouts.c.centre_key == _CENTRE.scalar_subquery()
)
"""What must be black in a frame: its video's regions and its centre's."""

NOT_HELD = frames.c.held == false()
"""For pools and counts. Such a frame may not have been screened yet."""

IS_IMPORTED = frames.c.chosen_by == "import"

_DRAWN = revisions.alias("drawn")
_BLANK_AREAS = (f'$."{BACKGROUND}"', f'$."{IGNORE}"')
_LABELS = func.json_remove(_DRAWN.c.areas, *_BLANK_AREAS, type_=Text)
_HAS_LABEL = exists().where(_DRAWN.c.frame_id == frames.c.id, _LABELS != "{}").correlate(frames)
_IS_REFERENCE = frames.c.review["basis"].as_string().is_not_distinct_from("imported")

IS_VOUCHED_FOR = IS_IMPORTED & (_IS_REFERENCE | _HAS_LABEL)
"""Screened only on request: reference data, which a false hold would change, and pictures that
hold a label. An empty annotation vouches for nothing: a frame outside the body gets just that."""

IS_CLEARED = (
    func.screen_is_off(type_=Boolean)
    | (frames.c.cleared == true())
    | (frames.c.by_hand == true())
    | IS_VOUCHED_FOR
)

PASSES_GATE = NOT_HELD & IS_CLEARED & (frames.c.blackout == REGIONS)
"""Every query whose frames reach a person, a training or an export has this condition.

It denies by default: `workflows.privacy.screening.admit` does what a frame needs in order to pass.
"""

PICTURE_NAME = frames.c.id + case(
    (frames.c.blackout == "", ""), else_="_" + func.substr(frames.c.sha256, 1, 8, type_=Text)
)
"""For copies that an editor keeps. It changes with the regions, so no old copy is shown again."""

HELD_FLAG = "out_of_body"

IN_SEGMENT = frames.c.in_segment == true()
"""Frames outside their video's segments are kept, but are not selected or handed out unasked."""
