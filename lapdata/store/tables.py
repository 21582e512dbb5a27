"""The schema. `migrations/` builds it, and a test holds the two together.

Times are ISO 8601 text in UTC, and paths inside the workspace are relative to it.
"""

from collections.abc import Callable
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    Table,
    Text,
    UniqueConstraint,
    text,
)

AnyRow = Row[*tuple[Any, ...]]

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _required(name: str, *kind: Any, **options: Any) -> Column[Any]:
    return Column(name, *kind, nullable=False, **options)


def _key(name: str, *kind: Any) -> Column[Any]:
    return Column(name, *kind, primary_key=True)


def _same_as(name: str) -> Callable[[Any], Any]:
    return lambda context: context.get_current_parameters()[name]


classes = Table(
    "classes",
    metadata,
    _key("id", Integer),
    _required("name", Text),
    _required("colour", Text),
    _required("aliases", JSON),
)

patients = Table(
    "patients",
    metadata,
    _key("id", Integer),
    _required("pseudonym", Text, unique=True),
    _required("name", Text),
    _required("name_key", Text),
    _required("centre", Text),
    _required("centre_key", Text),
    _required("procedure", Text),
    Column("side", Text),
    # A side from a CSV can be corrected until a command relies on it.
    _required("side_fixed", Boolean, default=False),
    Column("side_reason", Text),
    Column("side_before", Text),  # The side that a link excluded them from.
    Column("fold", Integer),  # Of a train or val patient.
    Column("renamed_to", ForeignKey("patients.id")),  # Who got the last of their footage.
    UniqueConstraint("name_key", "centre_key"),
)

# How patients who have no side yet get one. It has one row, or none for the defaults.
split_plan = Table(
    "split_plan",
    metadata,
    _required("ratios", JSON),
    _required("external", JSON),
    Column("published", Text),
    _required("folds", Integer),
    _required("seed", Integer),
)

patient_links = Table(
    "patient_links",
    metadata,
    _key("first_id", ForeignKey("patients.id")),
    _key("second_id", ForeignKey("patients.id")),
    _key("reason", Text),
)

# Evidence of a link that the researcher has dismissed, and whom it linked then.
unlinkings = Table(
    "unlinkings",
    metadata,
    _key("evidence", Text),  # Its digest.
    _required("first_id", ForeignKey("patients.id")),
    _required("second_id", ForeignKey("patients.id")),
    _required("reason", Text),
    _required("created_at", Text),
)

# Derived data: a digest of all that the split rests on, as of when it was last put right.
split_settled = Table("split_settled", metadata, _key("digest", Text))

videos = Table(
    "videos",
    metadata,
    _key("id", Text),  # The SHA-256 of its content.
    _required("patient_id", ForeignKey("patients.id"), index=True),
    _required("path", Text),
    _required("stamp", Text),  # Its size and time of change, which spare hashing it again.
    _required("duration_s", Float),
    Column("recorded_at", Text),
    Column("first_print", LargeBinary),
    Column("last_print", LargeBinary),
    _required("segments", JSON),
    _required("samplings", JSON),  # The rates and segments that it has been sampled with.
)

frames = Table(
    "frames",
    metadata,
    _key("id", Text),
    _required("patient_id", ForeignKey("patients.id")),
    Column("video_id", ForeignKey("videos.id"), index=True),
    _required("source", Text),
    Column("source_path", Text),  # Of a still: it tells a copy from a corrected patient.
    _required("sequence", Text),  # The frames of one video share it. Empty for a lone still.
    Column("time_s", Float),
    _required("image", Text),
    _required("sha256", Text),
    # The picture as it came in. `image` is a copy of it where a region is blacked out.
    _required("original_image", Text, default=_same_as("image")),
    _required("original_sha256", Text, default=_same_as("sha256"), index=True),
    _required("blackout", Text, default=""),  # The regions that are black in `image`.
    _required("width", Integer),
    _required("height", Integer),
    _required("chosen_by", Text),  # "sampling" or "import"; "model" biases a score.
    _required("flags", Text),  # Words, with spaces between.
    _required("held", Boolean, default=False),
    _required("by_hand", Boolean, default=False),  # Held or released, whatever the screen says.
    Column("sight", Text),  # What the screen saw, once it has looked.
    _required("cleared", Boolean, default=False),  # It and its neighbours have been screened.
    _required("in_segment", Boolean, default=True),
    _required("state", Text, default="unlabelled"),
    _required("round", Integer, default=1),
    Column("revision_id", ForeignKey("revisions.id", use_alter=True)),
    _required("review", JSON, default={}),  # The rest of `domain.review.Review`.
    Column("look", LargeBinary),  # `splits.likeness.look_of` its picture.
    Column("compared_as", Integer),  # Its patient, when it was compared with all others' frames.
    Index("ix_frames_uncompared", "patient_id", sqlite_where=text("compared_as IS NOT patient_id")),
    Index("ix_frames_in_order", "patient_id", "sequence", "time_s", "source", "in_segment"),
    Index(None, "state", "held", "patient_id"),
    Index("ix_frames_annotated", "revision_id", sqlite_where=text("revision_id IS NOT NULL")),
    Index(
        "ix_frames_annotated_in_order",
        *("patient_id", "sequence", "time_s", "source"),
        sqlite_where=text("revision_id IS NOT NULL"),
    ),
)

# Regions to black out, for one video or for one centre.
blackouts = Table(
    "blackouts",
    metadata,
    _key("id", Integer),
    Column("video_id", ForeignKey("videos.id"), unique=True),
    Column("centre_key", Text, unique=True),
    _required("regions", Text),
)

# Frames that show the same footage, though their files differ.
frame_matches = Table(
    "frame_matches",
    metadata,
    _key("first_id", ForeignKey("frames.id")),
    _key("second_id", ForeignKey("frames.id")),
    Index(None, "second_id"),
)

# Derived data: a run's suggestion, or a neighbour's revision carried over.
proposals = Table(
    "proposals",
    metadata,
    _key("id", Integer),
    _required("frame_id", ForeignKey("frames.id"), index=True),
    Column("run_id", ForeignKey("runs.id")),
    Column("source_revision_id", ForeignKey("revisions.id", use_alter=True)),
    _required("created_at", Text),
    _required("shapes", JSON),
)

people = Table(
    "people",
    metadata,
    _key("id", Integer),
    _required("name", Text),
    _required("name_key", Text, unique=True),
    _required("roles", JSON),
    _required("active", Boolean),
)

assignments = Table(
    "assignments",
    metadata,
    _key("id", Text),  # Random, so that it can travel in a pack or a task.
    _required("frame_id", ForeignKey("frames.id"), index=True),
    _required("person_id", ForeignKey("people.id")),
    _required("tier", Text),
    _required("round", Integer),
    Column("base_revision_id", ForeignKey("revisions.id", use_alter=True)),
    _required("looked_for", JSON),
    _required("created_at", Text),
    Column("closed_at", Text),
    Column("purpose", Text),  # `domain.review.Purpose`, if its answer is a blind reading.
    Column("second_id", ForeignKey("readings.id", use_alter=True)),  # Shown beside the base.
    # Several people can be calibrated on one approved frame.
    Index(
        "ix_assignments_open",
        "frame_id",
        unique=True,
        sqlite_where=text(
            "closed_at IS NULL AND coalesce(purpose, '') NOT IN ('calibration', 'mixed-in')"
        ),
    ),
    Index("ix_assignments_queue", "person_id", "tier", sqlite_where=text("closed_at IS NULL")),
)

revisions = Table(
    "revisions",
    metadata,
    _key("id", Integer),
    _required("frame_id", ForeignKey("frames.id"), index=True),
    Column("parent_id", ForeignKey("revisions.id")),
    Column("person_id", ForeignKey("people.id")),
    Column("assignment_id", ForeignKey("assignments.id")),
    _required("channel", Text),
    _required("created_at", Text),
    _required("looked_for", JSON),
    _required("areas", JSON),  # Pixels of each class.
    Column("proposal_id", ForeignKey("proposals.id")),
    # The share of labelled pixels that differ from the proposal shown, or else from its parent.
    Column("changed", Float),
    _required("tags", JSON),
    _required("unusable", Boolean),
    _required("digest", Text),
    _required("shapes", JSON),  # Last, so that reading the other columns skips it.
)

verdicts = Table(
    "verdicts",
    metadata,
    _key("id", Integer),
    _required("revision_id", ForeignKey("revisions.id"), index=True),
    _required("person_id", ForeignKey("people.id")),
    Column("assignment_id", ForeignKey("assignments.id")),
    _required("tier", Text),
    _required("decision", Text),
    _required("comment", Text),
    _required("channel", Text),
    _required("created_at", Text),
)

# What an annotator drew blind. Only `qc agreement`, and a frame's first reviewer, read it.
readings = Table(
    "readings",
    metadata,
    _key("id", Integer),
    _required("frame_id", ForeignKey("frames.id"), index=True),
    _required("assignment_id", ForeignKey("assignments.id")),
    Column("truth_id", ForeignKey("revisions.id")),  # The approved revision, in a calibration.
    _required("channel", Text),
    _required("created_at", Text),
    _required("areas", JSON),
    _required("tags", JSON),
    _required("unusable", Boolean),
    _required("shapes", JSON),
)

# Everything that came back for an assignment, once. A doubtful one keeps its whole content.
answers = Table(
    "answers",
    metadata,
    _key("id", Integer),
    _required("assignment_id", ForeignKey("assignments.id")),
    _required("digest", Text),
    _required("channel", Text),
    _required("created_at", Text),
    Column("seconds", Float),
    Column("doubt", Text),
    Column("resolution", Text),
    Column("content", JSON),
    UniqueConstraint("assignment_id", "digest"),
    Index("ix_answers_aside", "id", sqlite_where=text("doubt IS NOT NULL AND resolution IS NULL")),
)

# Each person's project in Label Studio. The one with no person holds the pictures.
label_studio_projects = Table(
    "label_studio_projects",
    metadata,
    _key("marker", Text),  # Random, and written into the project's description.
    Column("person_id", ForeignKey("people.id"), unique=True),
    Column("project_id", Integer),
    Column("project_made_at", Text),  # By the server's clock. Its ids are reused.
)

# The tasks that are in Label Studio, or on their way there.
label_studio_tasks = Table(
    "label_studio_tasks",
    metadata,
    _key("key", Text),
    _required("assignment_id", ForeignKey("assignments.id"), index=True),
    _required("user_id", Integer),
    Column("task_id", Integer),
    _required("sent_at", Text),
    _required("data_digest", Text),
    _required("vocabulary", Text),  # A digest of the classes and tags that it offers.
    _required("findings", JSON, default=[]),  # The automatic checks that it shows.
    Column("proposal_id", ForeignKey("proposals.id")),
    _required("url", Text),  # Of its picture.
    _required("pictures", JSON),  # The ids of its frame and of those shown beside it.
    Column("stamp", Text),  # The server's time of its last change, when it was last read.
    _required("seen", JSON, default={}),  # A digest of each annotation that has been read.
    _required("spent", Boolean, default=False),  # Its assignment needs no task, or a new one.
    _required("blind", Boolean, default=False),  # Its picture went missing.
    Column("retired_at", Text),  # When it left the person's stream.
    Column("notice", Text),  # What the next task tells them.
    Column("carried", JSON(none_as_null=True)),  # Their work so far, for the next task.
    _required("shown", JSON),
)

# The rest of a frame's history: holds, questions, reopenings, moves.
events = Table(
    "events",
    metadata,
    _key("id", Integer),
    _required("frame_id", ForeignKey("frames.id"), index=True),
    Column("person_id", ForeignKey("people.id")),
    _required("kind", Text),
    _required("comment", Text),
    _required("created_at", Text),
    Index(None, "kind", "frame_id"),
)

# Derived data: what `qc check` suspects of a revision. A newer revision makes it stale.
findings = Table(
    "findings",
    metadata,
    _key("id", Integer),
    _required("frame_id", ForeignKey("frames.id"), index=True),
    _required("revision_id", ForeignKey("revisions.id"), index=True),
    _required("by_model", Boolean),
    _required("rule", Text),
    Column("class_id", Integer),
    _required("suspicion", Float),
    _required("message", Text),
)

# Derived data: which revision of a frame was last checked, by the rules and by the model.
checks = Table(
    "checks",
    metadata,
    _key("frame_id", ForeignKey("frames.id")),
    _key("by_model", Boolean),
    _required("revision_id", ForeignKey("revisions.id"), index=True),
    _required("basis", Text),  # A digest of all else that the findings depend on.
)

runs = Table(
    "runs",
    metadata,
    _key("id", Integer),
    _required("name", Text, unique=True),
    _required("recipe", Text),
    _required("seed", Integer),
    Column("parent_id", ForeignKey("runs.id")),
    _required("created_at", Text),
    Column("finished_at", Text),
    Column("withdrawn_at", Text),  # When a patient whom it, or a run before it, used was erased.
    Column("checksums", JSON),  # Of its card and weights, once it is finished.
)

run_patients = Table(
    "run_patients",
    metadata,
    _key("run_id", ForeignKey("runs.id")),
    _key("patient_id", ForeignKey("patients.id")),
    _key("use", Text),  # "fitted" or "tuned".
)

run_revisions = Table(
    "run_revisions",
    metadata,
    _key("run_id", ForeignKey("runs.id")),
    _key("revision_id", ForeignKey("revisions.id")),
    _required("use", Text),
)

releases = Table(
    "releases",
    metadata,
    _key("id", Text),  # From the checksums of its files.
    _required("created_at", Text),
    _required("options", JSON),
    _required("checksums", JSON),  # Of the files that belong to no one frame.
    Column("withdrawn_at", Text),  # When one of its patients was erased.
    Column("folder", Text),  # Where it was last written.
    Column("stamp", Text),  # Of that folder's files, which spares hashing them again.
    _required("documents", JSON, default={}),  # Their text, which a newer lapdata may word anew.
)

release_revisions = Table(
    "release_revisions",
    metadata,
    _key("release_id", ForeignKey("releases.id")),
    _key("revision_id", ForeignKey("revisions.id")),
    _required("pseudonym", Text),
    Column("side", Text),
    Column("position", Integer),  # In the manifest.
    Column("centre", Integer),
    Column("fold", Integer),
    Column("time_s", Float),
    Column("review", Text),
    Column("rendering", Text),  # The digest in `renderings`.
)

# One frame's part of an export. Releases that hold the same files share the row.
renderings = Table(
    "renderings",
    metadata,
    _key("revision_id", ForeignKey("revisions.id")),
    _key("digest", Text),
    _required("content", Text),  # JSON: its pictures, its files' checksums, and its pixel counts.
    _required("regions", Text),  # JSON, for COCO.
)

# Erasures of patients. `summary` is there only while one is under way.
withdrawals = Table(
    "withdrawals",
    metadata,
    _key("id", Integer),
    _required("salt", Text),
    _required("created_at", Text),
    Column("finished_at", Text),
    Column("summary", Text),
)

# All that stays of an erased patient: hashes, by which their footage and names are known again.
withdrawn_hashes = Table(
    "withdrawn_hashes",
    metadata,
    _key("hash", Text),
    _required("withdrawal_id", ForeignKey("withdrawals.id")),
)

# Folders that `backup` has written to. A withdrawal names them, and a repair reads them.
backups = Table("backups", metadata, _key("folder", Text))
