"""Every op as a jitted JAX kernel, on the best device or on a named one."""

import os

from opverify.backend import Backend, Unavailable

_REMEDIES = {
    "gpu": "It needs an NVIDIA GPU with its driver, and the `cuda` extra: pip install '.[cuda]'.",
    "tpu": "It needs a TPU host, and the `tpu` extra: pip install '.[tpu]'.",
}


def best_device() -> Backend:
    return _open(None)


def cpu() -> Backend:
    return _open("cpu")


def gpu() -> Backend:
    return _open("gpu")


def tpu() -> Backend:
    return _open("tpu")


def _open(platform: str | None) -> Backend:
    _prepare_environment()
    try:
        import jax

        device = jax.local_devices(backend=platform)[0]
    except (ImportError, RuntimeError) as error:
        reason = f"JAX has no {platform or 'usable'} device here ({error})."
        raise Unavailable(f"{reason} {_REMEDIES.get(platform or '', '')}".strip()) from error

    from opverify_backends.jax.backend import JaxBackend

    return JaxBackend(device)


def _prepare_environment() -> None:
    """JAX starts every installed runtime at its first look for a device, whichever one is asked for."""
    # Otherwise the TPU runtime queries the cloud's metadata server and reports its uptime.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    os.environ["ENABLE_RUNTIME_UPTIME_TELEMETRY"] = "0"
    # Otherwise each worker takes three quarters of every GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Otherwise, on a TPU host, a TPU that another process holds makes the CPU unavailable too.
    os.environ.setdefault("JAX_PLATFORMS", "")
