"""Create the table of reports."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "reports",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.String(32), nullable=False, unique=True, index=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("op", sa.String(100), nullable=False, index=True),
        sa.Column("verdict", sa.String(20), nullable=False, index=True),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("case_hash", sa.String(64)),
        sa.Column("body", sa.Text, nullable=False),
    )
