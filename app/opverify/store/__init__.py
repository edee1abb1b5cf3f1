"""Reports in SQL, and their case files by content hash."""

from opverify.store.reports import ReportPage, ReportSummary, Store, StoreError

__all__ = ["ReportPage", "ReportSummary", "Store", "StoreError"]
