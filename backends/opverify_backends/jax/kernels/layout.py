"""Where `data_format` puts the channels."""

from jax import Array


def channel_axis(x: Array, data_format: str) -> int:
    return 1 if data_format == "NCHW" else x.ndim - 1


def other_axes(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(x.ndim) if other != axis)


def spatial_axes(x: Array, data_format: str) -> tuple[int, ...]:
    return other_axes(x, channel_axis(x, data_format))[1:]


def along(vector: Array, axis: int, rank: int) -> Array:
    """Shapes a vector to broadcast along one axis of a tensor."""
    return vector.reshape(vector.shape + (1,) * (rank - 1 - axis))
