"""lapdata passes its own connection. By hand: `alembic -x database=FILE upgrade head`."""

from pathlib import Path

from alembic import context
from sqlalchemy import Connection

from lapdata.store.database import open_engine, transaction
from lapdata.store.tables import metadata


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    path = Path(context.get_x_argument(as_dictionary=True)["database"])
    with transaction(open_engine(path, foreign_keys=False), path, write=True) as own:
        run(own)
