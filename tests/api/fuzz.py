"""Runs schemathesis against a fresh service: `make fuzz`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.api.serving import serving

# Left out: no schema can say which inputs suit which op, and "1" is deliberately taken for 1.
OPTIONS = "--checks all --exclude-checks positive_data_acceptance,negative_data_rejection"
SHORT_AND_SEEDED = "--max-examples 30 --seed 1 --generation-database none"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as service:
        program = Path(sys.executable).with_name("schemathesis")
        command = [program, "run", f"{service.url}/openapi.json", *f"{OPTIONS} {SHORT_AND_SEEDED}".split()]
        sys.exit(subprocess.call(command, cwd=folder))
