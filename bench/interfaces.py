"""Times each way to verify a layer norm, beside a float64 PyTorch script: `python -m bench.interfaces`.

Each figure is the best of some rounds, which take turns so that a busy spell slows every way alike.
"""

import argparse
import base64
import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import opverify
from opverify.tensors import casefile
from opverify.tensors.dtypes import Array
from tests.api.serving import Service, environment, serving

Ways = dict[str, Callable[[], object]]

SHAPES = {"small": (16, 256), "large": (4096, 768)}
RUN_SHAPE = (4096, 3072)
SCRIPT = """
def script(x, scale, offset, y):
    x, scale, offset, y = map(torch.from_numpy, (x, scale, offset, y))
    exact = torch.nn.functional.layer_norm(x.double(), x.shape[-1:], scale.double(), offset.double())
    torch.testing.assert_close(y, exact.float())
"""


def layer_norm_case(shape: tuple[int, int]) -> dict[str, Array]:
    x, scale, offset = (
        torch.randn(size, generator=torch.manual_seed(n))
        for n, size in enumerate((shape, shape[1:], shape[1:]))
    )
    y = torch.nn.functional.layer_norm(x, shape[1:], scale, offset)
    return {
        name: tensor.numpy() for name, tensor in {"x": x, "scale": scale, "offset": offset, "y": y}.items()
    }


def as_fields(arrays: dict[str, Array], write: Callable[[Array], Any] = np.asarray) -> dict[str, Any]:
    inputs = {name: write(x) for name, x in arrays.items()}
    return {"op": "layer_norm", "candidates": {"mine": {"outputs": {"y": inputs.pop("y")}}}, "inputs": inputs}


def by_path(arrays: dict[str, Array]) -> dict[str, Array]:
    return {
        f"candidates.mine.outputs.{name}" if name == "y" else f"inputs.{name}": x
        for name, x in arrays.items()
    }


def as_base64(x: Array) -> dict[str, Any]:
    return {"shape": x.shape, "base64": base64.b64encode(x.tobytes()).decode()}


def as_npy(x: Array) -> bytes:
    np.save(file := io.BytesIO(), x)
    return file.getvalue()


def warm_ways(arrays: dict[str, Array], service: Service, client: opverify.Client) -> Ways:
    """Bodies are encoded beforehand, except by the client."""

    def post(**request: Any) -> None:
        assert service.client.post("/v1/verify", **request).json()["verdict"] == "pass"

    def call(verify: Callable[..., Any], **options: Any) -> None:
        opverify.assert_passes(verify(**as_fields(arrays), **options))

    exec(SCRIPT, names := {"torch": torch})
    file = casefile.write({"request": '{"op": "layer_norm"}'}, by_path(arrays))
    parts = {path: as_npy(x) for path, x in by_path(arrays).items()}
    return {
        "PyTorch script": partial(names["script"], **arrays),
        "opverify.verify": partial(call, opverify.verify),
        "opverify.verify, no blind spots": partial(call, opverify.verify, blind_spots=False),
        "Client.verify": partial(call, client.verify),
        "HTTP, case file": partial(post, content=file),
        "HTTP, form of .npy": partial(post, data={"op": "layer_norm"}, files=parts),
        "HTTP, JSON with base64": partial(post, content=json.dumps(as_fields(arrays, as_base64)).encode()),
        "HTTP, JSON lists": partial(post, content=json.dumps(as_fields(arrays, np.ndarray.tolist)).encode()),
    }


def cold_ways(arrays: dict[str, Array], service: Service, folder: Path) -> Ways:
    np.savez(folder / "case.npz", **arrays)
    (folder / "case").write_bytes(casefile.write({"request": '{"op": "layer_norm"}'}, by_path(arrays)))

    def python(*arguments: str, **variables: str) -> None:
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=environment(**variables), check=True, capture_output=True)

    return {
        "PyTorch script": partial(
            python, "-c", f"import numpy, torch{SCRIPT}script(**numpy.load('case.npz'))"
        ),
        "opverify verify": partial(python, "-m", "opverify", "verify", "case"),
        "opverify verify, through the service": partial(
            python, "-m", "opverify", "verify", "case", OPVERIFY_URL=service.url
        ),
    }


def run_ways(service: Service, client: opverify.Client) -> Ways:
    x = np.random.default_rng(0).standard_normal(RUN_SHAPE, np.float32)
    case = {"op": "relu", "inputs": {"x": x}, "backend": "c"}
    file = casefile.write({"request": '{"op": "relu", "backend": "c"}'}, {"inputs.x": x})

    def post() -> None:
        service.client.post(
            "/v1/run", content=file, headers={"Accept": casefile.MEDIA_TYPE}
        ).raise_for_status()

    return {
        "PyTorch, in float64": lambda: torch.from_numpy(x).double().relu().float(),
        "opverify.run": partial(opverify.run, **case),
        "Client.run": partial(client.run, **case),
        "HTTP, case file": post,
    }


def compare(title: str, ways: Ways, rounds: int) -> None:
    best = dict.fromkeys(ways, float("inf"))
    for _ in range(rounds):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            best[name] = min(best[name], time.perf_counter() - start)
    baseline = next(iter(best.values()))
    print(f"\n| {title} | ms | ratio |\n| --- | ---: | ---: |")
    for name, seconds in best.items():
        print(f"| {name} | {seconds * 1000:.1f} | {seconds / baseline:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with (
        tempfile.TemporaryDirectory() as name,
        serving(folder := Path(name)) as service,
        opverify.Client(service.url) as client,
    ):
        for size, shape in SHAPES.items():
            arrays = layer_norm_case(shape)
            compare(
                f"{size} {shape}, warm",
                warm_ways(arrays, service, client),
                rounds * (10 if size == "small" else 1),
            )
            compare(f"{size} {shape}, in a new process", cold_ways(arrays, service, folder), rounds)
        compare("50 MB in and out of relu, unjudged", run_ways(service, client), rounds)


if __name__ == "__main__":
    main()
