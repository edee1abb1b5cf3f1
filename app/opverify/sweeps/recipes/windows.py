"""Recipes for pools and convolutions."""

from opverify.sweeps.draw import Draw, Operand
from opverify.sweeps.recipes.parts import OFFSET, Operands, image, like_signed
from opverify.sweeps.shapes import Dim

FEW_IMAGES = Dim("batch", most=131, batch=True)
"""An image is at least a window large, so thousands of them would be slow to judge."""
WINDOWS = ((1, 2, 3, 5, 19, 67), (1, 2, 2, 3, 3, 7), (1, 2, 3))
"""The sizes of a pool's window, for one, two and three spatial axes."""


def _per_axis(d: Draw, name: str, rank: int, *options: int) -> list[int]:
    """Draws an attribute that has an entry for each spatial axis."""
    given = d.attr(name, [d.choose(f"{name} {k}", *options) for k in range(rank)])
    return [given[k % len(given)] if given else 1 for k in range(rank)]


def _slid_over(d: Draw, spans: list[int], most: int) -> list[Dim]:
    """Chooses the padding, never so much that a window holds nothing else, and gives the spatial axes."""
    pairs = [
        [d.choose(f"padding {k} {side}", 0, min(span // 2, 1), span // 2) for side in "<>"]
        for k, span in enumerate(spans)
    ]
    d.attr("padding", "valid", "same", [[before, before] for before, _ in pairs], pairs)
    return [Dim(f"spatial {k}", least=span, most=most, inner=True) for k, span in enumerate(spans)]


def pool(d: Draw) -> Operands:
    rank = d.rank("x", 3, 3, 4, 4, 4, 5) - 2
    window = _per_axis(d, "window", rank, *WINDOWS[rank - 1 if 0 < rank < 3 else 2])
    _per_axis(d, "strides", rank, 1, 2, 2, 3)
    d.attr("ceil_mode", False, True)
    if d.spec.op == "avg_pool":
        d.attr("count_include_pad", False, True)
    return {"x": Operand(image(d, Dim("channels", most=131), _slid_over(d, window, 131), FEW_IMAGES))}


def conv(d: Draw) -> Operands:
    rank = d.rank("w" if "w" in d.spec.shapes else "x", 3, 3, 4, 4, 4, 5) - 2
    pinned = d.spec.shapes.get("w", ())[2:]
    window = [
        d.choose(f"window {k}", *(pinned[k].some() if pinned else (1, 2, 3, 3) if rank < 3 else (1, 2)))
        for k in range(rank)
    ]
    dilations = _per_axis(d, "dilations", rank, 1, 1, 2)
    _per_axis(d, "strides", rank, 1, 1, 2, 3)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    groups, channels = d.attr("groups", 1, 1, 2, 3), Dim("channels in a group", most=259, inner=True)
    filters = groups * Dim("filters in a group", most=7)
    return {
        "x": Operand(image(d, groups * channels, _slid_over(d, spans, 131), FEW_IMAGES)),
        "w": Operand([filters, channels, *window], like_signed(0.5)),
        **d.optional("bias", Operand([filters], OFFSET)),
    }
