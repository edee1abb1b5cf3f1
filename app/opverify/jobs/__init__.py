"""Work that outlasts a request: sweeps of backends, and suites for kernels that run elsewhere."""
