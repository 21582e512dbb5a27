import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import delete, insert, update
from sqlalchemy.exc import IntegrityError

from lapdata import LapdataError, Workspace
from lapdata.store import tables
from lapdata.store.database import format_version, migrating, open_engine
from tests.workspaces import answer, approved_workspace, square, task_of, team_workspace


def test_the_migration_builds_the_schema(tmp_path):
    with Workspace.init(tmp_path).reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_an_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as old, pytest.raises(LapdataError, match=r"needs 3\.35 or newer"):
        old.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
        Workspace.init(tmp_path)
    assert not Workspace.init(tmp_path).verify().faults


def test_a_failed_migration_leaves_nothing(tmp_path):
    with pytest.raises(RuntimeError), migrating(tmp_path / "new.db"):
        raise RuntimeError
    with open_engine(tmp_path / "new.db").connect() as connection:
        assert format_version(connection) is None


def test_revisions_and_verdicts_are_append_only(tmp_path):
    workspace = team_workspace(tmp_path)
    frame = workspace.assign(count=1).handouts[0].frames[0]
    answer(workspace, task_of(workspace, frame), square())
    workspace.approve([frame], by="reviewer1")
    for table in (tables.revisions, tables.verdicts):
        for change in (delete(table), update(table).values(channel="other")):
            with pytest.raises(IntegrityError, match="append-only"), workspace.writing() as writer:
                writer.execute(change)


def test_each_connection_is_set_up_safely(tmp_path):
    workspace = Workspace.init(tmp_path)
    with workspace.reading() as connection:
        names = ("journal_mode", "synchronous", "secure_delete")
        values = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names]
    assert values == ["delete", 3, 1]
    with pytest.raises(IntegrityError, match="FOREIGN KEY"), workspace.writing() as connection:
        connection.execute(insert(tables.patient_links).values((1, 2, "nobody")))


def test_writers_wait_for_each_other(tmp_path):
    workspace = Workspace.init(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        added = list(pool.map(workspace.add_class, [f"class {n}" for n in range(12)]))
    assert sorted(item.id for item in added) == list(range(3, 15))


def test_a_newer_format_is_refused_untouched(tmp_path):
    database = Workspace.init(tmp_path).root / "lapdata.db"
    with sqlite3.connect(database) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = database.read_bytes()
    with pytest.raises(LapdataError, match="upgrade lapdata"):
        Workspace.open(tmp_path)
    assert database.read_bytes() == before


def test_a_damaged_database_is_named(tmp_path):
    (Workspace.init(tmp_path).root / "lapdata.db").write_bytes(b"not a database" * 99)
    with pytest.raises(LapdataError, match=r"lapdata\.db"):
        Workspace.open(tmp_path)


def test_a_full_disk_is_named_also_inside_a_savepoint(tmp_path):
    workspace = Workspace.init(tmp_path)
    with pytest.raises(LapdataError, match="disk is full"), workspace.writing() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        with connection.begin_nested():
            connection.execute(insert(tables.backups), {"folder": "x" * 100_000})


def test_init_after_losing_the_settings_keeps_the_work(tmp_path):
    workspace = approved_workspace(tmp_path)
    (workspace.root / "lapdata.toml").unlink()
    again = Workspace.init(workspace.root, preset="dsad")
    assert (len(again.frames()), len(again.classes())) == (8, 3)


def test_a_workspace_can_be_moved(tmp_path):
    moved = Workspace.open(shutil.move(approved_workspace(tmp_path).root, tmp_path / "100% é"))
    assert sum(moved.export().frames.values()) == 8
