"""Opens the database, and brings its schema up to date."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from sqlalchemy import URL, Connection, Engine, Row, Select, create_engine, event
from sqlalchemy.exc import SQLAlchemyError


class StoreError(Exception):
    """The store cannot be read or written, which is no fault of the caller's."""


class NotFound(Exception):
    """There is no such job, suite or part of one."""


@contextmanager
def as_store_error() -> Iterator[None]:
    try:
        yield
    except (OSError, SQLAlchemyError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "orig", None) or error
        raise StoreError(f"The store is unavailable: {cause}.") from error


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    with as_store_error(), engine.begin() as connection:
        yield connection


def page(
    engine: Engine, query: Select[Any], limit: int, cursor: int | None, **filters: str | None
) -> tuple[Sequence[Row[Any]], int | None]:
    """Rows by falling `position`, and the cursor of the next page."""
    position = query.selected_columns.position
    query = query.filter_by(**{name: value for name, value in filters.items() if value is not None})
    if cursor is not None:
        query = query.where(position <= cursor)
    with transaction(engine) as connection:
        rows = connection.execute(query.order_by(position.desc()).limit(limit + 1)).all()
    return rows[:limit], rows[limit].position if len(rows) > limit else None


def open_sqlite(path: Path) -> Engine:
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # Readers never wait for the writer, and a commit survives the process without waiting for the disk.
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")

    return engine


def migrate(engine: Engine) -> None:
    config = Config()
    config.set_main_option("script_location", "opverify.store:migrations")
    with engine.begin() as connection:
        if engine.name == "sqlite":  # its driver would run schema changes outside any transaction
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
