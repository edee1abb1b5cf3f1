"""The worker's main program: it calls what it is sent, and never outlives the service."""

import contextlib
import faulthandler
import fcntl
import os
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path

from opverify.errors import InvalidCase
from opverify.workers.channel import Channel
from opverify.workers.failures import OutOfMemory, Raised


def main(lifeline: int, signals: int, outbox: int, inbox: int) -> None:
    for descriptor in (lifeline, signals, outbox, inbox):
        os.set_inheritable(descriptor, False)
    _die_when_closed(lifeline)
    faulthandler.enable()
    with contextlib.suppress(OSError):  # when memory runs out, Linux should take a worker and not the service
        Path("/proc/self/oom_score_adj").write_text("1000")
    channel = Channel(socket.socket(fileno=signals), outbox, inbox)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            channel.send(_answer(channel))


def _answer(channel: Channel) -> object:
    task = channel.receive(borrow=True)
    try:
        return task()
    except InvalidCase as refusal:
        return refusal
    except MemoryError as error:
        return OutOfMemory(f"ran out of memory. {error}".strip())
    except BaseException as error:
        traceback.print_exc()
        # Sent as text: unpickling the exception would import its backend into the service.
        return Raised.describing(error)


def _die_when_closed(lifeline: int) -> None:
    """Only the service holds the pipe's other end. When it closes, this whole process group is killed."""
    if sys.platform == "linux":  # the kernel sends this signal, so it works while a hung kernel holds the GIL
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
