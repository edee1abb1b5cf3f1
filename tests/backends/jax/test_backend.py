"""Devices, the description, 64-bit tensors and the compile cache."""

import gc
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import opverify_backends.jax
from opverify.backend import Unavailable
from opverify.ops import CATALOGUE
from opverify_backends.jax.backend import JaxBackend


@pytest.fixture
def device(backend, platform):
    return jax.local_devices(backend=platform)[0]


def in_fresh_process(code, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_description_names_the_device_and_every_op(backend, platform, device):
    description = backend.describe()
    assert description.details["platform"] == platform
    assert device.device_kind in description.device
    assert description.version == jax.__version__
    assert sorted(description.ops) == sorted(CATALOGUE)


def test_best_device_is_the_one_jax_prefers():
    assert opverify_backends.jax.best_device().describe().details["platform"] == jax.default_backend()


def test_missing_device_is_unavailable_and_names_its_extra():
    printed = in_fresh_process(
        "from opverify.backend import Unavailable\n"
        "from opverify_backends.jax import gpu, tpu\n"
        "for make in gpu, tpu:\n"
        "    try: make()\n"
        "    except Unavailable as reason: print(reason)",
        JAX_PLATFORMS="cpu",
    )
    no_gpu, no_tpu = printed.splitlines()
    assert ".[cuda]" in no_gpu
    assert ".[tpu]" in no_tpu


def test_missing_jax_is_unavailable(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(Unavailable, match="jax"):
        opverify_backends.jax.cpu()


def test_runtimes_are_told_to_stay_offline_and_not_to_preallocate(monkeypatch):
    environment = {"ENABLE_RUNTIME_UPTIME_TELEMETRY": "1"}
    monkeypatch.setattr(opverify_backends.jax, "os", SimpleNamespace(environ=environment))
    monkeypatch.setitem(sys.modules, "jax", None)  # so the settings seen are those made before the import
    with pytest.raises(Unavailable):
        opverify_backends.jax.tpu()
    assert environment["TPU_SKIP_MDS_QUERY"] == "1"
    assert environment["ENABLE_RUNTIME_UPTIME_TELEMETRY"] == "0"
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_work_runs_on_the_given_device_not_the_default_one():
    printed = in_fresh_process(
        "import jax, numpy as np\n"
        "from opverify.ops import prepare\n"
        "from opverify_backends.jax.backend import JaxBackend\n"
        "backend = JaxBackend(jax.devices()[1])\n"
        "y = backend.run(prepare('reduce', {'kind': 'sum'}, {'x': np.ones(0, 'f')})).outputs['y']\n"
        "print(backend.describe().device, y)",
        JAX_PLATFORMS="cpu",
        JAX_NUM_CPU_DEVICES="2",
    )
    assert printed == "cpu:1 (cpu) 0.0"


def test_result_from_another_device_is_an_error(device):
    with pytest.raises(RuntimeError, match="not on elsewhere"):
        JaxBackend("elsewhere")._fetch(jax.device_put(np.float32(1), device))


@pytest.mark.parametrize(
    ("op", "attrs", "dtype", "refused"),
    [
        ("neg", {}, "float64", "x is float64"),
        ("neg", {}, "int64", "x is int64"),
        ("cast", {"dtype": "float64"}, "float32", "y is float64"),
        ("neg", {}, "float32", None),
    ],
)
def test_tpu_refuses_64_bit_tensors(make_call, op, attrs, dtype, refused):
    answer = JaxBackend(SimpleNamespace(platform="tpu")).supports(
        make_call(op, attrs, {"x": np.ones(2, dtype)})
    )
    assert refused in answer if refused else answer is True


def test_64_bit_tensors_keep_every_bit_and_jax_keeps_its_mode(run):
    assert run("add", {}, {"a": [1.0], "b": [2.0**-52]})["outputs.y"] == 1 + 2.0**-52
    assert run("add", {}, {"a": [2**62], "b": [1]})["outputs.y"].item() == 2**62 + 1
    assert jax.numpy.zeros(1).dtype == np.float32


@pytest.mark.parametrize(
    ("op", "a", "b", "shape"), [("matmul", "a", "b", (64, 64)), ("conv", "x", "w", (64, 64, 64))]
)
def test_products_keep_the_bits_that_tf32_drops(backend, run, op, a, b, shape):
    x = np.full(shape, 1 + 2.0**-15)
    identity = np.eye(64).reshape(shape[:2] + (1,) * (len(shape) - 2))
    with jax.default_matmul_precision("bfloat16"):
        y = run(op, {}, {a: x, b: identity}, "float32")["outputs.y"]
    np.testing.assert_array_equal(y, x)
    assert backend.describe().details["matmul_precision"] == "highest"


@pytest.mark.parametrize(
    ("dtype", "compute"),
    [("float64", None), ("float32", None), ("float16", "float32"), ("bfloat16", "float32")],
)
def test_declares_float32_for_narrow_tensors(backend, make_call, dtype, compute):
    assert backend.run(make_call("neg", {}, {"x": [1.0]}, dtype)).precision.compute == compute


@pytest.mark.parametrize("op", ["exp", "layer_norm"])
def test_cache_reuses_programs_and_frees_those_it_evicts(device, make_call, op):
    def live_programs():
        gc.collect()
        return len(device.client.live_executables())

    backend = JaxBackend(device, cached_programs=3)
    before, counts = live_programs(), []
    for size in (1, 1, 2, 1, 3, 4, 5, 6):
        backend.run(make_call(op, {}, {"x": np.ones(size)}))
        counts.append(live_programs() - before)
    assert counts == [1, 1, 2, 2, 3, 3, 3, 3]
