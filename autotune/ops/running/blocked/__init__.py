"""The blocked kernels' route, which takes large matrices in a few launches (docs/kernels.md)."""
