"""Exit statuses, and the errors that need no traceback."""

import re
import sys
from collections.abc import Collection
from enum import IntEnum

LEGEND = (
    "Exit status: 0 pass; 1 a kernel is wrong; 2 the command or the case is invalid; "
    "3 a kernel crashed or the run broke; 4 inconclusive or unsupported."
)


class Exit(IntEnum):
    PASS = 0
    WRONG = 1
    INVALID = 2
    BROKEN = 3
    INCONCLUSIVE = 4
    INTERRUPTED = 130


OF_VERDICT = {
    "pass": Exit.PASS,
    "fail": Exit.WRONG,
    "error": Exit.BROKEN,
    "inconclusive": Exit.INCONCLUSIVE,
    "unsupported": Exit.INCONCLUSIVE,
}


def worst(statuses: Collection[Exit]) -> Exit:
    return min(filter(None, statuses), default=Exit.PASS)


def complain(error: Exception, subject: str = "") -> Exit | None:
    """Prints an error that is to be expected, and gives its status. Any other is left to the caller."""
    from opverify.client.transport import ServiceError
    from opverify.errors import InvalidCase
    from opverify.workers.failures import BackendFailed, Busy

    if not isinstance(error, InvalidCase | ServiceError | BackendFailed | Busy | OSError):
        return None
    print(inert(": ".join(filter(None, ("opverify", subject, str(error))))), file=sys.stderr)
    return Exit.INVALID if isinstance(error, InvalidCase) else Exit.BROKEN


def inert(text: str) -> str:
    """With control characters spelt out, so that neither a terminal nor an XML parser acts on them."""
    return re.sub(
        r"[\0-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda it: ascii(it[0])[1:-1], text
    )
