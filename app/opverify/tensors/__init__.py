"""Dtypes and the encodings that tensors travel in."""
