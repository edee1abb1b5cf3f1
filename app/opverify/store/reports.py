"""The history of reports."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from alembic.util import CommandError
from sqlalchemy import Column, Connection, insert, select
from sqlalchemy.exc import SQLAlchemyError

from opverify import cases
from opverify.judge.report import Report, Verdict
from opverify.messages.answers import StoredReport
from opverify.messages.history import ReportPage, ReportSummary
from opverify.store import database
from opverify.store.blobs import BlobFolder
from opverify.store.tables import reports


class StoreError(Exception):
    """The store cannot be read or written, which is no fault of the caller's."""


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except (OSError, SQLAlchemyError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "orig", None) or error
        raise StoreError(f"The store is unavailable: {cause}.") from error


class Store:
    def __init__(self, folder: Path) -> None:
        folder = folder.expanduser().absolute()
        self._cases = BlobFolder(folder / "cases")
        self._engine = database.open_sqlite(folder / "opverify.db")
        try:
            with _as_store_error():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                database.migrate(self._engine)
        except CommandError as error:
            raise StoreError(f"The store is from a newer opverify; upgrade this one. {error}.") from error

    def keep(self, case: cases.Case, judged: Report) -> StoredReport:
        """Stores a report, with its case where that did not pass or was asked for."""
        url, with_case = f"/v1/reports/{judged.id}", case.store_case or judged.verdict != "pass"
        report = StoredReport(**dict(judged), url=url, case_url=f"{url}/case" if with_case else None)
        self.add(report, cases.to_case_file(case) if with_case else None)
        return report

    def add(self, report: Report, case_file: Sequence[memoryview] | None = None) -> None:
        with _as_store_error():  # the file first, so that no report names a case that is not there
            case_hash = None if case_file is None else self._cases.put(case_file)
        row = {name: getattr(report, name) for name in ("id", "created_at", "op", "verdict", "summary")}
        row |= {"case_hash": case_hash, "body": report.model_dump_json()}
        with self._transaction() as connection:
            connection.execute(insert(reports), row)

    def report_json(self, id: str) -> str | None:
        """The report as it was written, whatever has changed in its schema since."""
        return self._field(reports.c.body, id)

    def case_file(self, id: str) -> Path | None:
        digest = self._field(reports.c.case_hash, id)
        return path if digest and (path := self._cases.path(digest)).exists() else None

    def page(
        self, limit: int, cursor: int | None = None, op: str | None = None, verdict: Verdict | None = None
    ) -> ReportPage:
        columns = reports.c["position", "id", "created_at", "op", "verdict", "summary"]
        query = select(*columns, reports.c.case_hash.is_not(None).label("has_case"))
        filters = {"op": op, "verdict": verdict}
        query = query.filter_by(**{name: value for name, value in filters.items() if value is not None})
        if cursor is not None:
            query = query.where(reports.c.position <= cursor)
        with self._transaction() as connection:
            rows = connection.execute(query.order_by(reports.c.position.desc()).limit(limit + 1)).all()
        return ReportPage(
            reports=[ReportSummary.model_validate(row, from_attributes=True) for row in rows[:limit]],
            next_cursor=rows[limit].position if len(rows) > limit else None,
        )

    def check(self) -> None:
        self.page(limit=1)

    def close(self) -> None:
        self._engine.dispose()

    def _field(self, column: Column[str], id: str) -> str | None:
        with self._transaction() as connection:
            return connection.scalar(select(column).where(reports.c.id == id))

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with _as_store_error(), self._engine.begin() as connection:
            yield connection
