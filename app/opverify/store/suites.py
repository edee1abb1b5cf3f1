"""Suites: the cases that have been handed out, and what came of each."""

import contextlib
import reprlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Engine, insert, select, update
from sqlalchemy.exc import IntegrityError

from opverify.judge.report import Diagnosis, Verdict
from opverify.store.blobs import BlobFolder
from opverify.store.database import NotFound, as_store_error, transaction
from opverify.store.tables import suite_cases, suites
from opverify.sweeps import SweepSpec


class Header(NamedTuple):
    id: str
    created_at: datetime
    spec: SweepSpec
    size: int


class Outcome(BaseModel):
    report: str
    verdict: Verdict
    diagnosis: Diagnosis | None
    elements: int


@dataclass(frozen=True)
class Suites:
    _engine: Engine
    _files: BlobFolder

    def add(self, spec: SweepSpec, size: int) -> Header:
        header = Header(uuid.uuid4().hex, datetime.now(UTC), spec, size)
        with transaction(self._engine) as connection:
            connection.execute(insert(suites), header._asdict() | {"spec": spec.model_dump_json()})
        return header

    def get(self, id: str) -> Header:
        with transaction(self._engine) as connection:
            row = connection.execute(select(suites).where(suites.c.id == id)).first()
        if row is None:
            raise NotFound(f"There is no suite {reprlib.repr(id)}.")
        return Header(row.id, row.created_at, SweepSpec.model_validate_json(row.spec), row.size)

    def case_file(self, id: str, number: int) -> Path | None:
        with transaction(self._engine) as connection:
            digest = connection.scalar(select(suite_cases.c.case_hash).where(_is(id, number)))
        return path if digest and (path := self._files.path(digest)).exists() else None

    def add_case(self, id: str, number: int, pieces: Sequence[memoryview]) -> Path:
        with as_store_error():
            digest = self._files.put(pieces)
            # It is there already if two asked at once, or if its file was deleted.
            with contextlib.suppress(IntegrityError), self._engine.begin() as connection:
                connection.execute(insert(suite_cases), {"suite": id, "number": number, "case_hash": digest})
        return self._files.path(digest)

    def record(self, id: str, number: int, outcome: Outcome) -> None:
        with transaction(self._engine) as connection:
            connection.execute(
                update(suite_cases).where(_is(id, number)), {"outcome": outcome.model_dump_json()}
            )

    def outcomes(self, id: str) -> dict[int, Outcome]:
        query = select(*suite_cases.c["number", "outcome"]).where(suite_cases.c.suite == id)
        with transaction(self._engine) as connection:
            rows = connection.execute(query.order_by(suite_cases.c.number)).all()
        return {row.number: Outcome.model_validate_json(row.outcome) for row in rows if row.outcome}


def _is(id: str, number: int) -> ColumnElement[bool]:
    return (suite_cases.c.suite == id) & (suite_cases.c.number == number)
