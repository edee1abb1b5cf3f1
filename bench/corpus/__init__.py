"""Right and faulty kernel results, written and labelled apart from the judge. Truth is float64 PyTorch.

`families` defines each op once, with its accepted forms and its bugs. `kernels` turns a definition into plain
functions of a `Case`, `labels` says which of their results are right and which faulty, `build` draws the
corpus from a seed, and `store` keeps it on disk.
"""
