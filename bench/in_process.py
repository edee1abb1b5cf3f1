"""Runs and judges a backend in this process, without a service or an installed entry point."""

from opverify.backend import Call
from opverify.judge import Absent, Entry, Options, Report, judge
from opverify.workers import kernels


def verify(name: str, target: str, call: Call) -> Report:
    """`target` is what an entry point would name, such as `opverify_backends.torch:cpu`."""
    return judge(call, {name: _entry(target, call)}, Options(blind_spots=False))


def _entry(target: str, call: Call) -> Entry:
    try:
        run = kernels.run(target, call, repeat=False)
    except Exception as error:
        return Entry(Absent("error", f"{type(error).__name__}: {error}"))
    if isinstance(run, kernels.Unsupported):
        return Entry(Absent("unsupported", run.reason))
    return Entry(run.result, run.backend)
