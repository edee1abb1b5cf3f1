"""Find a fault planted in a small layer norm, which the usual allclose test misses."""

import argparse
import inspect
import tempfile
from typing import Any

from opverify.cli.exits import Exit


def layer_norm(x: Any, scale: Any, offset: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred**2).mean(axis=-1, keepdims=True)
    return centred / (variance**0.5 + 1e-5) * scale + offset


def mended_layer_norm(x: Any, scale: Any, offset: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred**2).mean(axis=-1, keepdims=True)
    return centred / (variance + 1e-5) ** 0.5 * scale + offset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> Exit:
    import numpy as np

    import opverify
    from opverify.cli.screen import progress_bar, say

    say(f"This kernel has a fault:\n\n{inspect.getsource(layer_norm)}")
    scale, offset, *rows = np.random.default_rng(0).standard_normal((34, 768), np.float32)
    inputs: dict[str, Any] = {"x": np.stack(rows), "scale": scale, "offset": offset}
    exact = opverify.run(op="layer_norm", inputs=inputs, backend="reference").outputs["y"]
    close = np.allclose(layer_norm(**inputs), exact, rtol=1e-4, atol=1e-4)
    say(f">>> np.allclose(layer_norm(randn), reference, rtol=1e-4, atol=1e-4)\n{close}\n")

    say('>>> opverify.check(layer_norm, op="layer_norm")')
    folder = tempfile.mkdtemp(prefix="opverify-demo-")
    try:
        with progress_bar() as shown:
            opverify.check(
                layer_norm, op="layer_norm", max_failures=1, failures_dir=folder, on_progress=shown
            )
    except opverify.KernelFailure as failure:
        say(f"{failure}\n")
    else:
        say("It passed, which is a fault in opverify.")
        return Exit.BROKEN

    say('With epsilon under the root:\n\n>>> opverify.check(mended_layer_norm, op="layer_norm")')
    with progress_bar() as shown:
        say(
            opverify.check(mended_layer_norm, op="layer_norm", failures_dir=folder, on_progress=shown).summary
        )
    return Exit.PASS
