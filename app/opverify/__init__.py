"""Tells a kernel's rounding from its bugs, with no tolerance given."""
