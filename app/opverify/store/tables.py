"""The schema. Every change to it needs a migration in `migrations/versions`."""

from sqlalchemy import BigInteger, Column, DateTime, ForeignKey, Integer, MetaData, String, Table, Text

metadata = MetaData()

reports = Table(
    "reports",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", String(32), nullable=False, unique=True, index=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("op", String(100), nullable=False, index=True),
    Column("verdict", String(20), nullable=False, index=True),
    Column("summary", Text, nullable=False),
    Column("case_hash", String(64)),
    Column("body", Text, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", String(32), nullable=False, unique=True, index=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("updated_at", DateTime(timezone=True), nullable=False),
    Column("op", String(100), nullable=False),
    Column("status", String(20), nullable=False, index=True),
    Column("verdict", String(20)),
    Column("request", Text, nullable=False),
    Column("progress", Text, nullable=False),
    Column("state", Text),
    Column("result", Text),
    Column("error", Text),
)

suites = Table(
    "suites",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("spec", Text, nullable=False),
    Column("size", Integer, nullable=False),
)

suite_cases = Table(
    "suite_cases",
    metadata,
    Column("suite", String(32), ForeignKey("suites.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("case_hash", String(64), nullable=False),
    Column("outcome", Text),
)
