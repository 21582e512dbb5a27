"""A proposal that was passed on unread."""

from lapdata.domain.findings import Doubt, Rule
from lapdata.qc.thresholds import Thresholds


def haste_doubts(changed: float | None, seconds: float | None, limits: Thresholds) -> list[Doubt]:
    """`changed` is the share of a proposal that was changed, and None if there was no proposal."""
    if changed is None or seconds is None:
        return []
    if changed > limits.untouched_share or seconds >= limits.hasty_s:
        return []
    message = (
        f"The model's proposal was submitted untouched after {seconds:.1f} s, too soon to have "
        "been checked."
    )
    return [Doubt(Rule.HASTY_PROPOSAL, 0.7 - 0.3 * seconds / limits.hasty_s, message)]
