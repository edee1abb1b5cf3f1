"""The HTTP service: thin routes over cases, workers and the store."""
