"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "backups",
        sa.Column("folder", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("folder", name="pk_backups"),
    )
    op.create_table(
        "classes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("colour", sa.Text(), nullable=False),
        sa.Column("aliases", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_classes"),
    )
    op.create_table(
        "patients",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pseudonym", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("name_key", sa.Text(), nullable=False),
        sa.Column("centre", sa.Text(), nullable=False),
        sa.Column("centre_key", sa.Text(), nullable=False),
        sa.Column("procedure", sa.Text(), nullable=False),
        sa.Column("side", sa.Text(), nullable=True),
        sa.Column("side_fixed", sa.Boolean(), nullable=False),
        sa.Column("side_reason", sa.Text(), nullable=True),
        sa.Column("side_before", sa.Text(), nullable=True),
        sa.Column("fold", sa.Integer(), nullable=True),
        sa.Column("renamed_to", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["renamed_to"], ["patients.id"], name="fk_patients_renamed_to"),
        sa.PrimaryKeyConstraint("id", name="pk_patients"),
        sa.UniqueConstraint("name_key", "centre_key", name="uq_patients_name_key_centre_key"),
        sa.UniqueConstraint("pseudonym", name="uq_patients_pseudonym"),
    )
    op.create_table(
        "people",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("name_key", sa.Text(), nullable=False),
        sa.Column("roles", sa.JSON(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_people"),
        sa.UniqueConstraint("name_key", name="uq_people_name_key"),
    )
    op.create_table(
        "releases",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("checksums", sa.JSON(), nullable=False),
        sa.Column("withdrawn_at", sa.Text(), nullable=True),
        sa.Column("folder", sa.Text(), nullable=True),
        sa.Column("stamp", sa.Text(), nullable=True),
        sa.Column("documents", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_releases"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("recipe", sa.Text(), nullable=False),
        sa.Column("seed", sa.Integer(), nullable=False),
        sa.Column("parent_id", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("finished_at", sa.Text(), nullable=True),
        sa.Column("withdrawn_at", sa.Text(), nullable=True),
        sa.Column("checksums", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["parent_id"], ["runs.id"], name="fk_runs_parent_id"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.UniqueConstraint("name", name="uq_runs_name"),
    )
    op.create_table(
        "split_plan",
        sa.Column("ratios", sa.JSON(), nullable=False),
        sa.Column("external", sa.JSON(), nullable=False),
        sa.Column("published", sa.Text(), nullable=True),
        sa.Column("folds", sa.Integer(), nullable=False),
        sa.Column("seed", sa.Integer(), nullable=False),
    )
    op.create_table(
        "withdrawals",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("salt", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("finished_at", sa.Text(), nullable=True),
        sa.Column("summary", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_withdrawals"),
    )
    op.create_table(
        "label_studio_projects",
        sa.Column("marker", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Integer(), nullable=True),
        sa.Column("project_id", sa.Integer(), nullable=True),
        sa.Column("project_made_at", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name="fk_label_studio_projects_person_id"
        ),
        sa.PrimaryKeyConstraint("marker", name="pk_label_studio_projects"),
        sa.UniqueConstraint("person_id", name="uq_label_studio_projects_person_id"),
    )
    op.create_table(
        "patient_links",
        sa.Column("first_id", sa.Integer(), nullable=False),
        sa.Column("second_id", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["first_id"], ["patients.id"], name="fk_patient_links_first_id"),
        sa.ForeignKeyConstraint(["second_id"], ["patients.id"], name="fk_patient_links_second_id"),
        sa.PrimaryKeyConstraint("first_id", "second_id", "reason", name="pk_patient_links"),
    )
    op.create_table(
        "unlinkings",
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("first_id", sa.Integer(), nullable=False),
        sa.Column("second_id", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["first_id"], ["patients.id"], name="fk_unlinkings_first_id"),
        sa.ForeignKeyConstraint(["second_id"], ["patients.id"], name="fk_unlinkings_second_id"),
        sa.PrimaryKeyConstraint("evidence", name="pk_unlinkings"),
    )
    op.create_table(
        "split_settled",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_split_settled"),
    )
    op.create_table(
        "run_patients",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("use", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["patient_id"], ["patients.id"], name="fk_run_patients_patient_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_run_patients_run_id"),
        sa.PrimaryKeyConstraint("run_id", "patient_id", "use", name="pk_run_patients"),
    )
    op.create_table(
        "videos",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("stamp", sa.Text(), nullable=False),
        sa.Column("duration_s", sa.Float(), nullable=False),
        sa.Column("recorded_at", sa.Text(), nullable=True),
        sa.Column("first_print", sa.LargeBinary(), nullable=True),
        sa.Column("last_print", sa.LargeBinary(), nullable=True),
        sa.Column("segments", sa.JSON(), nullable=False),
        sa.Column("samplings", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["patient_id"], ["patients.id"], name="fk_videos_patient_id"),
        sa.PrimaryKeyConstraint("id", name="pk_videos"),
    )
    op.create_index("ix_videos_patient_id", "videos", ["patient_id"])

    op.create_table(
        "withdrawn_hashes",
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("withdrawal_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["withdrawal_id"], ["withdrawals.id"], name="fk_withdrawn_hashes_withdrawal_id"
        ),
        sa.PrimaryKeyConstraint("hash", name="pk_withdrawn_hashes"),
    )
    op.create_table(
        "blackouts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("video_id", sa.Text(), nullable=True),
        sa.Column("centre_key", sa.Text(), nullable=True),
        sa.Column("regions", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["video_id"], ["videos.id"], name="fk_blackouts_video_id"),
        sa.PrimaryKeyConstraint("id", name="pk_blackouts"),
        sa.UniqueConstraint("centre_key", name="uq_blackouts_centre_key"),
        sa.UniqueConstraint("video_id", name="uq_blackouts_video_id"),
    )
    op.create_table(
        "frames",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("video_id", sa.Text(), nullable=True),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("source_path", sa.Text(), nullable=True),
        sa.Column("sequence", sa.Text(), nullable=False),
        sa.Column("time_s", sa.Float(), nullable=True),
        sa.Column("image", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("original_image", sa.Text(), nullable=False),
        sa.Column("original_sha256", sa.Text(), nullable=False),
        sa.Column("blackout", sa.Text(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("height", sa.Integer(), nullable=False),
        sa.Column("chosen_by", sa.Text(), nullable=False),
        sa.Column("flags", sa.Text(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("by_hand", sa.Boolean(), nullable=False),
        sa.Column("sight", sa.Text(), nullable=True),
        sa.Column("cleared", sa.Boolean(), nullable=False),
        sa.Column("in_segment", sa.Boolean(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=True),
        sa.Column("review", sa.JSON(), nullable=False),
        sa.Column("look", sa.LargeBinary(), nullable=True),
        sa.Column("compared_as", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["patient_id"], ["patients.id"], name="fk_frames_patient_id"),
        sa.ForeignKeyConstraint(["revision_id"], ["revisions.id"], name="fk_frames_revision_id"),
        sa.ForeignKeyConstraint(["video_id"], ["videos.id"], name="fk_frames_video_id"),
        sa.PrimaryKeyConstraint("id", name="pk_frames"),
    )
    op.create_index(
        "ix_frames_annotated",
        "frames",
        ["revision_id"],
        sqlite_where=sa.text("revision_id IS NOT NULL"),
    )
    op.create_index("ix_frames_original_sha256", "frames", ["original_sha256"])
    op.create_index(
        "ix_frames_in_order", "frames", ["patient_id", "sequence", "time_s", "source", "in_segment"]
    )
    op.create_index(
        "ix_frames_annotated_in_order",
        "frames",
        ["patient_id", "sequence", "time_s", "source"],
        sqlite_where=sa.text("revision_id IS NOT NULL"),
    )
    op.create_index("ix_frames_state_held_patient_id", "frames", ["state", "held", "patient_id"])
    op.create_index(
        "ix_frames_uncompared",
        "frames",
        ["patient_id"],
        sqlite_where=sa.text("compared_as IS NOT patient_id"),
    )
    op.create_index("ix_frames_video_id", "frames", ["video_id"])

    op.create_table(
        "assignments",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("frame_id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Integer(), nullable=False),
        sa.Column("tier", sa.Text(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("base_revision_id", sa.Integer(), nullable=True),
        sa.Column("looked_for", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("closed_at", sa.Text(), nullable=True),
        sa.Column("purpose", sa.Text(), nullable=True),
        sa.Column("second_id", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(
            ["base_revision_id"], ["revisions.id"], name="fk_assignments_base_revision_id"
        ),
        sa.ForeignKeyConstraint(["frame_id"], ["frames.id"], name="fk_assignments_frame_id"),
        sa.ForeignKeyConstraint(["person_id"], ["people.id"], name="fk_assignments_person_id"),
        sa.ForeignKeyConstraint(["second_id"], ["readings.id"], name="fk_assignments_second_id"),
        sa.PrimaryKeyConstraint("id", name="pk_assignments"),
    )
    op.create_index("ix_assignments_frame_id", "assignments", ["frame_id"])
    op.create_index(
        "ix_assignments_open",
        "assignments",
        ["frame_id"],
        unique=True,
        sqlite_where=sa.text(
            "closed_at IS NULL AND coalesce(purpose, '') NOT IN ('calibration', 'mixed-in')"
        ),
    )
    op.create_index(
        "ix_assignments_queue",
        "assignments",
        ["person_id", "tier"],
        sqlite_where=sa.text("closed_at IS NULL"),
    )

    op.create_table(
        "events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("frame_id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Integer(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["frame_id"], ["frames.id"], name="fk_events_frame_id"),
        sa.ForeignKeyConstraint(["person_id"], ["people.id"], name="fk_events_person_id"),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
    )
    op.create_index("ix_events_frame_id", "events", ["frame_id"])
    op.create_index("ix_events_kind_frame_id", "events", ["kind", "frame_id"])

    op.create_table(
        "frame_matches",
        sa.Column("first_id", sa.Text(), nullable=False),
        sa.Column("second_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["first_id"], ["frames.id"], name="fk_frame_matches_first_id"),
        sa.ForeignKeyConstraint(["second_id"], ["frames.id"], name="fk_frame_matches_second_id"),
        sa.PrimaryKeyConstraint("first_id", "second_id", name="pk_frame_matches"),
    )
    op.create_index("ix_frame_matches_second_id", "frame_matches", ["second_id"])

    op.create_table(
        "proposals",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("frame_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=True),
        sa.Column("source_revision_id", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("shapes", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["frame_id"], ["frames.id"], name="fk_proposals_frame_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_proposals_run_id"),
        sa.ForeignKeyConstraint(
            ["source_revision_id"], ["revisions.id"], name="fk_proposals_source_revision_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_proposals"),
    )
    op.create_index("ix_proposals_frame_id", "proposals", ["frame_id"])

    op.create_table(
        "answers",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("assignment_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Float(), nullable=True),
        sa.Column("doubt", sa.Text(), nullable=True),
        sa.Column("resolution", sa.Text(), nullable=True),
        sa.Column("content", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(
            ["assignment_id"], ["assignments.id"], name="fk_answers_assignment_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_answers"),
        sa.UniqueConstraint("assignment_id", "digest", name="uq_answers_assignment_id_digest"),
    )
    op.create_index(
        "ix_answers_aside",
        "answers",
        ["id"],
        sqlite_where=sa.text("doubt IS NOT NULL AND resolution IS NULL"),
    )

    op.create_table(
        "label_studio_tasks",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("assignment_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.Integer(), nullable=True),
        sa.Column("sent_at", sa.Text(), nullable=False),
        sa.Column("data_digest", sa.Text(), nullable=False),
        sa.Column("vocabulary", sa.Text(), nullable=False),
        sa.Column("findings", sa.JSON(), nullable=False),
        sa.Column("proposal_id", sa.Integer(), nullable=True),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("pictures", sa.JSON(), nullable=False),
        sa.Column("stamp", sa.Text(), nullable=True),
        sa.Column("seen", sa.JSON(), nullable=False),
        sa.Column("spent", sa.Boolean(), nullable=False),
        sa.Column("blind", sa.Boolean(), nullable=False),
        sa.Column("retired_at", sa.Text(), nullable=True),
        sa.Column("notice", sa.Text(), nullable=True),
        sa.Column("carried", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("shown", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["assignment_id"], ["assignments.id"], name="fk_label_studio_tasks_assignment_id"
        ),
        sa.ForeignKeyConstraint(
            ["proposal_id"], ["proposals.id"], name="fk_label_studio_tasks_proposal_id"
        ),
        sa.PrimaryKeyConstraint("key", name="pk_label_studio_tasks"),
    )
    op.create_index("ix_label_studio_tasks_assignment_id", "label_studio_tasks", ["assignment_id"])

    op.create_table(
        "revisions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("frame_id", sa.Text(), nullable=False),
        sa.Column("parent_id", sa.Integer(), nullable=True),
        sa.Column("person_id", sa.Integer(), nullable=True),
        sa.Column("assignment_id", sa.Text(), nullable=True),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("looked_for", sa.JSON(), nullable=False),
        sa.Column("areas", sa.JSON(), nullable=False),
        sa.Column("proposal_id", sa.Integer(), nullable=True),
        sa.Column("changed", sa.Float(), nullable=True),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("unusable", sa.Boolean(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("shapes", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["assignment_id"], ["assignments.id"], name="fk_revisions_assignment_id"
        ),
        sa.ForeignKeyConstraint(["frame_id"], ["frames.id"], name="fk_revisions_frame_id"),
        sa.ForeignKeyConstraint(["parent_id"], ["revisions.id"], name="fk_revisions_parent_id"),
        sa.ForeignKeyConstraint(["person_id"], ["people.id"], name="fk_revisions_person_id"),
        sa.ForeignKeyConstraint(["proposal_id"], ["proposals.id"], name="fk_revisions_proposal_id"),
        sa.PrimaryKeyConstraint("id", name="pk_revisions"),
    )
    op.create_index("ix_revisions_frame_id", "revisions", ["frame_id"])

    op.create_table(
        "checks",
        sa.Column("frame_id", sa.Text(), nullable=False),
        sa.Column("by_model", sa.Boolean(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["frame_id"], ["frames.id"], name="fk_checks_frame_id"),
        sa.ForeignKeyConstraint(["revision_id"], ["revisions.id"], name="fk_checks_revision_id"),
        sa.PrimaryKeyConstraint("frame_id", "by_model", name="pk_checks"),
    )
    op.create_index("ix_checks_revision_id", "checks", ["revision_id"])

    op.create_table(
        "findings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("frame_id", sa.Text(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("by_model", sa.Boolean(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("class_id", sa.Integer(), nullable=True),
        sa.Column("suspicion", sa.Float(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["frame_id"], ["frames.id"], name="fk_findings_frame_id"),
        sa.ForeignKeyConstraint(["revision_id"], ["revisions.id"], name="fk_findings_revision_id"),
        sa.PrimaryKeyConstraint("id", name="pk_findings"),
    )
    op.create_index("ix_findings_frame_id", "findings", ["frame_id"])
    op.create_index("ix_findings_revision_id", "findings", ["revision_id"])

    op.create_table(
        "readings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("frame_id", sa.Text(), nullable=False),
        sa.Column("assignment_id", sa.Text(), nullable=False),
        sa.Column("truth_id", sa.Integer(), nullable=True),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.Column("areas", sa.JSON(), nullable=False),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("unusable", sa.Boolean(), nullable=False),
        sa.Column("shapes", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["assignment_id"], ["assignments.id"], name="fk_readings_assignment_id"
        ),
        sa.ForeignKeyConstraint(["frame_id"], ["frames.id"], name="fk_readings_frame_id"),
        sa.ForeignKeyConstraint(["truth_id"], ["revisions.id"], name="fk_readings_truth_id"),
        sa.PrimaryKeyConstraint("id", name="pk_readings"),
    )
    op.create_index("ix_readings_frame_id", "readings", ["frame_id"])

    op.create_table(
        "release_revisions",
        sa.Column("release_id", sa.Text(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("pseudonym", sa.Text(), nullable=False),
        sa.Column("side", sa.Text(), nullable=True),
        sa.Column("position", sa.Integer(), nullable=True),
        sa.Column("centre", sa.Integer(), nullable=True),
        sa.Column("fold", sa.Integer(), nullable=True),
        sa.Column("time_s", sa.Float(), nullable=True),
        sa.Column("review", sa.Text(), nullable=True),
        sa.Column("rendering", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["release_id"], ["releases.id"], name="fk_release_revisions_release_id"
        ),
        sa.ForeignKeyConstraint(
            ["revision_id"], ["revisions.id"], name="fk_release_revisions_revision_id"
        ),
        sa.PrimaryKeyConstraint("release_id", "revision_id", name="pk_release_revisions"),
    )
    op.create_table(
        "renderings",
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.Column("regions", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["revision_id"], ["revisions.id"], name="fk_renderings_revision_id"
        ),
        sa.PrimaryKeyConstraint("revision_id", "digest", name="pk_renderings"),
    )
    op.create_table(
        "run_revisions",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("use", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["revision_id"], ["revisions.id"], name="fk_run_revisions_revision_id"
        ),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_run_revisions_run_id"),
        sa.PrimaryKeyConstraint("run_id", "revision_id", name="pk_run_revisions"),
    )
    op.create_table(
        "verdicts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("revision_id", sa.Integer(), nullable=False),
        sa.Column("person_id", sa.Integer(), nullable=False),
        sa.Column("assignment_id", sa.Text(), nullable=True),
        sa.Column("tier", sa.Text(), nullable=False),
        sa.Column("decision", sa.Text(), nullable=False),
        sa.Column("comment", sa.Text(), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["assignment_id"], ["assignments.id"], name="fk_verdicts_assignment_id"
        ),
        sa.ForeignKeyConstraint(["person_id"], ["people.id"], name="fk_verdicts_person_id"),
        sa.ForeignKeyConstraint(["revision_id"], ["revisions.id"], name="fk_verdicts_revision_id"),
        sa.PrimaryKeyConstraint("id", name="pk_verdicts"),
    )
    op.create_index("ix_verdicts_revision_id", "verdicts", ["revision_id"])

    # A migration that rebuilds one of these tables drops its triggers and must make them again.
    for table in ("revisions", "verdicts", "readings"):
        for change in ("update", "delete"):
            op.execute(
                f"CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table} "
                f"BEGIN SELECT RAISE(ABORT, '{table} are append-only'); END"
            )
