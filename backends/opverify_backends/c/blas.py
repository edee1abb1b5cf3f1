"""SciPy's BLAS, held at one thread while our own pool shares out its work.

Two pools on the same cores fight, the BLAS's threads spin while idle, and its bits depend on their number.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache

from threadpoolctl import ThreadpoolController

from opverify.backend import Unavailable

UseBlas = Callable[[object, object], None]


class Blas:
    """Entered round each use. The thread count is process-wide, so the last caller out restores it."""

    def __init__(self, use_blas: UseBlas) -> None:
        # Imported here because it is slow, and needless where the extension is missing.
        import scipy
        from scipy.linalg import cython_blas

        try:
            use_blas(cython_blas.__pyx_capi__["sgemm"], cython_blas.__pyx_capi__["dgemm"])
        except ValueError as error:
            raise Unavailable(f"SciPy {scipy.__version__} will not do: {error}.") from error
        built_with = scipy.show_config("dicts")["Build Dependencies"]["blas"]
        self.name = f"{built_with['name']} {built_with['version']}"
        self._libraries = ThreadpoolController().select(user_api="blas")
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = ExitStack()

    @staticmethod
    @cache
    def shared(use_blas: UseBlas) -> "Blas":
        return Blas(use_blas)

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.close()
