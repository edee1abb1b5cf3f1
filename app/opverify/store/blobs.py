"""Files kept under the SHA-256 of their content."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BlobFolder:
    root: Path

    def put(self, pieces: Sequence[memoryview]) -> str:
        """Stores the joined pieces, whole or not at all, and gives their hash."""
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece)
        path = self.path(digest.hexdigest())
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor, partial = tempfile.mkstemp(".partial", dir=path.parent)
            try:
                with open(descriptor, "wb") as file:
                    file.writelines(pieces)
                    file.flush()
                    os.fsync(descriptor)
                os.replace(partial, path)
            finally:
                Path(partial).unlink(missing_ok=True)
        return digest.hexdigest()

    def path(self, digest: str) -> Path:
        return self.root / digest[:2] / f"{digest}.safetensors"
