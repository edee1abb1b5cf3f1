"""opverify on the user's machine: `check`, `verify`, the HTTP client and the pytest plugin."""
