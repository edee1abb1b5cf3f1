"""Tests that need the outside libraries. `make test-all` installs those, and a missing one is a failure."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
