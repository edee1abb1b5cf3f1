"""layer_norm and rms_norm."""

import math

from opverify.backend import Call
from opverify_backends.c.kernels import Kernels, Tensors, blocks
from opverify_backends.c.reduce import sum_rows


def run(kernels: Kernels, call: Call) -> tuple[Tensors, Tensors]:
    streams, axis = kernels.streams(call), call.attrs.axis
    rows, length = math.prod(streams.x.shape[:axis]), math.prod(streams.x.shape[axis:])
    scale, offset = (kernels.wide(call.inputs[k]) if k in call.inputs else None for k in ("scale", "offset"))
    # Enough bands to share among threads, each short enough to sum accurately.
    band = min(max(rows // 16, 4), 64)
    sums = None if streams.dy is None else kernels.filled((blocks(rows, band), 2, length))
    is_centred = call.op == "layer_norm"
    kernels("layer_norm", *streams, scale, offset, sums, rows, length, band, is_centred, call.attrs.epsilon)
    if sums is None:
        return streams.results
    dscale, doffset = sum_rows(kernels, sums)
    return {"y": streams.y}, {"x": streams.dx, "scale": dscale, "offset": doffset}
