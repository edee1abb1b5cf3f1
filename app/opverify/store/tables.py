"""The schema. Every change to it needs a migration in `migrations/versions`."""

from sqlalchemy import BigInteger, Column, DateTime, Integer, MetaData, String, Table, Text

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
