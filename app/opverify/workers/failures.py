"""The ways in which work is not done. A `WorkerFailure`'s text follows its subject: "jax {failure}"."""

from typing import Self


class Busy(Exception):
    """The service has no room now; the same request may succeed later."""


class BackendFailed(Exception):
    """A backend that was asked for its result crashed, raised or ran out of time or memory."""


class WorkerFailure(Exception):
    pass


class Died(WorkerFailure):
    pass


class TimedOut(WorkerFailure):
    pass


class OutOfMemory(WorkerFailure):
    pass


class Raised(WorkerFailure):
    @classmethod
    def describing(cls, error: BaseException) -> Self:
        return cls(f"raised {type(error).__name__}: {printable(error)}")


def printable(reason: object) -> str:
    """A plug-in's words, cut short and free of what UTF-8 cannot carry."""
    return str(reason)[:2000].encode(errors="backslashreplace").decode()
