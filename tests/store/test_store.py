import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from opverify.judge.report import Report
from opverify.store import Store, StoreError, database, tables

CASE = [memoryview(b"one "), memoryview(b"case")]


def report(op="lrn", verdict="pass"):
    return Report(verdict=verdict, summary="It's fine; DROP TABLE reports", op=op, attrs={}, results={})


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "a folder? 100%")) as opened:
        yield opened


def test_reports_and_cases_outlast_the_store(tmp_path):
    kept, bare = report(), report()
    with closing(Store(tmp_path)) as store:
        store.add(kept, CASE)
        store.add(bare)
    with closing(Store(tmp_path)) as store:
        assert Report.model_validate_json(store.report_json(kept.id)) == kept
        assert store.case_file(kept.id).read_bytes() == b"one case"
        assert store.case_file(bare.id) is None
        assert store.report_json("absent") is None
        assert store.page(1).reports[0].created_at == bare.created_at


def test_the_same_case_is_kept_once(store):
    first, second = report(), report()
    store.add(first, CASE)
    store.add(second, [memoryview(b"one case")])
    assert store.case_file(first.id) == store.case_file(second.id)


def test_pages_hold_each_report_once_while_more_arrive(store):
    added = [report() for _ in range(6)]
    for each in added:
        store.add(each)
    first = store.page(3)
    store.add(report())
    second = store.page(3, first.next_cursor)
    assert [row.id for row in first.reports + second.reports] == [each.id for each in reversed(added)]
    assert second.next_cursor is None


def test_filters(store):
    wanted = report("rnn", "fail")
    for each in (report("rnn"), wanted, report(verdict="fail")):
        store.add(each)
    assert [row.id for row in store.page(9, op="rnn", verdict="fail").reports] == [wanted.id]


def test_a_case_that_cannot_be_written_leaves_no_report(tmp_path):
    (tmp_path / "cases").write_text("a file in the way")
    with closing(Store(tmp_path)) as store:
        with pytest.raises(StoreError):
            store.add(report(), CASE)
        assert store.page(9).reports == []


def test_the_migrations_give_the_declared_schema(tmp_path):
    database.migrate(engine := database.open_sqlite(tmp_path / "db"))
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    engine.dispose()


def test_a_newer_schema_is_refused(tmp_path):
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "opverify.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match=r"newer opverify.*9999"):
        Store(tmp_path)
