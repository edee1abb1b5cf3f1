"""Jobs. Each row has all that is needed to go on from where it was last saved."""

import reprlib
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Engine, Row, func, insert, select, update

from opverify.messages.jobs import UNFINISHED, Job, JobPage, JobResult, JobSummary, Status, SweepRequest
from opverify.store.database import NotFound, page, transaction
from opverify.store.tables import jobs
from opverify.sweeps import Progress

_IS_UNFINISHED = jobs.c.status.in_(UNFINISHED)


class Unfinished(NamedTuple):
    id: str
    request: str
    state: str | None


@dataclass(frozen=True)
class Jobs:
    _engine: Engine

    def add(self, request: SweepRequest, progress: Progress) -> Job:
        now = datetime.now(UTC)
        row = {"id": uuid.uuid4().hex, "created_at": now, "updated_at": now, "op": request.op}
        row |= {"request": request.model_dump_json(), "progress": progress.model_dump_json()}
        with transaction(self._engine) as connection:
            connection.execute(insert(jobs), row | {"status": "queued"})
        return self.get(str(row["id"]))

    def get(self, id: str) -> Job:
        with transaction(self._engine) as connection:
            row = connection.execute(select(jobs).where(jobs.c.id == id)).first()
        if row is None:
            raise NotFound(f"There is no job {reprlib.repr(id)}. /v1/jobs lists them.")
        has_result = row.result and row.status not in UNFINISHED
        return Job(
            **dict(_summary(row)),
            request=SweepRequest.model_validate_json(row.request),
            result=JobResult.model_validate_json(row.result) if has_result else None,
            error=row.error,
        )

    def page(self, limit: int, cursor: int | None = None, status: Status | None = None) -> JobPage:
        query = select(*jobs.c[("position", *JobSummary.model_fields)])
        rows, next_cursor = page(self._engine, query, limit, cursor, status=status)
        return JobPage(jobs=list(map(_summary, rows)), next_cursor=next_cursor)

    def count_unfinished(self) -> int:
        with transaction(self._engine) as connection:
            return connection.scalar(select(func.count()).where(_IS_UNFINISHED)) or 0

    def longest_waiting(self) -> Unfinished | None:
        query = select(*jobs.c[Unfinished._fields]).where(_IS_UNFINISHED).order_by(jobs.c.updated_at)
        with transaction(self._engine) as connection:
            row = connection.execute(query.limit(1)).first()
        return Unfinished(*row) if row else None

    def save(self, id: str, state: str | None, progress: Progress, result: JobResult) -> None:
        """Without a state, the job is done."""
        self._change(
            id,
            status="done" if state is None else "running",
            state=state,
            progress=progress.model_dump_json(),
            result=result.model_dump_json(),
            verdict=result.verdict,
        )

    def start(self, id: str) -> None:
        self._change(id, status="running")

    def end(self, id: str, status: Status, error: str | None = None) -> None:
        self._change(id, status=status, state=None, error=error)

    def _change(self, id: str, **values: Any) -> None:
        """A job that has ended stays as it is, so that a step in progress cannot undo a cancellation."""
        change = update(jobs).where(jobs.c.id == id, _IS_UNFINISHED)
        with transaction(self._engine) as connection:
            connection.execute(change.values(updated_at=datetime.now(UTC), **values))


def _summary(row: Row[Any]) -> JobSummary:
    fields = {name: getattr(row, name) for name in JobSummary.model_fields}
    verdict = None if row.status in UNFINISHED else row.verdict
    return JobSummary(**fields | {"progress": Progress.model_validate_json(row.progress), "verdict": verdict})
