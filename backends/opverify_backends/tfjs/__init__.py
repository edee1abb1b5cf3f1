"""TensorFlow.js on its WebAssembly backend, in a Node.js process."""

import shutil
import sys
from pathlib import Path

from opverify.backend import Backend, Unavailable
from opverify_backends.tfjs.bridge import TfjsBackend

HOME = Path(sys.prefix, "share", "opverify", "tfjs")
"""Its npm packages live and die with the Python environment."""


def backend() -> Backend:
    node, packages = shutil.which("node"), HOME / "node_modules"
    if not node or not (packages / "@tensorflow" / "tfjs-backend-wasm").is_dir():
        raise Unavailable(
            "It needs Node.js with npm, and then its packages: python -m opverify_backends.tfjs"
        )
    return TfjsBackend(node, packages)
