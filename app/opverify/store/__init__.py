"""Reports, jobs and suites in SQL, and their case files by content hash."""

from opverify.store.database import NotFound, StoreError
from opverify.store.reports import Store

__all__ = ["NotFound", "Store", "StoreError"]
