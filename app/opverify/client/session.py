"""What the pytest plugin and `check` share. It is imported at pytest's start, so it imports nothing."""

from typing import Any

overrides: dict[str, Any] = {}
"""Arguments of `check` that pytest's command line replaces."""

outcomes: list[tuple[str, str]] | None = None
"""Under pytest, the properties that the running test's checks have left for its report."""
