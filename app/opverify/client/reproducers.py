"""Writes a failure's case file and script."""

import hashlib
import re
from pathlib import Path

from opverify import sweeps
from opverify.client.explain import Places
from opverify.sweeps import Failure, SweepSpec


def save(folder: Path, spec: SweepSpec, failure: Failure, case_file: bytes) -> Places:
    """Names follow from the content, so a rerun adds nothing, and tests run at once do not collide."""
    words = re.sub(r"[^\w-]", "_", f"{failure.kernel}-{failure.cause}")
    stem = folder.expanduser() / f"{words}-{hashlib.sha256(case_file).hexdigest()[:6]}"
    case, script = stem.with_suffix(".safetensors"), stem.with_suffix(".py")
    try:
        if not stem.parent.exists():
            stem.parent.mkdir(parents=True, exist_ok=True)
            (stem.parent / ".gitignore").write_text("*\n")
        case.write_bytes(case_file)
        script.write_text(sweeps.script(spec, failure), encoding="utf-8")
    except OSError as error:
        return {"case file": f"not written: {error}"}
    return {"case file": str(case), "script": str(script)}
