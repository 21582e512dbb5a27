"""Opening a workspace of an older format, with a second migration that is made here."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from lapdata import LapdataError, Workspace
from lapdata.store import database
from lapdata.system.assets import bundled
from tests.kept import annotate, approve, contents, copy_of, sql
from tests.workspaces import team_workspace

MIGRATION = """
import sqlalchemy as sa
from alembic import op
from lapdata.store.database import GUARDS

revision, down_revision = "9000", {earlier!r}

def upgrade():
    with op.batch_alter_table("revisions", recreate="always") as table:
        table.add_column(sa.Column("added", sa.Text()))
    op.execute(GUARDS["revisions_no_update"])
    op.execute(GUARDS["revisions_no_delete"])
    op.execute({then!r})
"""
FORMAT = database.FORMAT_VERSION
KEPT = f"lapdata-format-{FORMAT}.db"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    workspace = team_workspace(tmp_path_factory.mktemp("older"))
    annotate(workspace, frame := workspace.frames()[0].id)
    approve(workspace, frame)
    return workspace


@pytest.fixture
def older(template, tmp_path):
    return copy_of(template, tmp_path / "older")


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Become a lapdata with one more migration, which ends with this SQL."""

    def to(then="SELECT 1"):
        folder = shutil.copytree(bundled("migrations"), tmp_path / "migrations")
        (folder / "versions" / "9000.py").write_text(MIGRATION.format(earlier=FORMAT, then=then))
        monkeypatch.setattr(database, "bundled", lambda _: folder)
        monkeypatch.setattr(database, "FORMAT_VERSION", "9000")

    return to


def dump(file):
    with closing(sqlite3.connect(file)) as connection:
        return sorted(connection.iterdump())


def test_it_is_copied_and_then_migrated(older, upgrade, caplog):
    before, revisions = dump(older.root / "lapdata.db"), sql(older, "SELECT * FROM revisions")
    upgrade()
    newer = Workspace.open(older.root)
    assert KEPT in caplog.text
    assert dump(older.root / KEPT) == before
    assert sql(newer, "SELECT * FROM revisions") == [(*row, None) for row in revisions]
    assert newer.verify().faults == []
    migrated = contents(newer.root)
    Workspace.open(newer.root)
    assert contents(newer.root) == migrated
    assert newer.withdraw("a", erase=True).finished
    assert not (newer.root / KEPT).exists()


@pytest.mark.parametrize(
    ("then", "cause"),
    [
        ("DELETE FROM answers", "lose rows of answers"),
        ("DROP TABLE answers", "lose rows of answers"),
        ("UPDATE frames SET patient_id = 99", "break references"),
        ("DROP TRIGGER revisions_no_delete", "without the triggers revisions_no_delete"),
        ("SELECT * FROM nowhere", "no such table"),
    ],
)
def test_a_harmful_migration_changes_nothing(older, upgrade, then, cause):
    before = dump(older.root / "lapdata.db")
    upgrade(then)
    with pytest.raises(LapdataError, match=cause):
        Workspace.open(older.root)
    assert dump(older.root / "lapdata.db") == before


def test_a_newer_workspace_is_refused_untouched_whatever_its_settings(older):
    with closing(sqlite3.connect(older.root / "lapdata.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9000'")
    (older.root / "lapdata.toml").write_text("invented_later = true")
    before = contents(older.root)
    with pytest.raises(LapdataError, match="upgrade lapdata"):
        Workspace.open(older.root)
    (older.root / "lapdata.toml").unlink()
    del before["lapdata.toml"]
    with pytest.raises(LapdataError, match="upgrade lapdata"):
        Workspace.init(older.root)
    assert contents(older.root) == before


def test_an_emptied_database_is_not_taken_for_a_new_one(older):
    (older.root / "lapdata.db").write_bytes(b"")
    with pytest.raises(LapdataError, match="is empty; restore it"):
        Workspace.open(older.root)
