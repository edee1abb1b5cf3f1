"""The store, and its history of reports."""

from collections.abc import Sequence
from pathlib import Path

from alembic.util import CommandError
from sqlalchemy import Column, insert, select

from opverify import cases
from opverify.judge.report import Report, Verdict
from opverify.messages.answers import StoredReport
from opverify.messages.history import ReportPage, ReportSummary, report_links
from opverify.store import database
from opverify.store.blobs import BlobFolder
from opverify.store.database import StoreError, as_store_error, transaction
from opverify.store.jobs import Jobs
from opverify.store.suites import Suites
from opverify.store.tables import reports


class Store:
    def __init__(self, folder: Path) -> None:
        folder = folder.expanduser().absolute()
        self._cases = BlobFolder(folder / "cases")
        self._engine = database.open_sqlite(folder / "opverify.db")
        self.jobs = Jobs(self._engine)
        self.suites = Suites(self._engine, self._cases)
        try:
            with as_store_error():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                database.migrate(self._engine)
        except CommandError as error:
            raise StoreError(f"The store is from a newer opverify; upgrade this one. {error}.") from error

    def keep(self, case: cases.Case, judged: Report) -> StoredReport:
        """Stores a report, with its case where that did not pass or was asked for."""
        url, case_url = report_links(judged.id)
        with_case = case.store_case or judged.verdict != "pass"
        report = StoredReport(**dict(judged), url=url, case_url=case_url if with_case else None)
        self.add(report, cases.to_case_file(case) if with_case else None)
        return report

    def add(self, report: Report, case_file: Sequence[memoryview] | None = None) -> None:
        with as_store_error():  # the file first, so that no report names a case that is not there
            case_hash = None if case_file is None else self._cases.put(case_file)
        row = {name: getattr(report, name) for name in ("id", "created_at", "op", "verdict", "summary")}
        row |= {"case_hash": case_hash, "body": report.model_dump_json()}
        with transaction(self._engine) as connection:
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
        rows, next_cursor = database.page(self._engine, query, limit, cursor, op=op, verdict=verdict)
        summaries = [ReportSummary.model_validate(row, from_attributes=True) for row in rows]
        return ReportPage(reports=summaries, next_cursor=next_cursor)

    def check(self) -> None:
        self.page(limit=1)

    def close(self) -> None:
        self._engine.dispose()

    def _field(self, column: Column[str], id: str) -> str | None:
        with transaction(self._engine) as connection:
            return connection.scalar(select(column).where(reports.c.id == id))
