"""The words that files, flags and tables share. docs/sweeping.md explains them."""

from __future__ import annotations

# Devices.
CUDA = "cuda"
CPU = "cpu"

REAL_DTYPES = ("float32", "float64")
DTYPES = (*REAL_DTYPES, "complex64", "complex128")

DEFAULT_OP = "inv"
ALL_OPS = "all"  # wherever ops are listed

# The state of a process, on which MAGMA's speed depends.
FAST = "fast"
SLOW = "slow"
STATES = (FAST, SLOW)
ANY = "any"  # stands for both states, where the state is not known

# Where a route's kernels come from.
CUBLAS = "cublas"
CUSOLVER = "cusolver"
MAGMA = "magma"
FUSED = "fused"  # this package
BLOCKED = "blocked"  # its route for large matrices
PLUGGED = "plugged"  # a user's plug-in

# The routes that are PyTorch's own call, under each setting of `preferred_linalg_library`.
STOCK = "stock"
PREFERENCES = (STOCK, CUSOLVER, MAGMA)
IN_PYTORCH = "pytorch"  # in --routes, it names all that a patch can call without a new kernel

# Which signs a program accepts in eigenvectors and singular vectors.
SIGNS = (STOCK, ANY)
NOW, DEFERRED = ERRORS = ("now", "deferred")

THRESHOLDS, DISPATCH = TABLE_KINDS = ("thresholds", "dispatch")
PATCH = "patch"  # the kind of a third table, which a run has only if PyTorch can gain by its own routines
PORTABLE = "portable"  # the name of the shipped table that is for any card
UPSTREAM = "upstream"  # a further set of rules, which only the report shows


def route_label(op: str, route: str) -> str:
    """A route's name where those of several ops stand together, as they do in a run's header."""
    return route if op == DEFAULT_OP else f"{route} for {op}"
