"""Reports in SQL, and their case files by content hash."""

from opverify.store.reports import Store, StoreError

__all__ = ["Store", "StoreError"]
