"""The primitives that ops are defined over, their gradients and their rounding noise."""
