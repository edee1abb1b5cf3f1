import ctypes
import os
import subprocess
from pathlib import Path

from bad_kernels import Good


class Hang(Good):
    """Starts a child, leaves both process ids in the service's folder, and sleeps holding the GIL."""

    def run(self, call):
        child = subprocess.Popen(["sleep", "600"])
        Path(f"hanging-{os.getpid()}-{child.pid}").touch()
        ctypes.PyDLL(None).sleep(600)
