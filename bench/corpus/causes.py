"""For each of the corpus's faults, the judge's causes that describe it truly. Any other counts as wrong."""

TRUE_CAUSES: dict[str, set[str]] = {}
