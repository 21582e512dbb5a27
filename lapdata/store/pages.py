"""The pages and contact sheets that commands leave in a workspace, and can write again."""

HELD_PAGE = "held.html"
BLACKOUT_PAGE = "blackout.html"
SEGMENTS_PAGE = "segments.html"
REPORT_PAGE = "report.html"
SELECTION_SHEET = "selection.jpg"

SHEETS = (SELECTION_SHEET, "leaks.jpg")
WITH_THUMBNAILS = (SEGMENTS_PAGE, REPORT_PAGE, *SHEETS)
"""They hold small copies of frames, so a new region to black out deletes them."""

PAGES = (HELD_PAGE, BLACKOUT_PAGE, *WITH_THUMBNAILS)
"""They show or name frames of any patient, so a withdrawal deletes them."""
