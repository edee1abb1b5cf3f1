"""One op and its gradient as a graph, which tells what kernels ran."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from opverify.tensors.dtypes import Array

Tensors = dict[str, tf.Tensor]
Arrays = Mapping[str, Array]

_PLUMBING = {"Const", "Identity", "NoOp", "_Arg", "_Retval"}


class Program:
    def __init__(self, forward: Callable[..., Tensors], inputs: Arrays, upstream: Arrays, xla: bool) -> None:
        def both(inputs: Tensors, upstream: Tensors) -> tuple[Tensors, Tensors]:
            outputs = forward(**inputs)
            return outputs, _gradients(outputs, inputs, upstream) if upstream else {}

        with tf.Graph().as_default() as graph:
            self._feeds = [_placeholders(inputs), _placeholders(upstream)]
            self._fetches = (tf.function(both, jit_compile=True, autograph=False) if xla else both)(
                *self._feeds
            )
        # Only the CPU, so a GPU's memory is left alone; and no Grappler, which would swap ops for others.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        self.kernels: set[str] = set()

    def run(self, inputs: Arrays, upstream: Arrays) -> list[dict[str, Array]]:
        """The outputs, and the gradients that TensorFlow has."""
        groups = zip(self._feeds, (inputs, upstream), strict=True)
        feed = {placeholders[name]: x for placeholders, arrays in groups for name, x in arrays.items()}
        trace, options = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(output_partition_graphs=True)
        fetched = self._session.run(self._fetches, feed, options, trace)
        self.kernels = {_kernel(node) for graph in trace.partition_graphs for node in graph.node} - _PLUMBING
        return [{name: np.asarray(x) for name, x in group.items()} for group in fetched]


def _placeholders(arrays: Arrays) -> Tensors:
    return {name: tf.compat.v1.placeholder(x.dtype, x.shape) for name, x in arrays.items()}


def _gradients(outputs: Tensors, inputs: Tensors, upstream: Tensors) -> Tensors:
    floats = {name: x for name, x in inputs.items() if x.dtype.is_floating}
    try:
        found = tf.gradients(
            [outputs[name] for name in upstream], list(floats.values()), list(upstream.values())
        )
    except LookupError:  # the op has no registered gradient
        return {}
    return {name: g for name, g in zip(floats, found, strict=True) if g is not None}


def _kernel(node: Any) -> str:
    """A call that must be compiled keeps its op's name, though XLA's launcher runs in its place."""
    return "XlaLaunch" if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b else str(node.op)
